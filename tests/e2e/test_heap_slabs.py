"""Each malloc of slabs, against its own statistics, the program's pointers and its own remedy."""

import os
import re
import shutil
from pathlib import Path

import pytest
from harness import MIB, attach, resident, run
from heaps import only_heap, repeat_walks, walk
from puppets import child_of, proc_bytes, started
from slab_heaps import all_builds, held_blocks

BUSY_WALKS = int(os.environ.get("BUSY_WALKS", 30))
SEED = int(os.environ.get("HEAP_SEED", 1))
MIXED = f"mix 30000 {SEED}"


def each_of(builds):
    return pytest.mark.parametrize("malloc", [
        pytest.param(each, id=str(each), marks=[pytest.mark.runtimes] * each.runtimes)
        for each in builds])


each_build = each_of(all_builds())
each_allocator = each_of(each for each in all_builds() if each.thorough)


def assert_is_whole(heap):
    assert (heap["unwalked_bytes"], heap["partial"], heap["changing"]) == (0, False, False)


@each_build
def test_used_bytes_are_the_allocators_own(malloc):
    with malloc.started(MIXED, "fill 20 16 2000", "thin 2 3") as target:
        heap = malloc.heap(target)
        own = int(target.ask("own"))
    assert_is_whole(heap)
    cached = heap["thread_cache_bytes"] if malloc.counts_caches else 0
    assert heap["used_bytes"] + cached == pytest.approx(own, rel=0.01)
    assert sum(size["used_bytes"] for size in heap["sizes"]) == heap["used_bytes"]


@each_build
def test_the_listed_blocks_are_those_that_the_program_holds(malloc, tmp_path):
    with malloc.started(threads=4) as target:
        earlier = malloc.used_blocks(target)
        # The second time, the blocks of a thread that has gone are freed too.
        for commands in [MIXED], ["retire", f"mix 3000 {SEED + 1}", "thin 3 4"]:
            for command in commands:
                target.ask(command)
            held = held_blocks(target, tmp_path)
            listed = malloc.used_blocks(target)
            assert len(held) > 10000 and not held - listed
            assert len(listed - held - earlier) <= malloc.own_blocks


@each_build
@pytest.mark.parametrize("shape", ["thin 1 10", "thin 2000 20000"], ids=["scattered", "in bulk"])
def test_reclaimable_is_what_the_remedy_returns(malloc, shape):
    with malloc.started("fill 100 200 1000", shape) as target:
        report = walk("-p", target.pid)
        before = proc_bytes(target.pid, "smaps_rollup", "Anonymous")
        target.ask("remedy 0")
        returned = before - proc_bytes(target.pid, "smaps_rollup", "Anonymous")
    heap = only_heap(report, malloc.kind)
    findings = [(finding["kind"], finding["text"]) for finding in report["findings"]]
    assert heap["reclaimable_bytes"] == pytest.approx(returned, abs=heap["resident_bytes"] / 20)
    if shape == "thin 1 10":
        assert "fragmentation" in dict(findings)
    elif returned > 50 * MIB:
        assert any(kind == "retention" and malloc.remedy in text for kind, text in findings)


@each_allocator
def test_a_late_attach_leaves_little_unknown(malloc, tmp_path):
    with malloc.started(MIXED, "fill 100 200 1000", "thin 1 2") as target:
        with attach(tmp_path, target) as tracker:
            report = tracker.stop()
    assert only_heap(report, malloc.kind)["used_bytes"] > 50 * MIB
    assert resident(report, "Unknown") <= report["total"]["resident_bytes"] / 20


@each_allocator
def test_in_a_container(malloc, tmp_path):
    root, program = tmp_path / "root", malloc.program()
    (root / "only-here").mkdir(parents=True)
    shutil.copy(program, root / "server")
    libraries = re.findall(r"(/\S+) \(0x", run("ldd", program, env=malloc.env))
    for library in libraries:
        shutil.copy(library, root / "only-here")
    loader = next(Path(library).name for library in libraries if "/ld-" in library)
    with started("unshare", "--user", "--map-root-user", "--pid", "--mount", "--fork",
                 "--kill-child", f"--root={root}", f"/only-here/{loader}", "--library-path",
                 "/only-here", "/server", 3, env=malloc.env) as target:
        target.pid = child_of(target.pid)
        target.ask(MIXED)
        heap = malloc.heap(target)
        held = int(target.ask("list /held"))
    assert_is_whole(heap)
    assert heap["used_bytes"] == pytest.approx(held, rel=0.01)


@each_allocator
def test_walks_of_a_busy_heap(malloc):
    with malloc.started("fill 10 16 1000", "churn") as target:
        walks = []
        for _ in range(BUSY_WALKS):
            # A thread that is preempted inside malloc would spoil several walks in a row.
            target.ask("move_on")
            walks += repeat_walks(target, 1, malloc.kind)
        assert target.popen.poll() is None
    assert len(walks) == BUSY_WALKS
    assert len({each.used for each in walks}) > 1
    assert all(0 < each.used <= each.size for each in walks)
    assert sum(each.unwalked > each.size / 20 for each in walks) <= BUSY_WALKS / 10
