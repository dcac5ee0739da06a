"""`nmtbpf heap` on Boost.Interprocess segments, against get_free_memory() and their pointers."""

import json
import os
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import GIB, MIB, NMTBPF, TARGETS, TIMEOUT, attach, nmtbpf, wait_for
from heaps import PAGE, drive, occupancy, only_heap, percent, repeat_walks, segment, walk
from puppets import started

SIZE = 32 * MIB
KINDS = ["file", "shm", "heap", "buffer", "chainbase", "chainbase-private", "chainbase-anonymous"]


def boost_heap(*args):
    return only_heap(walk(*args), "boost-rbtree")


def assert_exact(heap, info):
    assert heap["free_bytes"] == info["free"]
    assert (heap["unwalked_bytes"], heap["drift_bytes"], heap["partial"]) == (0, 0, False)


@pytest.fixture(name="saved")
def saved_segment(tmp_path):
    with segment("file", tmp_path / "segment", SIZE) as target:
        info = target.do("mix", 10000)
    return tmp_path / "segment", info


@pytest.mark.parametrize("kind", KINDS)
def test_totals_and_pages_equal_the_programs_own(kind, tmp_path):
    path = f"nmtbpf-test-{os.getpid()}" if kind == "shm" else tmp_path / "segment"
    with segment(kind, path, SIZE) as target:
        info = target.do("mix", 10000)
        expected = target.own_occupancy(tmp_path)
        before = target.memory()
        heap = boost_heap("-p", target.pid)
        assert target.memory() == before
    assert_exact(heap, info)
    assert heap["note"] is None
    assert heap["used_bytes"] == sum(expected.values())
    assert 0 < heap["reclaimable_bytes"] < heap["resident_bytes"] <= SIZE + PAGE
    (region,) = heap["regions"]
    *pages, last = occupancy(region).items()
    # The manager and the end block are used too.
    expected[pages[0][0]] += min(heap["overhead_bytes"], PAGE)
    assert [found for _, found in pages] == [percent(expected[page]) for page, _ in pages]
    assert last[1] > 0


def test_the_listed_blocks_are_those_that_the_program_holds(tmp_path):
    with segment("file", tmp_path / "segment", SIZE) as target:
        target.do("mix", 10000)
        target.do("chunks", tmp_path / "extents")
        lines = [line.split() for line in drive("list", target.pid).splitlines()]
    extents = struct.iter_unpack("QQ", (tmp_path / "extents").read_bytes())
    assert [(int(start), int(size)) for kind, start, size, state in lines
            if (kind, state) == ("boost-rbtree", "used")] == sorted(
                (start + 16, end - start - 8) for start, end in extents)


def test_a_segment_that_another_process_has_grown(tmp_path):
    path = tmp_path / "segment"
    with segment("file", path, SIZE) as target:
        target.do("mix", 10000)
        target.do("grow", 3 * SIZE + 1000)
        info = target.do("info")
        for heap in boost_heap("-p", target.pid), boost_heap(path):
            assert_exact(heap, info)
            assert heap["free_bytes"] > 3 * SIZE


def test_a_file_needs_no_privileges(saved):
    path, info = saved
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        program, copy = shutil.copy(NMTBPF, folder), shutil.copy(path, folder)
        done = subprocess.run([program, "heap", copy, "--scale", "B"], user=65534, text=True,
                              capture_output=True, timeout=TIMEOUT)
    assert done.returncode == 0, done.stderr
    assert f"free={info['free']}" in done.stdout


def test_a_sparse_segment_stays_sparse():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        path = Path(folder) / "segment"
        with segment("file", path, 8 * GIB) as target:
            info = target.do("mix", 1000)
            blocks = path.stat().st_blocks
            heaps = boost_heap("-p", target.pid), boost_heap(path)
        assert path.stat().st_blocks == blocks
    for heap in heaps:
        assert_exact(heap, info)
        assert 0 < heap["resident_bytes"] <= blocks * 512


def test_a_dirty_chainbase_file_gets_a_warning(tmp_path):
    with segment("chainbase", tmp_path / "shared_memory.bin", SIZE) as target:
        info = target.do("mix", 1000)
    report = walk(tmp_path / "shared_memory.bin")
    assert_exact(only_heap(report, "boost-rbtree"), info)
    assert "dirty" in report["warnings"][0]


def test_a_thousand_walks_of_a_busy_segment(tmp_path):
    with segment("file", tmp_path / "segment", SIZE) as target:
        target.do("churn", 5000)
        walks = repeat_walks(target, 1000, "boost-rbtree")
        assert target.popen.poll() is None
    assert len(walks) == 1000
    assert any(each.changing and each.drift for each in walks)
    assert sum(each.unwalked > each.size / 20 for each in walks) < 50


def test_a_damaged_file_fails_but_shows_what_is_whole(saved):
    path, info = saved
    with open(path, "r+b") as file:
        file.seek(PAGE)
        file.write(b"\xff" * 65536)
    report = walk(path, status=1)
    heap = only_heap(report, "boost-rbtree")
    assert heap["partial"] and "damaged" in report["warnings"][0]
    assert 0 <= info["free"] - heap["free_bytes"] <= heap["unwalked_bytes"] < MIB


def claim_huge_size(path):
    size, first_block = 2 << 40, 224
    grains = (size - 16 - first_block) // 16
    with open(path, "r+b") as file:
        for offset, value in (104, size - 16), (first_block, grains), (size - 8, grains | 1 << 63):
            os.pwrite(file.fileno(), struct.pack("Q", value), offset)


@pytest.mark.parametrize("spoil, words", [
    (lambda path: os.truncate(path, SIZE // 2), "cut short"),
    (lambda path: os.truncate(path, 0), "not a Boost"),
    (lambda path: path.write_bytes(bytes(range(256)) * 4096), "not a Boost"),
    (lambda path: path.write_bytes(b"CHAINB01" + bytes(MIB)), "unknown layout"),
    (claim_huge_size, "at most 1.0 TB"),
    (lambda path: path.unlink(), "No such file"),
    (lambda path: path.unlink() or os.mkfifo(path), "not a regular file"),
])
def test_what_is_no_segment_is_refused_and_nothing_is_overwritten(saved, tmp_path, spoil, words):
    path, _ = saved
    spoil(path)
    output = tmp_path / "heap.json"
    output.write_text("earlier")
    done = nmtbpf("heap", path, "--json", output)
    assert done.returncode == 1 and words in done.stderr
    assert output.read_text() == "earlier"


def test_an_output_may_not_replace_the_segment(saved):
    path, _ = saved
    done = nmtbpf("heap", path, "--json", path)
    assert done.returncode == 2 and "would replace the input" in done.stderr
    assert path.stat().st_size == SIZE


def has_segment(report):
    return any(heap["kind"] == "boost-rbtree" for heap in report["heaps"])


def test_a_tracked_run_comes_to_find_a_segment_deep_in_other_memory(saved, tmp_path):
    with started("/usr/bin/python3", TARGETS / "late" / "service.py") as target:
        target.ask(f"map_plainly({96 * MIB}); kept[-1].seek({60 * MIB}); "
                   f"kept[-1].write(open({str(saved[0])!r}, 'rb').read())")
        with attach(tmp_path, target, "-i", "20ms", "--save-every", "100ms") as tracker:
            wait_for(lambda: tracker.path.exists()
                     and has_segment(json.loads(tracker.path.read_text())), "the segment")
            assert has_segment(tracker.snapshot())
