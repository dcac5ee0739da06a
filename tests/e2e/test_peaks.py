"""The peak: when it was and who held it, and spikes that fall between refreshes."""

import copy
import json
import re
import subprocess
from collections import Counter

import pytest

import made_reports as made
from harness import MIB, Process, Tracker, build, functions, launch, nmtbpf, run
from profiles import pprof_top
from report_schema import validate
from stacks import malloc_sites

AT_PEAK = {"nightly_report": 300 * MIB, "keep_settings": 5000}
LABEL = "document.querySelector('#chart .spike text').textContent"
SQL = """create table t(a, b); create index i on t(b);
with recursive n(x) as (select 1 union all select x + 1 from n where x < 5000)
insert into t select x, printf('%0200d', x * 7919 % 5003) from n;
select length(group_concat(b)) from t; drop table t; vacuum;"""


def held_at_peak(report):
    held = Counter()
    for site in malloc_sites(report):
        held[functions(site)[0]] += site["at_peak_bytes"]
    return +held


def spikes(report):
    """The history's points between refreshes, as (time, resident bytes)."""
    history = report["history"]
    return [point for i, point in enumerate(zip(history["time_ms"], history["resident_bytes"]))
            if point[1]
            and all(each["resident_bytes"][i] is None for each in history["categories"])]


@pytest.fixture(scope="module")
def spiked(tmp_path_factory):
    """A run that fails its limit: the report's path, the report, and what was printed."""
    folder = tmp_path_factory.mktemp("spiked")
    config = made.save(folder, "limits.ini", "[total]\nmalloc_peak = 100 MiB\n")
    done = nmtbpf("--json", folder / "report.json", "--config", config, "-i", "1h", "--",
                  build("spikes.c"), "once")
    assert done.returncode == 3, done.stderr
    return folder / "report.json", json.loads((folder / "report.json").read_text()), done.stderr


def test_a_failed_limit_says_who_held_the_peak_and_when(spiked):
    _, report, text = spiked
    validate(report)
    assert held_at_peak(report) == AT_PEAK
    when = report["total"]["malloc"]["peak_at_ms"]
    assert 290 <= when <= report["duration_ms"] - 290
    (limit,) = report["check"]["limits"]
    assert (limit["site_figure"], limit["peak_at_ms"]) == ("at_peak_bytes", when)
    assert re.search(r"held at the peak, after [\d.]+m?s:\n +300.0 MB  nightly_report", text)
    assert "Peak: malloc held 300.0 MB after" in text and "churn" not in text


def test_every_output_can_describe_the_peak(spiked, tmp_path):
    folded, pprof = tmp_path / "folded", tmp_path / "pprof"
    text = nmtbpf("report", spiked[0], "--detail", "--at", "peak", "--folded", folded,
                  "--pprof", pprof).stdout
    assert re.findall(r"^    (\w+) at .*\n +\(malloc=(\w+)", text, re.M) == [
        ("nightly_report", "307200KB"), ("keep_settings", "5KB")]
    assert {name: int(size) for name, size in
            re.findall(r"(\w+) (\d+)$", folded.read_text(), re.M)} == AT_PEAK
    total, own = pprof_top(pprof, "inuse_space")
    assert (total, own["nightly_report"]) == (sum(AT_PEAK.values()), 300 * MIB)
    at_end = nmtbpf("report", spiked[0], "--at", "end", "--folded", "-").stdout
    assert "keep_settings" in at_end and "nightly_report" not in at_end


def test_a_diff_and_a_limit_on_growth_compare_peaks(spiked, tmp_path):
    old = copy.deepcopy(spiked[1])
    max(malloc_sites(old), key=lambda site: site["at_peak_bytes"])["at_peak_bytes"] -= 200 * MIB
    old["total"]["malloc"]["peak_bytes"] -= 200 * MIB
    old = made.save(tmp_path, "old.json", old)
    text = nmtbpf("diff", old, spiked[0], "--at", "peak", "--scale", "MB").stdout
    assert "Total: malloc=300MB +200MB" in text
    assert re.findall(r"^    (\w+) at .*\n +\(malloc=(.*?)\)", text, re.M) == [
        ("nightly_report", "300MB +200MB")]
    config = made.save(tmp_path, "limits.ini", "[total]\nmalloc_peak = +5%\n")
    assert "300.0 MB (+200.0 MB, +200.0%)  nightly_report" in nmtbpf(
        "check", spiked[0], "--config", config, "--baseline", old).stdout


def test_a_category_that_peaked_at_another_time_is_not_ranked_by_the_totals_peak(spiked, tmp_path):
    config = made.save(tmp_path, "limits.ini", "[category spikes]\nmalloc_peak = 1 MiB\n")
    assert "held at the peak" in nmtbpf("check", spiked[0], "--config", config).stdout
    report = copy.deepcopy(spiked[1])
    max(malloc_sites(report), key=lambda site: site["at_peak_bytes"])["at_peak_bytes"] = 0
    assert "all that they allocated" in nmtbpf(
        "check", made.save(tmp_path, "other.json", report), "--config", config).stdout


def test_a_report_without_a_peak_is_refused(spiked, tmp_path):
    old = made.save(tmp_path, "old.json", made.report(made.site("app", MIB, "load", "main")))
    for command in ["report", old], ["diff", old, spiked[0]], ["diff", spiked[0], old]:
        done = nmtbpf(*command, "--at", "peak")
        assert (done.returncode, done.stdout) == (1, "") and "old.json does not say" in done.stderr
    assert nmtbpf("report", old, "--at", "noon").returncode == 2


def test_the_page_shows_the_peak(spiked, tmp_path, page):
    nmtbpf("report", spiked[0], "--html", tmp_path / "page.html")
    page.open(tmp_path / "page.html")
    assert re.search("at the peak, after .*300.0 MB +nightly_report", page.text("#limits"), re.S)
    assert re.fullmatch(r"30\d.\d MB after .*", page.value(LABEL))
    page.choose("#chart-measure", "malloc_live_bytes")
    assert page.value(LABEL).startswith("300.0 MB after")
    page.choose("#flame-measure", "peak")
    assert "nightly_report" in page.texts("#flame .frame")
    assert "nightly_report" in page.texts("#sites tbody tr")[0]
    assert not page.errors()


def test_racing_threads_leave_sites_that_add_up_to_the_peak(tmp_path):
    report = launch(tmp_path, build("spikes.c"), "threads", 4)
    held = held_at_peak(report)
    assert report["complete"] and sum(held.values()) == report["total"]["malloc"]["peak_bytes"]
    assert held["small_node"] % 1009 == held["large_node"] % 5003 == 0 < held["small_node"]


@pytest.mark.parametrize("threaded", [False, True], ids=["sqlite", "threads"])
def test_each_call_holds_at_the_peak_what_dhat_says(tmp_path, threaded):
    command = [build("spikes.c"), "together", 4] if threaded else ["sqlite3", ":memory:", SQL]
    run("valgrind", "-q", "--tool=dhat", f"--dhat-out-file={tmp_path}/dhat", *command,
        stderr=subprocess.DEVNULL)
    points = json.loads((tmp_path / "dhat").read_text())["pps"]
    report = launch(tmp_path, *command)
    assert report["total"]["malloc"]["peak_bytes"] == sum(point["gb"] for point in points)
    assert sorted(site["at_peak_bytes"] for site in malloc_sites(report) if site["at_peak_bytes"]) \
        == sorted(point["gb"] for point in points if point["gb"])


def test_the_history_of_a_busy_target_has_spikes_between_refreshes(tmp_path):
    """The first is a record, which the kernel keeps. Only reading often can find the second."""
    with Process(build("spikes.c"), "busy") as target:
        target.ask("0 0")
        with Tracker(tmp_path, "--mode", "burst", "-i", "1h", "-p", target.pid) as tracker:
            target.ask("300 0")
            record = tracker.stop()
        with Tracker(tmp_path, "--mode", "burst", "-i", "1h", "-p", target.pid) as tracker:
            before = tracker.snapshot()["duration_ms"]
            target.ask("100 500")
            after = tracker.snapshot()["duration_ms"]
            lower = tracker.stop()
    validate(record)
    assert [size for _, size in spikes(record)] == [pytest.approx(302 * MIB, abs=3 * MIB)]
    ((when, size),) = spikes(lower)
    assert before <= when <= after and size == pytest.approx(102 * MIB, abs=3 * MIB)
    assert lower["total"]["malloc"]["peak_at_ms"] is None
    assert {site["at_peak_bytes"] for site in lower["sites"]} <= {None}
