"""What the tests of all heaps of slabs leave out for tcmalloc."""

import pytest
from harness import MIB, attach, nmtbpf, resident
from heaps import only_heap, walk
from puppets import proc_bytes
from slabs_tcmalloc import BUILDS, from_conda, tcmalloc


def test_aggressive_decommit_leaves_nothing_to_reclaim():
    shape = "fill 100 200 1000", "thin 2000 20000"
    with BUILDS[0].started(*shape) as target:
        heap = BUILDS[0].heap(target)
        kept = proc_bytes(target.pid, "smaps_rollup", "Anonymous")
    cured = tcmalloc("cured", BUILDS[0].flags, env={"TCMALLOC_AGGRESSIVE_DECOMMIT": "true"})
    with cured.started(*shape) as target:
        report = walk("-p", target.pid)
        returned = kept - proc_bytes(target.pid, "smaps_rollup", "Anonymous")
    assert returned > 50 * MIB and only_heap(report, "tcmalloc")["reclaimable_bytes"] == 0
    assert heap["reclaimable_bytes"] == pytest.approx(returned, abs=heap["resident_bytes"] / 20)


def test_untouched_ends_of_spans_are_not_resident_overhead(tmp_path):
    # Four of these leave a page of their span.
    with BUILDS[0].started("fill 60 9000") as target, attach(tmp_path, target) as tracker:
        report = tracker.stop()
    assert resident(report, "Malloc Before Attach") >= 60 * MIB
    assert 2 * MIB < resident(report, "Malloc Overhead") < 5 * MIB


def test_two_in_one_process():
    linked_in = tcmalloc("two", BUILDS[1].flags, env={"LD_PRELOAD": "libtcmalloc_minimal.so.4"})
    with linked_in.started("fill 20 100") as target:
        report = walk("-p", target.pid)
        own = int(target.ask("own"))
    used = {heap["name"].split(".")[0]: heap["used_bytes"] for heap in report["heaps"]
            if heap["kind"] == "tcmalloc"}
    assert used["slab_heap"] == own > 20 * MIB > 20 * used["libtcmalloc_minimal"]


@pytest.mark.runtimes
def test_an_unknown_layout_is_refused_with_its_version():
    with from_conda("2.7").started("fill 10 100") as target:
        done = nmtbpf("heap", "-p", target.pid)
    assert done.returncode == 1 and "Heap: tcmalloc in" not in done.stdout
    assert "(gperftools 2.7) is damaged or has an unknown layout" in done.stderr
