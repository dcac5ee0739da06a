"""The live view, the routes and the profiles of a family."""

import re

import pytest

from harness import KIB, MIB, nmtbpf, wait_for
from made_families import family_report
from made_reports import save
from profiles import pprof_top
from servers import gunicorn, rollup
from terminal import Terminal
from test_listen import Server


def test_the_live_view_steps_down_to_a_worker_and_back(tmp_path):
    with gunicorn("--preload", table=200000) as server, Terminal(tmp_path) as terminal:
        terminal.start("--mode", "exact", "-i", "200ms", "-p", server.pid, "--follow")
        terminal.wait_for(f"family of {server.pid}", "in 3 processes")
        fat = server.get(f"/leak/{64 * MIB}")

        def has_the_kernels_pss(screen):
            shown = float(re.search(r"^ Pss +([\d.]+) MB", screen, re.M)[1]) * MIB
            return shown == pytest.approx(rollup(server.family()), rel=0.03)

        terminal.wait_until(has_the_kernels_pss, "the Pss of smaps_rollup")
        terminal.wait_until(lambda screen: re.search(rf"^> *{fat} ", screen, re.M), "the fat one")
        terminal.press("3")
        terminal.wait_until(lambda screen: re.search(r"^> +64.0M +64.0M .*leak", screen, re.M),
                            "its site")
        terminal.press("1", "Enter")
        terminal.wait_for(f"family > {fat}", " RSS ", "Esc Family")
        terminal.press("Escape")
        terminal.wait_for(f"family of {server.pid}", "COMMAND")
        terminal.press("q")
        terminal.wait_for_prompt()


def test_recycled_workers_add_no_series_and_lower_no_counter(tmp_path):
    with gunicorn("--preload", "--max-requests", 8) as server, \
            Server(tmp_path, "-p", server.pid, "--follow") as tracker:
        scrapes = []

        def scrape_until(ended):
            scrapes.append(tracker.metrics())
            return (scrapes[-1].value("family_ended_processes_total") or 0) >= ended

        with server.load(f"/leak/{64 * KIB}", 40):
            wait_for(lambda: scrape_until(20), "20 workers to end")
            settled = len(scrapes)
            wait_for(lambda: scrape_until(30), "10 more")
        assert tracker.metrics(lint=True).value("family_untracked_processes") == 0
    for name in "ended_processes", "malloc_allocated_bytes", "malloc_allocated_blocks":
        values = [metrics.value(f"family_{name}_total") or 0 for metrics in scrapes]
        assert values == sorted(values) and values[-1] > values[0], name
    assert {labels["pid"] for metrics in scrapes[settled:] for _, labels, _ in metrics.samples
            if "pid" in labels} == {str(server.pid)}


def test_profiles_of_a_set_hold_what_the_running_do(tmp_path):
    report = family_report(3)
    report["folded_children"] = {"count": 5, "malloc_allocated_bytes": 9 * MIB,
                                 "malloc_allocated_count": 5}
    profile = tmp_path / "heap.pb.gz"
    done = nmtbpf("report", save(tmp_path, "r.json", report), "--folded", "-", "--pprof", profile)
    assert sorted(done.stdout.splitlines()) \
        == [f"app;main;drip {MIB}"] * 3 + [f"app;main;load {MIB}"]
    assert pprof_top(profile, "inuse_space")[0] == 4 * MIB
    allocated = pprof_top(profile, "alloc_space")[1]
    assert (allocated["drip"], allocated["[no stack]"]) == (10 * MIB, 9 * MIB)
