"""Every output says when its figures were taken, and findings that have ended stay."""

import gzip
import json
import re
import time
from contextlib import ExitStack
from datetime import datetime, timedelta, timezone

import pytest

import made_reports as made
from harness import MIB, NMTBPF, Process, Tracker, build, nmtbpf, run, wait_for
from namespace import UNSHARE
from report_schema import validate

ZONE = {"TZ": "IST-5:30"}
INDIA = timezone(timedelta(hours=5, minutes=30))


def seconds(text):
    return datetime.strptime(text, "%Y-%m-%dT%H:%M:%S%z").timestamp()


def local(text, form="%F %T IST"):
    return datetime.fromtimestamp(seconds(text), INDIA).strftime(form)


def test_each_command_says_when_it_looked(tmp_path):
    with Process(build("watched.c")) as target:
        target.ask("big 1")
        for words in [["-d", "100ms"], ["heap"], ["inspect"]]:
            path = tmp_path / f"{words[0].strip('-')}.json"
            before = int(time.time())
            text = nmtbpf(*words, "-p", target.pid, "--json", path, env=ZONE).stdout
            taken_at = json.loads(path.read_text())["taken_at"]
            assert before <= seconds(taken_at) <= time.time()
            assert f"s of {local(taken_at)}" in text
            assert f"s of {local(taken_at)}" in nmtbpf("report", path, env=ZONE).stdout


def test_top_says_when_it_looked(tmp_path):
    text = run(*UNSHARE, NMTBPF, "top", "-b", "-d", "10ms", "--json", tmp_path / "top", env=ZONE)
    assert f"as of {local(json.loads((tmp_path / 'top').read_text())['taken_at'])}" in text


def test_a_diff_and_a_profile_have_the_reports_times_or_none(tmp_path):
    taken_at = "2027-01-05T19:35:30.5+05:30"
    timeless = made.sampled_report()
    old, new = (made.save(tmp_path, name, report) for name, report in
                [("old", timeless), ("new", {**timeless, "taken_at": taken_at})])
    first, second, *_ = nmtbpf("diff", old, new, env=ZONE).stdout.splitlines()
    assert "as of" not in first and "as of 2027-01-05 19:35:30 IST" in second
    assert json.loads(nmtbpf("diff", old, new, "--json", "-").stdout)["taken_at"] \
        == {"old": None, "new": "2027-01-05T14:05:30Z"}
    for path, expected in (old, []), (new, ["Time: 2027-01-05 14:05:30.5 +0000 UTC"]):
        assert nmtbpf("report", path, "--pprof", tmp_path / "profile").returncode == 0
        raw = run("env", "TZ=UTC", "go", "tool", "pprof", "-raw", tmp_path / "profile")
        assert re.findall(r"^(?:Time|Duration): .*", raw, re.M) == expected
    assert b"as of 2027-01-05T14:05:30Z" in gzip.decompress((tmp_path / "profile").read_bytes())
    damaged = nmtbpf("report", made.save(tmp_path, "bad", {**timeless, "taken_at": "at noon"}))
    assert damaged.returncode == 1 and "taken_at: expected a time" in damaged.stderr


@pytest.mark.parametrize("processes", [1, 2])
def test_a_leak_that_has_stopped_is_in_the_final_report(tmp_path, processes):
    with ExitStack() as stack:
        targets = [stack.enter_context(Process(build("watched.c"))) for _ in range(processes)]
        for target in targets:
            target.ask("")
        tracker = stack.enter_context(Tracker(
            tmp_path, "--mode", "exact", "-i", "50ms",
            "--save-every", "30ms", "-p", ",".join(str(target.pid) for target in targets)))

        def leaks(key):
            report = tracker.latest() or {}
            return [each for each in (report.get("family") or report).get(key, [])
                    if each["kind"] == "leak"]

        began, asked = int(time.time()), []
        wait_for(lambda: asked.append(targets[-1].ask("big 1")) or (
            (found := leaks("findings")) and found[0]["bytes"] > 4 * MIB), "a leak")
        stopped = time.time()
        wait_for(lambda: leaks("past_findings") and not leaks("findings"), "its end")
        report = tracker.stop()
    validate(report)
    whole = report["family"] or report
    past = [each for each in whole["past_findings"] if each["kind"] == "leak"]
    assert past[0]["text"].startswith("keep_big at watched.c:")
    assert past[0]["held_bytes"] == len(asked) * 32768
    assert began <= seconds(past[-1]["first_seen_at"]) <= stopped
    assert past[0]["first_seen_at"] <= past[0]["last_seen_at"] <= report["taken_at"]


def test_findings_are_told_with_their_times(tmp_path):
    past = {"kind": "leak", "bytes": 26 * MIB, "held_bytes": 26 * MIB, "text": "prepare holds much",
            "first_seen_at": "2027-01-04T23:59:00Z", "last_seen_at": "2027-01-05T00:01:00Z",
            "largest_at": "2027-01-05T00:00:20Z"}
    report = {**made.sampled_report(), "taken_at": "2027-01-05T14:05:30Z", "findings": [],
              "past_findings": [{**past, "bytes": MIB, "held_bytes": 0, "text": "a batch"}, past]}

    def show(**changes):
        return nmtbpf("report", made.save(tmp_path, "r", {**report, **changes}),
                      env={"TZ": "UTC0"}).stdout

    span = "2027-01-04 23:59:00 UTC to 00:01:00, largest at 00:00:20"
    notes, verdict = show().split("\nVerdict: ")
    assert f"Past leak, {span}, since freed: a batch\n" in notes
    assert verdict.startswith("no findings now, after")
    assert f"Past: leak, {span}, 26.0 MB still held: prepare holds" in " ".join(verdict.split())
    for megabytes, hours, is_offered in (100, 15, True), (110, 15, False), (110, 30, True):
        growth = {"kind": "growth", "bytes": megabytes * MIB, "text": "it grew"}
        assert ("Past:   leak," in show(findings=[growth], duration_ms=hours * 3600_000)) \
            == is_offered
    assert "Leak: it grows (first seen at 14:00:00)\n" in show(findings=[
        {"kind": "leak", "bytes": 1, "text": "it grows", "first_seen_at": "2027-01-05T14:00:00Z"}])


def test_a_profile_tells_a_scripts_lines_apart_by_their_addresses(tmp_path):
    """Grafana Alloy matches the samples of two profiles by nothing else."""
    script, profile = tmp_path / "two.py", tmp_path / "profile"
    script.write_text("first = bytes(100000)\nsecond = bytes(200000)\n")
    assert nmtbpf("-q", "--pprof", profile, "--", "/usr/bin/python3", script).returncode == 0
    found = re.findall(r"(0x\w+) M=\d+ <module> \S+two.py:[12] ",
                       run("go", "tool", "pprof", "-raw", profile))
    assert len(set(found)) == 2
