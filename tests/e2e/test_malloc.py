"""Exact malloc figures."""

import re
import subprocess

import pytest

from harness import attach, build, category, launch, wait_for
from puppets import (allocated, attached, each_probe_path, launched, live, second_module,
                     sites_under, started, sum_of)


@pytest.fixture(name="allocs")
def allocs_program():
    return build("allocs.c")


@each_probe_path
def test_the_whole_family_counts_once_a_call(tmp_path, allocs, path):
    with attached(tmp_path, allocs, env=path) as (target, tracker):
        target.ask("family")
        report = tracker.snapshot()
        assert live(report["total"]) == live(category(report, "allocs")) == (1023, 10)
        assert allocated(report["total"]) == (7023, 13)
        target.ask("release")
        report = tracker.stop()
    assert live(report["total"]) == (0, 0)
    assert report["complete"] and report["target"]["allocator"] == "glibc"


@each_probe_path
def test_threads_allocate_at_once_and_free_each_others_blocks(tmp_path, allocs, path):
    each = 10000
    with attached(tmp_path, allocs, env=path) as (target, tracker):
        threads = int(target.ask(f"threads {each}"))
        report = tracker.stop()
    total = sum(100 + thread for thread in range(threads)) * each
    sites = sites_under(report, "allocate_then_free_others")
    assert (sum_of(sites, "live_bytes"), sum_of(sites, "live_count")) == (
        total // 2, threads * each // 2)
    # The C library adds a block of its own for each thread.
    figures = category(report, "allocs")["malloc"]
    extra = figures["allocated_bytes"] - total
    assert figures["allocated_count"] == threads * each + threads
    assert (figures["peak_bytes"], figures["count_at_peak"]) == (
        total + extra, threads * each + threads)
    assert report["complete"]


@each_probe_path
def test_failed_calls_add_nothing_and_keep_the_old_block(tmp_path, allocs, path):
    with attached(tmp_path, allocs, env=path) as (target, tracker):
        target.ask("hold 1 100")
        target.ask("fail")
        report = tracker.snapshot()
        assert live(report["total"]) == allocated(report["total"]) == (100, 1)
        assert report["total"]["malloc"]["peak_bytes"] == 100
        target.ask("release")
        report = tracker.stop()
    assert live(report["total"]) == (0, 0) and report["complete"]


@each_probe_path
def test_an_address_reused_while_realloc_runs(tmp_path, allocs, path):
    rounds = 4000
    with attached(tmp_path, allocs, env=path) as (target, tracker):
        threads = int(target.ask(f"race {rounds}"))
        report = tracker.stop()
    sites = sites_under(report, "resize_and_free")
    assert sum_of(sites, "allocated_bytes") == threads * rounds * 13000
    assert sum_of(sites, "live_bytes") == 0
    assert report["losses"] == {}


def test_a_peak_between_refreshes_is_kept(tmp_path, allocs):
    with attached(tmp_path, allocs, "-i", "1h") as (target, tracker):
        for command in ("hold 30 1000", "release", "hold 100 10"):
            target.ask(command)
        figures = tracker.stop()["total"]["malloc"]
    assert (figures["peak_bytes"], figures["count_at_peak"]) == (30000, 30)
    assert figures["live_bytes"] == 1000


def test_freeing_blocks_from_before_the_attach_changes_nothing(tmp_path, allocs):
    with started(allocs) as target:
        target.ask("hold 100 5000")
        with attach(tmp_path, target) as tracker:
            target.ask("release")
            report = tracker.stop()
    assert live(report["total"]) == (0, 0) and report["complete"]


def test_a_full_block_table_counts_what_it_drops(tmp_path, allocs):
    with attached(tmp_path, allocs, "--max-blocks", 1000) as (target, tracker):
        target.ask("hold 5000 10")
        report = tracker.stop()
    assert live(report["total"]) == (10000, 1000)
    assert report["losses"] == {"block_table_full": 4000} and not report["complete"]
    assert any("--max-blocks" in warning for warning in report["warnings"])


@each_probe_path
def test_a_launch_sees_a_later_library_from_its_constructor_on(tmp_path, allocs, path):
    with launched(tmp_path, "--", allocs, env=path) as tracker:
        tracker.ask(f"plugin {second_module()}")
        tracker.ask("plugin_hold 1000")
        report = tracker.snapshot()
    assert live(category(report, "libsecond")) == (1777, 2) and report["complete"]


def test_an_attach_sees_a_later_library_or_counts_the_gap(tmp_path, allocs):
    with attached(tmp_path, allocs) as (target, tracker):
        target.ask(f"plugin {second_module()}")
        wait_for(lambda: "libsecond" in [entry["name"] for entry in tracker.snapshot()["modules"]],
                 "the library to be seen")
        tracker.snapshot()
        target.ask("plugin_hold 1000")
        report = tracker.stop()
    missed = report["losses"].get("library_load_gap", 0)
    assert live(category(report, "libsecond")) == [(1777, 2), (1000, 1)][missed]


def test_an_allocator_that_is_not_traced_is_no_clean_zero(tmp_path):
    report = launch(tmp_path, build("own_malloc.c"))
    assert any("own_malloc has a malloc of its own" in text for text in report["warnings"])


def test_a_stripped_static_program_has_unknown_malloc_figures(tmp_path):
    report = launch(tmp_path, build("allocs.c", "-static", "-s", "-Wl,--no-warnings"))
    assert report["total"]["malloc"]["live_bytes"] is None
    assert report["total"]["resident_bytes"] > 0
    assert any("no allocator" in text for text in report["warnings"])


SQL = ("create table t(a, b); with recursive n(i) as (select 1 union all select i + 1 from n "
       "where i < 3000) insert into t select i, printf('%d', i * i) from n; "
       "create index by_b on t(b); select count(distinct b) from t;")
REAL_PROGRAMS = {
    "sqlite3": ["/usr/bin/sqlite3", ":memory:", SQL],
    "git": ["/usr/bin/git", "diff", "--no-index", "--stat", "/usr/include/stdio.h",
            "/usr/include/stdlib.h"],
    "python3": ["/usr/bin/python3", "-SP", "-c", "import json; json.dumps(list(range(50000)))"],
}


@pytest.mark.parametrize("command", REAL_PROGRAMS.values(), ids=REAL_PROGRAMS)
def test_real_programs_agree_with_valgrind(tmp_path, command):
    # Programs copy their environment, so both runs get the one that valgrind makes. Its preloaded
    # libraries are the exception: they must not load, so their names become separators.
    valgrind = ["/usr/bin/env", "-i", "PYTHONHASHSEED=0", "/usr/bin/valgrind",
                "--run-libc-freeres=no", "--undef-value-errors=no"]
    lines = subprocess.run([*valgrind, "-q", "/usr/bin/env"], capture_output=True, text=True,
                           check=True).stdout.splitlines()
    variables = [re.sub(r"(?<=^LD_PRELOAD=).*", lambda names: ":" * len(names.group()), line)
                 for line in lines]
    done = subprocess.run([*valgrind, *command], capture_output=True, text=True, check=False)
    numbers = re.search(r"in use at exit: (\d+) bytes in (\d+) blocks.*usage: (\d+) allocs "
                        r"\d+ frees (\d+) bytes", done.stderr.replace(",", ""), re.S).groups()
    left_bytes, left_count, count, size = map(int, numbers)

    report = launch(tmp_path, "/usr/bin/env", "-i", *variables, *command, status=done.returncode)
    assert report["complete"]
    assert allocated(report["total"]) == (size, count)
    assert live(report["total"]) == (left_bytes, left_count)
