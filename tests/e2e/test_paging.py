"""Swap and hugetlb. These tests change settings of the whole machine, so they run in a guest."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import KIB, MIB, attach, build, category
from heaps import only_heap, walk
from planted import look, look_late, near, plant
from puppets import proc_bytes, started

pytestmark = pytest.mark.guest


@pytest.fixture(name="target")
def planted_target():
    with started(build("planted.c")) as target:
        yield target


@contextmanager
def swap_space(folder):
    path = folder / "swap"
    path.touch(0o600)
    path.write_bytes(bytes(48 * MIB))
    subprocess.run(["mkswap", "-q", path], check=True)
    subprocess.run(["swapon", path], check=True)
    try:
        yield
    finally:
        subprocess.run(["swapoff", path], check=True)


def test_swap_is_shown_by_row_and_left_where_it_is(tmp_path, target):
    earlier = plant(target, "map_private", 8 * MIB)
    with swap_space(tmp_path), attach(tmp_path, target) as tracker:
        block = plant(target, "address_of", plant(target, "allocate", 1, 16 * MIB))
        plant(target, "page_out", earlier, 4 * MIB)
        plant(target, "page_out", block + MIB, 10 * MIB)
        swapped = proc_bytes(target.pid, "smaps_rollup", "Swap")
        report = look(tracker, target.pid)
        assert report["total"]["swap_bytes"] == swapped == near(14 * MIB, 2 * MIB)
        assert proc_bytes(target.pid, "smaps_rollup", "Swap") == swapped
    for name, size, out in ("Unknown", 8, 4), ("planted", 16, 10):
        row = category(report, name)
        assert row["swap_bytes"] == near(out * MIB, 2 * MIB)
        assert row["swap_bytes"] + row["resident_bytes"] == near(size * MIB)


def test_a_walk_leaves_a_heap_in_swap_and_says_so(tmp_path, target):
    first = plant(target, "address_of", plant(target, "allocate", 1, 64 * KIB))
    plant(target, "allocate", 100, 64 * KIB)
    with swap_space(tmp_path):
        plant(target, "page_out", first + MIB, 4 * MIB)
        swapped = proc_bytes(target.pid, "smaps_rollup", "Swap")
        heap = only_heap(walk("-p", target.pid), "glibc")
        assert proc_bytes(target.pid, "smaps_rollup", "Swap") == swapped > MIB
    assert heap["partial"] and "swap" in heap["note"]


def test_hugetlb_stands_beside_rss(tmp_path, target):
    pool = Path("/proc/sys/vm/nr_hugepages")
    before = pool.read_text()
    pool.write_text(str(int(before) + 4))
    try:
        plant(target, "map_hugetlb", 8 * MIB)
        report = look_late(tmp_path, target)
    finally:
        pool.write_text(before)
    assert report["hugetlb_bytes"] == 8 * MIB > report["total"]["resident_bytes"]
