"""One report for a master and its workers."""

import json
import sys
import xml.etree.ElementTree as ElementTree

import pytest

from harness import (MIB, TARGETS, Process, Tracker, build, category, figure, launch, nmtbpf,
                     wait_for)
from puppets import proc_bytes, sites_under, sum_of
from report_schema import validate
from servers import family, rollup

WORKERS, BIRTHS = 5, 15


def of_kind(report, kind):
    return [finding for finding in report["findings"] if finding["kind"] == kind]


def recycle(folder, shape):
    """The report, and what each worker says that it has leaked."""
    done = nmtbpf("-q", "--json", folder / "run.json", "--follow", "--interval", "100ms", "--",
                  build("recycled.c"), shape, WORKERS, 60, BIRTHS)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "run.json").read_text()), list(map(int, done.stdout.split()))


def test_a_leak_in_recycled_workers_is_one_finding(tmp_path):
    report, leaked = recycle(tmp_path, "leak")
    validate(report)
    joined = report["family"]
    assert (joined["process_count"], joined["ended_count"]) == (0, BIRTHS + 1)
    [site] = sites_under(joined, "leak_request")
    assert (site["live_bytes"], site["ended_bytes"]) == (sum(leaked), sum(leaked))
    assert site["process_count"] == BIRTHS
    [finding] = [each for each in joined["findings"] if each["owner"]["function"] != "load_table"]
    assert (finding["kind"], finding["owner"]["function"]) == ("leak", "leak_request")
    assert joined["sites"][finding["site"]] == site and finding["bytes"] == sum(leaked)

    for child in report["children"]:
        assert child["target"]["forked"] and child["family"] is None
        table = sum_of(sites_under(report, "load_table"), "live_bytes")
        assert category(child, "Malloc Inherited")["committed_bytes"] == \
            pytest.approx(table, rel=0.02)
        assert figure(child, "Malloc Overhead", "committed_bytes") < table / 10

    text = nmtbpf("report", tmp_path / "run.json").stdout
    assert text.startswith(f"Family: 0 processes alive, {BIRTHS + 1} ended")
    assert text.count("leak_request at") == 1 and len(text.splitlines()) < 120
    assert "Verdict: a likely leak in leak_request" in text
    assert json.loads(nmtbpf("report", tmp_path / "run.json", "--json", "-").stdout) == report


@pytest.mark.parametrize("shape", ["cache", "batch"])
def test_innocent_recycled_workers_are_not_accused(tmp_path, shape):
    joined = recycle(tmp_path, shape)[0]["family"]
    assert sum_of(sites_under(joined, "warm_up"), "ended_bytes") == BIRTHS * 100 * 10000
    assert [each["owner"]["function"] for each in of_kind(joined, "leak")] == ["load_table"]
    assert not of_kind(joined, "growth")


def test_one_process_has_no_family(tmp_path):
    assert launch(tmp_path, "sh", "-c", "exec true", options=["--follow"])["family"] is None


FORKED_TABLE = sys.executable, TARGETS / "forked_table.py"
OFTEN = "--mode", "maps", "--interval", "100ms", "--save-every", "100ms"
COPIED = pytest.approx(6 * 40000 * 176, rel=0.15)


def wait_for_copies(reports):
    """The finding, once it has all that six reads have copied."""
    return wait_for(lambda: [each for each in of_kind(reports() or {"findings": []}, "unshared")
                             if each["bytes"] == COPIED], "the copies to be found")[0]


def test_copied_pages_are_a_finding_of_the_family(tmp_path):
    with Tracker(tmp_path, *OFTEN, "--follow", "--", *FORKED_TABLE) as tracker:
        child = int([tracker.ask("read") for _ in range(6)][0])
        finding = wait_for_copies(lambda: (tracker.latest() or {}).get("family"))
        assert proc_bytes(child, "smaps_rollup", "Private_Dirty") == COPIED
        tracker.popen.stdin.close()
        tracker.final()
    assert (finding["pid"], finding["process_count"]) == (child, 1)


def test_new_pages_are_no_copies(tmp_path):
    with Process(*FORKED_TABLE) as target:
        with Tracker(tmp_path, *OFTEN, "-p", target.ask("nothing")) as tracker:
            for _ in range(6):
                target.ask("grow")
            wait_for(lambda: tracker.latest() and tracker.latest()["growth"]["bytes"] > 40 * MIB,
                     "the growth")
            assert not of_kind(tracker.latest(), "unshared")
            for _ in range(6):
                target.ask("read")
            assert "shared with the parent" in wait_for_copies(tracker.latest)["text"]
        target.popen.stdin.close()
        target.wait()


def is_settled(joined, pss):
    """The history ends at this sum, and the first walks have found the inherited block."""
    history = (joined or {}).get("history") or {"resident_bytes": [], "categories": []}
    unknown = [row["resident_bytes"][-1] for row in history["categories"]
               if row["name"] == "Unknown"]
    return history["resident_bytes"][-1:] == [pytest.approx(pss, rel=0.02)] and sum(unknown) < MIB


def share(folder, own, spike=0):
    """The report's path, and the sum of Pss at its steady highest."""
    with Tracker(folder, "--follow", "--interval", "100ms", "--", build("sharers.c"), 40, own,
                 spike) as tracker:
        pss = rollup(family(int(tracker.read_line())))
        wait_for(lambda: is_settled(tracker.snapshot()["family"], pss), "a refresh of each")
        tracker.popen.stdin.close()
        tracker.final()
    return tracker.path, pss


def check(folder, limits, *args):
    (folder / "limits.ini").write_text(limits)
    return nmtbpf("check", "--config", folder / "limits.ini", *args)


def test_pss_peak_gates_the_family(tmp_path):
    (small, pss), (large, _) = share(tmp_path, 5), share(tmp_path, 15)
    assert json.loads(small.read_text())["family"]["peak_pss_bytes"] == \
        pytest.approx(pss, rel=0.03)
    fixed = "[family]\npss_peak = 80 MiB\n[total]\nresident_peak = 80 MiB\n"
    assert check(tmp_path, fixed, small).returncode == 0
    failed = check(tmp_path, fixed, small, large, "--junit", tmp_path / "junit.xml",
                   "--markdown", tmp_path / "verdict.md")
    assert failed.returncode == 3 and "(1 exceeded, 0 not judged, 11 met)" in failed.stdout
    assert "[family] pss_peak = 80 MiB" in failed.stdout
    assert "[family] pss_peak = 80 MiB" in (tmp_path / "verdict.md").read_text()
    [failure] = ElementTree.parse(tmp_path / "junit.xml").iter("failure")
    assert failure.get("type") == "pss_peak"

    growth = "[family]\npss_peak = +10%\n"
    assert check(tmp_path, growth, "--baseline", large, small).returncode == 0
    grown = check(tmp_path, growth, "--baseline", small, large, "--json", "-")
    [item] = json.loads(grown.stdout)["check"]["limits"]
    assert item["status"] == "fail" and item["categories"][0]["category"] == "sharers"
    assert item["actual"] - item["baseline"] == pytest.approx(40 * MIB, rel=0.05)

    proposed = nmtbpf("limits", small).stdout
    proposed = proposed[proposed.index("[family]"):].split("\n\n")[0]
    assert [check(tmp_path, proposed, each).returncode for each in (small, large)] == [0, 3]


def test_a_spike_between_samples_does_not_pass(tmp_path):
    path, pss = share(tmp_path, 5, spike=30)
    assert check(tmp_path, f"[family]\npss_peak = {pss + 28 * MIB}\n", path).returncode in (3, 4)
    assert check(tmp_path, f"[family]\npss_peak = {pss + 40 * MIB}\n", path).returncode == 0


def test_pss_peak_needs_a_family(tmp_path):
    launch(tmp_path, "true")
    done = check(tmp_path, "[family]\npss_peak = 1 GiB\n", tmp_path / "launched.json")
    assert done.returncode == 4 and "--follow" in done.stdout
    for text in "[total]\npss_peak = 1\n", "[family]\nresident_peak = 1\n":
        done = check(tmp_path, text, tmp_path / "launched.json")
        assert done.returncode == 2 and "unknown key" in done.stderr
