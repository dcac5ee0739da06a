"""Python's own heap, against its statistics and the blocks that a program holds."""

import os
import re
import shutil
import struct
import sysconfig

import pytest
from harness import MIB, TARGETS, attach, build, category, nmtbpf, resident
from heaps import drive, only_heap, repeat_walks, walk
from puppets import child_of, proc_bytes, started
from python_heaps import DEBIANS_PYTHON, conda_python, shaped_python

BUSY_WALKS = int(os.environ.get("BUSY_WALKS", 30))
SEED = int(os.environ.get("HEAP_SEED", 1))
USED = "own('bytes in allocated blocks')"


def from_conda(*versions):
    return [pytest.param(conda_python(version), id=version, marks=pytest.mark.runtimes)
            for version in versions]


WITH_INTERPRETERS = from_conda("3.12", "3.13", "3.14", "3.15")
each_python = pytest.mark.parametrize("python", [
    pytest.param(DEBIANS_PYTHON, id="debian"), *from_conda("3.9", "3.10"), *WITH_INTERPRETERS])


def whole_heap(report):
    heap = only_heap(report, "pymalloc")
    assert (heap["unwalked_bytes"], heap["partial"], heap["changing"]) == (0, False, False)
    assert not report["warnings"]
    return heap


def pools_of(target):
    return whole_heap(walk("-p", target.pid))


def verdicts(report):
    """Those on Python's heap, by kind."""
    name = only_heap(report, "pymalloc")["name"]
    return {each["kind"]: each["text"] for each in report["findings"] if name in each["text"]}


def used_blocks(target):
    lines = map(str.split, drive("list", target.pid).splitlines())
    return {(int(address), int(size)) for kind, address, size, state in lines
            if (kind, state) == ("pymalloc", "used")}


def anonymous(target):
    return proc_bytes(target.pid, "smaps_rollup", "Anonymous")


@each_python
def test_the_figures_are_pythons_own(python):
    # Dropping the first arenas leaves unused entries in the midst of the array.
    with shaped_python("fill(40, 100)", f"mix(10000, {SEED})", "fill(5, 300)",
                       "kept.__delitem__(slice(300_000))", "thin(2, 3)", USED,
                       python=python) as target:
        heap = pools_of(target)
        used, size = int(target.ask(USED)), int(target.ask("own('bytes/arena')"))
    assert heap["used_bytes"] == pytest.approx(used, rel=0.001)
    assert heap["used_bytes"] + heap["free_bytes"] + heap["overhead_bytes"] == size


@each_python
def test_the_listed_blocks_are_those_that_the_program_holds(python, tmp_path):
    list_held = f"list_held('{tmp_path}/held')"
    with shaped_python("mix(1, 0)", list_held, python=python) as target:
        interpreters_own = len(used_blocks(target))
        target.ask(f"mix(15000, {SEED})")
        target.ask(list_held)
        listed = used_blocks(target)
    held = set(struct.iter_unpack("QQ", (tmp_path / "held").read_bytes())) - {(0, 0)}
    assert {size for _, size in held} == set(range(16, 513, 16))
    assert len(held) > 10000 and not held - listed
    # The interpreter's objects move, and it keeps a few more or fewer for reuse.
    assert len(listed - held) == pytest.approx(interpreters_own, abs=30)


@pytest.mark.parametrize("python", WITH_INTERPRETERS)
def test_every_interpreter_is_walked(python, tmp_path):
    with shaped_python(python=python) as target:
        before = pools_of(target)
        for _ in range(2):
            assert target.ask("in_new_interpreter('k = [bytes(200) for _ in range(10**5)]')") \
                == "None"
        after = pools_of(target)
        blocks = int(target.ask("sys.getallocatedblocks()"))
        with attach(tmp_path, target) as tracker:
            report = tracker.stop()
    assert after["used_bytes"] - before["used_bytes"] > 2 * 240 * 10**5
    # That also counts the larger blocks, which are malloc's.
    assert blocks * 0.97 < after["used_count"] <= blocks
    assert resident(report, "Unknown") <= report["total"]["resident_bytes"] / 20


def test_empty_pools_are_what_the_remedy_returns():
    shape = "fill(100, 200)", "thin(1, 2500)"
    with shaped_python(*shape) as target:
        report = walk("-p", target.pid)
        target.ask("trim()")
        kept = anonymous(target)
    with shaped_python(*shape, "trim()", env={"PYTHONMALLOC": "malloc"}) as target:
        returned = kept - anonymous(target)
        without_pools = walk("-p", target.pid)
    heap = whole_heap(report)
    assert heap["reclaimable_bytes"] == 0 and returned > 80 * MIB
    assert heap["stranded_bytes"] == pytest.approx(returned, abs=heap["resident_bytes"] / 20)
    assert "PYTHONMALLOC=malloc" in verdicts(report)["retention"]
    assert [each["kind"] for each in without_pools["heaps"]] == ["glibc"]
    assert not without_pools["warnings"]


@each_python
def test_ordinary_work_gets_no_verdict(python):
    with shaped_python("[__import__(m) for m in 'asyncio argparse http.server pydoc'.split()] * 0",
                       "len(__import__('ast').parse(open(__import__('_pydecimal').__file__)"
                       ".read()).body)", python=python) as target:
        assert not verdicts(walk("-p", target.pid))


def test_scattered_survivors_are_fragmentation():
    with shaped_python("fill(60, 200)", "thin(1, 10)") as target:
        found = verdicts(walk("-p", target.pid))
    assert list(found) == ["fragmentation"] and "208 B" in found["fragmentation"]


def test_pythons_row_is_told_apart(tmp_path):
    with shaped_python("fill(60, 200)", "thin(1, 3)", USED) as target:
        with attach(tmp_path, target) as tracker:
            report = tracker.stop()
        used = int(target.ask(USED))
    (part,) = report["own_heaps"]
    assert (part["kind"], part["category"]) == ("pymalloc", report["target"]["program"])
    assert part["object_bytes"] == pytest.approx(used, rel=0.01)
    assert part["free_bytes"] > 38 * MIB > 50 * part["overhead_bytes"] > 0
    assert part["object_bytes"] + part["free_bytes"] + part["overhead_bytes"] == pytest.approx(
        category(report, part["category"])["mmap"]["resident_bytes"], rel=0.01)
    shown = re.search(r"\(pymalloc: objects=(\d+)KB, free=", nmtbpf("report", tracker.path).stdout)
    assert int(shown[1]) == pytest.approx(part["object_bytes"] / 1024, abs=1)


def test_beside_another_malloc_and_attached_to_late(tmp_path):
    with shaped_python("fill(40, 100)", "fill(40, 5000)",
                       env={"LD_PRELOAD": "libtcmalloc_minimal.so.4"}) as target:
        with attach(tmp_path, target) as tracker:
            report = tracker.stop()
    for kind in "pymalloc", "tcmalloc":
        assert 40 * MIB < only_heap(report, kind)["used_bytes"] < 55 * MIB
    assert resident(report, "Unknown") <= report["total"]["resident_bytes"] / 20


@pytest.mark.parametrize("linking", ["shared", "linked in and stripped"])
def test_embedded(linking):
    config = sysconfig.get_config_var
    flags = [f"-lpython{config('LDVERSION')}"] if linking == "shared" else [
        "-s", "-no-pie", f"{config('LIBPL')}/{config('LIBRARY')}", "-lm", "-lz", "-lexpat"]
    program = build("embeds_python.c", f"-I{config('INCLUDEPY')}", *flags)
    # Without its symbols it can load no extension module.
    with started(program, "-c", "import sys\nprint(0, flush=True)\nfor line in sys.stdin:\n"
                 "    exec(line); print(0, flush=True)") as target:
        before = pools_of(target)
        target.ask("kept = [bytes(100) for _ in range(100_000)]")
        grown = pools_of(target)["used_bytes"] - before["used_bytes"]
    assert grown == pytest.approx(144 * 100_000, rel=0.01)


def test_in_a_container(tmp_path):
    shutil.copy(DEBIANS_PYTHON, tmp_path / "python")
    (tmp_path / "only-here").mkdir()
    script = ('mount -t tmpfs none "$0/only-here" && mv "$0/python" "$0/only-here" && '
              'exec "$0/only-here/python" "$1"')
    with started("unshare", "--pid", "--mount", "--fork", "--kill-child", "sh", "-c", script,
                 tmp_path, TARGETS / "python_heap.py") as target:
        target.pid = child_of(target.pid)
        target.ask("fill(20, 100)")
        assert pools_of(target)["used_bytes"] == pytest.approx(int(target.ask(USED)), rel=0.01)


@each_python
def test_walks_of_a_busy_heap(python):
    with shaped_python("fill(1, 100)", "churn()", python=python) as target:
        walks = [each for done in range(0, BUSY_WALKS, 100)
                 for each in repeat_walks(target, min(100, BUSY_WALKS - done), "pymalloc")]
        assert target.popen.poll() is None
    assert len(walks) == BUSY_WALKS
    assert len({each.used for each in walks}) > 1
    assert all(0 < each.used <= each.size for each in walks)
    assert sum(each.unwalked > each.size / 20 for each in walks) <= BUSY_WALKS / 10
