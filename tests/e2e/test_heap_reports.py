"""Heaps in ordinary reports: walked while a process is tracked, and joined with its sites."""

import json
from collections import Counter

import pytest
from harness import MIB, Tracker, attach, build, functions, launch, nmtbpf, wait_for
from heaps import occupancy, only_heap, percent, shapes
from puppets import started


def findings(report, kind):
    return [finding for finding in report["findings"] if finding["kind"] == kind]


def assert_blames_survivors(report, heap, count):
    (finding,) = findings(report, "fragmentation")
    assert functions(report["sites"][finding["site"]])[0] == "make_survivor"
    assert "of them from make_survivor" in finding["text"]
    assert heap["pins"][0]["site"] == finding["site"]
    assert count * 0.98 <= heap["pins"][0]["block_count"] <= count


def test_pinning_blocks_are_traced_to_their_site(tmp_path):
    with shapes() as target, attach(tmp_path, target) as tracker:
        info = target.do("survive", 5000, 4000, 1)
        report = tracker.snapshot()
        tracker.stop()
    heap = only_heap(report, "glibc")
    assert heap["free_bytes"] - heap["thread_cache_bytes"] == info["free"]
    assert_blames_survivors(report, heap, 5000)
    summary = nmtbpf("report", tracker.path).stdout
    assert "Heap: glibc" in summary and "Fragmentation: 1" in summary


@pytest.mark.parametrize("mode", ["exact", "maps"])
def test_a_heap_from_before_the_attach_has_a_verdict_without_a_site(tmp_path, mode):
    with shapes() as target:
        target.do("survive", 5000, 4000, 1)
        with Tracker(tmp_path, "--mode", mode, "-p", target.pid) as tracker:
            report = tracker.stop()
    (finding,) = findings(report, "fragmentation")
    assert finding["site"] is None and finding["bytes"] > 18 * MIB


def test_walks_go_on_unasked(tmp_path):
    def retention():
        return tracker.path.exists() and findings(json.loads(tracker.path.read_text()), "retention")

    options = "--interval", "50ms", "--save-every", "100ms"
    with shapes() as target, attach(tmp_path, target, *options) as tracker:
        target.do("survive", 5000, 4000, 50)
        wait_for(retention, "a retention finding")
        target.do("trim")
        wait_for(lambda: not retention(), "the finding to go")


def test_a_launched_process_is_walked_as_it_exits(tmp_path):
    report = launch(tmp_path, build("heap_shapes.c"), options=["--interval", "1h"],
                    input="survive 5000 4000 1\n")
    assert_blames_survivors(report, only_heap(report, "glibc"), 5000)


def test_another_allocator_has_the_occupancy_of_its_tracked_blocks(tmp_path):
    extents = tmp_path / "extents"
    report = launch(tmp_path, build("heap_sparse.c", compiler="musl-gcc"), extents)
    heap = only_heap(report, "tracked")
    assert (heap["name"], heap["partial"], heap["free_bytes"]) == ("musl", False, None)
    assert heap["used_bytes"] == report["total"]["malloc"]["live_bytes"]
    pages = {page: used for region in heap["regions"] for page, used in occupancy(region).items()}
    survivors = [int(line, 16) for line in extents.read_text().split()]
    held = Counter(unit & -4096 for start in survivors for unit in range(start, start + 256, 16))
    assert sum(pages[page] != percent(16 * units) for page, units in held.items()) <= 2
    assert_blames_survivors(report, heap, len(survivors))


@pytest.mark.parametrize("library, kind", [("mimalloc", "mimalloc"),
                                           ("tcmalloc_minimal", "tcmalloc")])
def test_fragmentation_is_found_in_other_allocators(tmp_path, library, kind):
    report = launch(tmp_path, build("heap_sparse.c", "-Wl,--no-as-needed", f"-l{library}"),
                    "/dev/null")
    assert_blames_survivors(report, only_heap(report, kind), 1000)


def test_tracked_occupancy_is_partial_after_an_attach(tmp_path):
    with started(build("allocs.c", compiler="musl-gcc")) as target:
        with attach(tmp_path, target) as tracker:
            target.ask("hold 78 64")
            report = tracker.stop()
    heap = only_heap(report, "tracked")
    assert heap["partial"] and heap["used_count"] == 78
    assert not findings(report, "fragmentation")
    assert "partial" in nmtbpf("report", tracker.path).stdout
