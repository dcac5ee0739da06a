"""Reserved, committed and resident bytes of mappings."""

import mmap

import pytest

from harness import GIB, MIB, attach, build, category
from planted import plant
from puppets import (attached, each_probe_path, launched, proc_bytes, second_module, started)

PAGE = mmap.PAGESIZE
NONE, READ_WRITE = 0, 3
FIXED = 0x10


@pytest.fixture(name="program")
def mappings_program():
    return build("mappings.c")


def mapped(report, name="mappings"):
    figures = category(report, name)["mmap"]
    return figures["reserved_bytes"], figures["committed_bytes"], figures["resident_bytes"]


def assert_adds_up(report):
    pid = report["target"]["pid"]
    for field in ("reserved_bytes", "committed_bytes", "resident_bytes"):
        assert sum(entry[field] for entry in report["categories"]) == report["total"][field]
    assert report["total"]["resident_bytes"] == proc_bytes(pid, "smaps_rollup", "Rss")
    assert report["total"]["reserved_bytes"] == proc_bytes(pid, "status", "VmSize")


@each_probe_path
def test_reserve_commit_touch_and_discard(tmp_path, program, path):
    with attached(tmp_path, program, env=path) as (target, tracker):
        base = plant(target, "map", 0, 64 * MIB, NONE)
        assert mapped(tracker.snapshot()) == (64 * MIB, 0, 0)
        plant(target, "protect", base + MIB, 16 * MIB, READ_WRITE)
        assert mapped(tracker.snapshot()) == (64 * MIB, 16 * MIB, 0)
        plant(target, "touch", base + MIB, 8 * MIB)
        assert mapped(tracker.snapshot()) == (64 * MIB, 16 * MIB, 8 * MIB)
        plant(target, "discard", base + MIB, 6 * MIB)
        report = tracker.snapshot()
        assert mapped(report) == (64 * MIB, 16 * MIB, 2 * MIB)
        assert category(report, "mappings")["peak_resident_bytes"] == 8 * MIB
        assert_adds_up(report)


@each_probe_path
def test_map_fixed_and_a_partial_unmap(tmp_path, program, path):
    with attached(tmp_path, program, env=path) as (target, tracker):
        base = plant(target, "map", 0, 100 * MIB, NONE)
        plant(target, "map", base + 10 * MIB, 5 * MIB, READ_WRITE, FIXED)
        assert mapped(tracker.snapshot()) == (100 * MIB, 5 * MIB, 0)
        plant(target, "unmap", base + 50 * MIB, PAGE)
        report = tracker.snapshot()
    assert mapped(report) == (100 * MIB - PAGE, 5 * MIB, 0)
    assert category(report, "mappings")["mmap"]["peak_reserved_bytes"] == 100 * MIB


@each_probe_path
def test_failed_calls_change_nothing(tmp_path, program, path):
    with attached(tmp_path, program, "-i", "1h", env=path) as (target, tracker):
        base = plant(target, "map", 0, MIB, READ_WRITE)
        assert plant(target, "map", 0, 1 << 60, READ_WRITE) == -1
        assert plant(target, "remap", base, MIB, 1 << 60) == -1
        assert plant(target, "unmap", base + 1, MIB) == -1
        assert plant(target, "protect", base + 1, MIB, NONE) == -1
        target.popen.stdin.close()
        report = tracker.final()
    assert mapped(report)[:2] == (MIB, MIB)
    assert category(report, "mappings")["mmap"]["peak_reserved_bytes"] == MIB


@each_probe_path
def test_peaks_need_no_scan(tmp_path, program, path):
    with attached(tmp_path, program, "-i", "1h", env=path) as (target, tracker):
        base = plant(target, "map", 0, 10 * MIB, READ_WRITE)
        base = plant(target, "remap", base, 10 * MIB, 300 * MIB)
        plant(target, "protect", base, 100 * MIB, NONE)
        plant(target, "unmap", base + 200 * MIB, 100 * MIB)
        target.popen.stdin.close()
        figures = category(tracker.final(), "mappings")["mmap"]
    assert (figures["reserved_bytes"], figures["committed_bytes"]) == (200 * MIB, 100 * MIB)
    assert figures["peak_reserved_bytes"] == figures["peak_committed_bytes"] == 300 * MIB


def test_touched_memory_ranks_above_a_larger_reservation(tmp_path):
    program = build("mappings.c", "-Wl,--no-as-needed", second_module())
    with attached(tmp_path, program) as (target, tracker):
        # Neighbours with the same protection, which the kernel merges into one mapping.
        base = plant(target, "map", 0, GIB, READ_WRITE)
        plant(target, "plugin_map", 100 * MIB)
        plant(target, "read_only", base, 10 * MIB)
        plant(target, "touch", base + 20 * MIB, MIB)
        report = tracker.snapshot()
        assert_adds_up(report)
    assert report["categories"][0]["name"] == "libsecond"
    assert mapped(report, "libsecond") == (100 * MIB,) * 3
    assert mapped(report) == (GIB, GIB, MIB)
    site = max(report["sites"], key=lambda site: site["resident_bytes"])
    assert (site["kind"], site["frames"][0]["function"]) == ("mmap", "plugin_map_and_touch")


@each_probe_path
def test_the_break_belongs_to_whoever_moves_it(tmp_path, program, path):
    with attached(tmp_path, program, env=path) as (target, tracker):
        base = plant(target, "move_break", 8 * MIB)
        plant(target, "touch", base, 2 * MIB)
        plant(target, "move_break", -3 * MIB)
        report = tracker.snapshot()
        assert_adds_up(report)
    assert mapped(report) == (5 * MIB, 5 * MIB, 2 * MIB)


def test_the_allocators_mappings_are_not_counted_twice(tmp_path, program):
    with launched(tmp_path, "--", program) as tracker:
        before = tracker.snapshot()["total"]
        block = plant(tracker, "allocate", 200 * MIB)
        plant(tracker, "touch", block, 50 * MIB)
        report = tracker.snapshot()
        assert_adds_up(report)
    usage = category(report, "mappings")
    assert usage["reserved_bytes"] == usage["malloc"]["live_bytes"] == 200 * MIB
    assert 50 * MIB <= usage["resident_bytes"] <= 50 * MIB + PAGE
    assert report["total"]["mmap"]["reserved_bytes"] - before["mmap"]["reserved_bytes"] < MIB


def test_files_and_shared_memory_have_their_own_categories(tmp_path, program):
    data = tmp_path / "data"
    data.write_bytes(b"x" * (3 * MIB))
    with attached(tmp_path, program) as (target, tracker):
        target.ask(f"map_file {data}")
        plant(target, "touch", plant(target, "map_shared", 5 * MIB), 2 * MIB)
        report = tracker.snapshot()
        assert_adds_up(report)
    assert mapped(report, "Mapped Files") == (3 * MIB,) * 3
    assert mapped(report, "Shared Memory") == (5 * MIB, 5 * MIB, 2 * MIB)


def test_earlier_mappings_are_unknown_and_can_be_unmapped(tmp_path, program):
    with started(program) as target:
        base = plant(target, "map", 0, 40 * MIB, READ_WRITE)
        plant(target, "touch", base, 40 * MIB)
        with attach(tmp_path, target) as tracker:
            report = tracker.snapshot()
            assert_adds_up(report)
            before = category(report, "Unknown")["resident_bytes"]
            assert 40 * MIB <= before < 41 * MIB
            plant(target, "unmap", base, 30 * MIB)
            assert category(tracker.snapshot(), "Unknown")["resident_bytes"] == before - 30 * MIB


def test_a_call_that_bypasses_libc_is_caught_by_the_next_scan(tmp_path, program):
    with attached(tmp_path, program) as (target, tracker):
        base = plant(target, "map", 0, 10 * MIB, READ_WRITE)
        plant(target, "unmap_without_libc", base, 4 * MIB)
        assert mapped(tracker.snapshot())[0] == 6 * MIB


def test_threads_that_reuse_each_others_ranges(tmp_path, program):
    with attached(tmp_path, program, "-i", "20ms") as (target, tracker):
        threads = plant(target, "race", 5000)
        report = tracker.snapshot()
        assert_adds_up(report)
    assert mapped(report)[0] == threads * 50 * PAGE and report["complete"]
