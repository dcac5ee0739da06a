"""Burst and auto mode. How soon and how cheaply they answer is for bench_production.py."""

import pytest

from busy import LEAK_BYTES, report_when, service, watch
from harness import MIB, Tracker, attach, build, category, resident
from puppets import PROBE_PATHS, breakpoints_in, live, proc_bytes, sites_under, started, sum_of
from stacks import leaks, malloc_sites

PACE = 200000


def test_auto_stays_exact_on_a_quiet_target(tmp_path):
    with started(build("lifecycle.c")) as target, Tracker(tmp_path, "-p", target.pid) as tracker:
        target.ask("hold 100 10")
        report = tracker.stop()
    assert (report["mode"], report["estimated"]) == ("exact", False)
    assert live(report["total"]) == (1000, 100) and report["total"]["malloc"]["peak_bytes"] == 1000
    assert report["overhead_percent"] > 0 and report["max_overhead_percent"] == 5


# Classic uprobes leave one at a time, behind those of any other test, and the budget pays for that.
@pytest.mark.parametrize("path", [
    pytest.param(path, id=name, marks=[pytest.mark.alone] * bool(path))
    for name, path in PROBE_PATHS.items()])
def test_auto_leaves_exact_when_the_target_gets_busy_and_then_finds_the_leak(tmp_path, path):
    with service(200, pace=100) as target, \
            watch(tmp_path, target, "--max-overhead", 10, env=path) as tracker:
        before = tracker.snapshot()
        target.ask("leak_every 50")
        target.ask(f"pace {PACE}")
        report = report_when(tracker, lambda report: report["estimated"] and leaks(report),
                             "a leak")
        target.ask("leak_every 0")
        report_when(tracker, lambda later: sum_of(later["categories"], "resident_bytes") ==
                    proc_bytes(target.pid, "smaps_rollup", "Rss"), "the rows to add up to Rss")
        tracker.stop()
        assert breakpoints_in(target.pid) == 0
    assert before["mode"] == "exact" and category(before, "Malloc Before Attach")
    assert (report["mode"], report["estimated"], report["complete"]) == ("burst", True, True)
    assert before["duration_ms"] <= report["estimated_since_ms"] < report["duration_ms"]
    assert [leak["function"] for leak in leaks(report)] == ["remember_session"]
    assert leaks(report)[0]["margin_bytes"] > 0 and leaks(report)[0]["margin_bytes_per_second"] > 0
    assert "Malloc Before Attach" not in [entry["name"] for entry in report["categories"]]
    for usage in (report["total"], category(report, "service")):
        assert usage["malloc"]["peak_bytes"] is None and usage["malloc"]["live_margin_bytes"] > 0


@pytest.mark.parametrize("allocator", ["", "libjemalloc.so.2"], ids=["glibc", "jemalloc"])
def test_the_leak_is_told_from_long_lived_churn_and_sized(tmp_path, allocator):
    with service(PACE // 2, env={"LD_PRELOAD": allocator}, pace=PACE) as target, \
            watch(tmp_path, target, "--mode", "burst") as tracker:
        target.ask("leak_every 20")
        report_when(tracker, lambda report: leaks(report) and int(target.ask("leaked")) > 6 * MIB,
                    "a leak")
        target.ask("leak_every 0")
        leaked = int(target.ask("leaked"))
        report = tracker.stop()
    assert leaks(report)[0]["function"] == "remember_session"
    site, = sites_under(report, "remember_session")
    assert site["live_bytes"] == pytest.approx(leaked, rel=0.3)
    assert site["live_count"] == pytest.approx(leaked / LEAK_BYTES, rel=0.3)


def test_blocks_that_replace_those_from_before_the_attach_are_no_leak(tmp_path):
    with service(100000, pace=5000, leak_every=10) as target, \
            attach(tmp_path, target, "-i", "250ms", "--save-every", "250ms") as tracker:
        report = report_when(tracker, lambda report: leaks(report) and report["duration_ms"] > 4000,
                             "a leak")
    leaked, replaced = (sum_of(sites_under(report, name), "live_bytes")
                        for name in ("remember_session", "build_reply"))
    assert replaced > 5 * leaked
    assert [leak["function"] for leak in leaks(report)] == ["remember_session"]


def test_steady_churn_of_long_lived_blocks_is_no_leak(tmp_path):
    with service(2 * PACE, pace=PACE) as target, \
            watch(tmp_path, target, "--mode", "burst") as tracker:
        def has_looked_long_enough(report):
            assert not leaks(report)
            return report["estimated"] and report["bursts"] >= 20 and report["duration_ms"] > 8000
        report = report_when(tracker, has_looked_long_enough, "20 bursts")
    assert sum_of(sites_under(report, "build_reply"), "allocated_count") > PACE / 10


def test_growth_through_rare_calls_is_blamed_on_no_other_site(tmp_path):
    with service(200, pace=PACE) as target, \
            watch(tmp_path, target, "--mode", "burst", "--max-overhead", 5) as tracker:
        before, swollen_at = report_when(tracker, bool, "a report"), {0}

        def swell_until_verdict(report):
            if report["duration_ms"] not in swollen_at:
                swollen_at.add(report["duration_ms"])
                target.ask("swell 100000")
            return any(finding["kind"] in ("leak", "growth") for finding in report["findings"])
        report = report_when(tracker, swell_until_verdict, "a verdict")
    swollen = 100000 * (len(swollen_at) - 2)
    named = sum_of(sites_under(report, "swell"), "live_bytes")
    untracked = resident(report, "Malloc Untracked") - resident(before, "Malloc Untracked")
    assert [leak["function"] for leak in leaks(report)] in ([], ["swell"])
    assert sum_of(malloc_sites(report), "live_bytes") - named < 0.6 * swollen
    assert named + untracked > 0.3 * swollen


def test_mapping_probes_that_cost_too_much_are_paused_and_say_so(tmp_path):
    with service(200, pace=PACE, map_every=2) as target, \
            Tracker(tmp_path, "--max-overhead", 1, "--save-every", "250ms", "-p",
                    target.pid) as tracker:
        report = report_when(tracker, lambda report: report["losses"], "the pause")
    assert "mapping_probes_paused" in report["losses"] and not report["complete"]
    assert any("--mode exact" in warning for warning in report["warnings"])


def test_bursts_do_not_provoke_a_seccomp_filter(tmp_path):
    with started(build("lifecycle.c")) as target:
        target.ask("lock_down")
        with watch(tmp_path, target, "--mode", "burst") as tracker:
            report_when(tracker, lambda report: target.ask("hold 10 100") and report["sites"],
                        "a sample")
        assert target.ask("hold 1 1") == "0"
