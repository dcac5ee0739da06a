"""Looking at a target's memory changes none of it, and costs by what is resident."""

import json
import mmap
import platform
from pathlib import Path

import pytest
from harness import GIB, MIB, NMTBPF, attach, build, functions, nmtbpf
from heaps import only_heap, walk
from puppets import proc_bytes, started

BLOCKS = 30000
LOOKS = {"auto": ["-d", "0.3"], "maps": ["--mode", "maps", "-d", "0.3"], "heap": ["heap"]}


@pytest.fixture(name="target")
def delicate_target():
    with started(build("delicate.c")) as target:
        yield target


def look(command, pid):
    done = nmtbpf(*LOOKS[command], "-q", "--json", "-", "-p", pid)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("command", LOOKS)
@pytest.mark.parametrize("whom", ["parent", "child"])
def test_pages_shared_since_a_fork_stay_shared(target, command, whom):
    def figures():
        return [proc_bytes(pid, "smaps_rollup", name)
                for pid in pids.values() for name in ("Private_Dirty", "Anonymous")]

    pids = {"parent": target.pid, "child": int(target.ask(f"share {BLOCKS}"))}
    before = figures()
    heap = only_heap(look(command, pids[whom]), "glibc")
    assert heap["used_count"] >= BLOCKS
    # A probe makes its page of code private.
    assert figures() == pytest.approx(before, abs=MIB / 4)


@pytest.mark.parametrize("command", ["maps", "heap"])
@pytest.mark.parametrize("mode", [1, 3], ids=["missing", "write-protected"])
def test_a_userfaultfd_gets_no_event(target, command, mode):
    target.ask(f"watch {mode}")
    assert only_heap(look(command, target.pid), "glibc")["used_count"]
    assert target.ask("waiting") == "0"


def test_a_walk_adds_neither_pages_nor_page_tables(target):
    def figures():
        return [proc_bytes(target.pid, "smaps_rollup", "Rss"),
                proc_bytes(target.pid, "status", "VmPTE")]

    target.ask("share 100")
    target.ask(f"first_reservation {GIB} 0 1 0")
    before = figures()
    walk("-p", target.pid)
    assert figures() == before


def bytes_read(pid):
    return int(Path(f"/proc/{pid}/io").read_text().split()[1])


@pytest.mark.parametrize("can_scan", [True, False], ids=["this kernel", "without PAGEMAP_SCAN"])
def test_cost_follows_resident_memory_and_not_reserved(tmp_path, target, can_scan):
    program = NMTBPF if can_scan else tmp_path / "nmtbpf"
    if not can_scan:
        program.write_text(f'#!/bin/sh\nexec {build("delicate.c")} {NMTBPF} "$@"\n')
        program.chmod(0o755)
    can_scan &= tuple(map(int, platform.release().split(".")[:2])) >= (6, 7)
    size = 8192 * GIB
    with attach(tmp_path, target, "--detail", "--interval", "1h", program=program) as tracker:
        starts = [int(target.ask(f"{name}_reservation {size} {pages}")) & -mmap.PAGESIZE
                  for name, pages in (("first", "1 2 4"), ("second", "8 16 32"))]
        assert abs(starts[0] - starts[1]) == size
        before = bytes_read(tracker.pid)
        report = tracker.snapshot()
        # pagemap has 32 GB to say about the two.
        assert bytes_read(tracker.pid) - before < GIB
    pages = {name: site["resident_bytes"] // mmap.PAGESIZE for site in report["sites"]
             for name in functions(site) if name in ("first_reservation", "second_reservation")}
    # A page that was not found is not guessed to be either's.
    assert pages == ({"first_reservation": 7, "second_reservation": 56} if can_scan else
                     {"first_reservation": 5, "second_reservation": 40})
