"""`nmtbpf heap` on glibc, against mallinfo2, the program's own pointers and malloc_trim."""

import os
import struct
import subprocess

import pytest
from harness import BUILD, MIB, Process, build, nmtbpf
from heaps import PAGE, drive, occupancy, only_heap, percent, repeat_walks, shapes, walk

RUNTIMES = BUILD / "runtimes"


def newest_glibc(source="heap_shapes.c"):
    libraries = RUNTIMES / "glibc-newest/usr/lib/x86_64-linux-gnu"
    return [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries, build(source)]


def oldest_glibc():
    root = RUNTIMES / "glibc-oldest/x86_64-conda-linux-gnu/sysroot"
    program = build("heap_shapes.c", f"--sysroot={root}", f"-B{root}/usr/lib64",
                    f"-L{root}/usr/lib64", f"-L{root}/lib64")
    return [root / "lib64/ld-linux-x86-64.so.2", "--library-path", root / "lib64", program]


@pytest.fixture(name="command", params=[
    pytest.param(lambda: [build("heap_shapes.c")], id="system"),
    pytest.param(lambda: [build("heap_shapes.c", "-static", "-s")], id="static"),
    pytest.param(newest_glibc, id="newest", marks=pytest.mark.runtimes),
    pytest.param(oldest_glibc, id="oldest", marks=pytest.mark.runtimes),
])
def each_glibc(request):
    return request.param()


def glibc_heap(target):
    return only_heap(walk("-p", target.pid), "glibc")


def assert_equals_mallinfo(heap, info):
    cached = heap["thread_cache_bytes"]
    assert heap["free_bytes"] - cached == info["free"]
    # 2.43 counts 16 bytes too many after an mremap.
    mmapped = info["mmapped"] & -PAGE
    assert heap["used_bytes"] + heap["overhead_bytes"] + cached == info["used"] + mmapped
    assert (heap["unwalked_bytes"], heap["drift_bytes"], heap["note"]) == (0, 0, None)
    assert not heap["partial"] and not heap["changing"]


def test_totals_and_pages_equal_the_programs_own(command, tmp_path):
    with shapes(3, command) as target:
        target.do("mix", 60000)
        info = target.do("map")
        expected = target.own_occupancy(tmp_path)
        heap = glibc_heap(target)
    assert_equals_mallinfo(heap, info)
    assert heap["thread_cache_bytes"] > 0
    labels = [region["label"] for region in heap["regions"]]
    assert labels.count("arena 1") > 1 and {"main arena", "arena 2", "mmapped chunks"} < set(labels)
    for region in heap["regions"]:
        pages = occupancy(region)
        for page, found in pages.items():
            wanted = percent(expected.pop(page, 0))
            # Only glibc knows of a heap's header and its closing fenceposts.
            if found != wanted and page in (min(pages), max(pages)):
                assert 0 < found - wanted <= 2, (region["label"], region["start"], hex(page))
            else:
                assert found == wanted, hex(page)
    assert not expected


@pytest.mark.parametrize("pages", [1, 7, 64])
def test_data_that_looks_like_mmapped_chunks_hides_no_true_one(command, pages):
    with shapes(1, command) as target:
        target.do("map")
        count = glibc_heap(target)["used_count"]
        info = target.do("lookalikes", pages)
        heap = glibc_heap(target)
    assert_equals_mallinfo(heap, info)
    assert heap["used_count"] == count


def test_the_listed_blocks_are_those_that_the_program_holds(command, tmp_path):
    def listed():
        lines = map(str.split, drive("list", target.pid).splitlines())
        return [(int(start), int(start) + int(size), state) for _, start, size, state in lines]

    with shapes(3, command) as target:
        target.do("info")
        earlier = listed()
        target.do("mix", 20000)
        target.do("map")
        info = target.do("blocks", tmp_path / "blocks")
        blocks = listed()
        cached = glibc_heap(target)["thread_cache_bytes"]
    held = struct.iter_unpack("QQ", (tmp_path / "blocks").read_bytes())
    assert {block for block in blocks if block[2] == "used"} == {
        *((*block, "used") for block in held), *(block for block in earlier if block[2] == "used")}
    assert all(one[1] <= other[0] for one, other in zip(blocks, blocks[1:]))
    free = sum(end - start + 8 for start, end, state in blocks if state == "free")
    assert free == info["free"] + cached > info["free"]


@pytest.mark.parametrize("program, hole", [
    (lambda: [build("roomy_tcache.c")], 0x2a0),
    pytest.param(lambda: newest_glibc("roomy_tcache.c"), 0x310, marks=pytest.mark.runtimes)],
    ids=["system", "newest"])
def test_a_threads_cache_in_a_chunk_that_is_larger_than_it(program, hole):
    with Process(*program(), hole) as target:
        cached = int(target.read_line())
        assert cached <= glibc_heap(target)["thread_cache_bytes"] < cached + 8192


def test_without_tcache_the_totals_need_no_allowance(command):
    with shapes(2, command, env={"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}) as target:
        info = target.do("mix", 5000)
        heap = glibc_heap(target)
    assert heap["thread_cache_bytes"] == 0
    assert heap["free_count"] == info["free_chunks"]
    assert_equals_mallinfo(heap, info)


@pytest.mark.parametrize("every, kind, words", [
    (1, "fragmentation", "is pinned by 500"),
    (50, "retention", "malloc_trim would return"),
])
def test_reclaimable_is_what_malloc_trim_returns(command, every, kind, words):
    with shapes(1, command) as target:
        target.do("survive", 50000, 4000, every)
        report = walk("-p", target.pid)
        before = target.memory()
        target.do("trim")
        returned = before - target.memory()
        after = glibc_heap(target)
    heap = only_heap(report, "glibc")
    assert heap["free_bytes"] > 180 * MIB
    assert abs(heap["reclaimable_bytes"] - returned) < heap["free_bytes"] / 200
    assert (returned > 180 * MIB) == (kind == "retention")
    assert [finding["kind"] for finding in report["findings"]] == [kind]
    assert words in report["findings"][0]["text"]
    assert after["reclaimable_bytes"] < MIB


@pytest.mark.parametrize("threads, size, every", [(1, 100, 2000), (2, 4000, 50), (2, 100, 10**9)],
                         ids=["fastbins", "thread arena", "top of a thread arena"])
def test_reclaimable_in_other_shapes(command, threads, size, every):
    with shapes(threads, command) as target:
        target.do("survive", 40 * MIB // size, size, every)
        heap = glibc_heap(target)
        before = target.memory()
        target.do("trim")
        assert abs(heap["reclaimable_bytes"] - (before - target.memory())) < MIB


@pytest.mark.parametrize("cure", [{"MALLOC_TRIM_THRESHOLD_": "131072"}, {"MALLOC_ARENA_MAX": "1"}])
def test_the_cures_for_the_top_of_a_thread_arena_work(cure):
    def top_of_arena(env):
        with shapes(2, env=env) as target:
            # Freeing a large mmapped chunk raises glibc's thresholds.
            for command in ("survive 1 30000000 2", "survive 10000 4000 1000000", "trim"):
                target.do(command)
            return walk("-p", target.pid)["findings"], target.memory()

    (finding,), memory = top_of_arena({})
    assert next(iter(cure)) in finding["text"]
    findings, cured_memory = top_of_arena(cure)
    assert not findings and abs(memory - cured_memory - finding["bytes"]) < MIB


def test_a_main_arena_that_outgrew_brk_is_partial():
    with shapes() as target:
        target.do("block_brk")
        info = target.do("survive", 2000, 4000, 1)
        report = walk("-p", target.pid)
    heap = only_heap(report, "glibc")
    parts = "used_bytes", "free_bytes", "overhead_bytes", "unwalked_bytes"
    assert heap["partial"] and report["warnings"]
    assert sum(heap[part] for part in parts) == info["used"] + info["free"]


def test_sizes_and_largest_free_block():
    with shapes() as target:
        target.do("survive", 1000, 20000, 100)
        heap = glibc_heap(target)
    assert heap["largest_free_bytes"] == 100 * 20016
    assert heap["sizes"][6]["used_count"] == 10
    assert heap["sizes"][20]["free_count"] == 10
    assert sum(size["free_bytes"] for size in heap["sizes"]) == heap["free_bytes"]


def test_no_page_is_faulted_in():
    def present_pages(pid):
        with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/pagemap", "rb", 0) as pagemap:
            ranges = [[int(end, 16) // PAGE for end in line.split()[0].split("-")] for line in maps]
            return [os.pread(pagemap.fileno(), (end - start) * 8, start * 8)[7::8].translate(
                bytes(byte >> 7 for byte in range(256))) for start, end in ranges]

    with shapes(2) as target:
        for command in ("fill 2000 30000 5", "mix 5000", "map", "trim"):
            target.do(command)
        before = present_pages(target.pid)
        heap = glibc_heap(target)
        assert present_pages(target.pid) == before
    assert heap["resident_bytes"] < heap["used_bytes"] / 4


def test_a_thousand_walks_of_a_busy_heap():
    with shapes(2) as target:
        target.do("churn", 3000)
        walks = repeat_walks(target, 1000, "glibc")
        assert target.popen.poll() is None
    assert len(walks) == 1000
    assert any(each.changing for each in walks)
    assert sum(each.unwalked > each.size / 20 for each in walks) < 50


@pytest.mark.parametrize("size_field", [0, 0x4141414141414141, 1 << 30 | 1])
def test_an_overwritten_header_is_reported_and_stepped_over(size_field):
    with shapes() as target:
        info = target.do("survive", 1000, 4000, 1)
        target.ask(f"damage {size_field}")
        report = walk("-p", target.pid)
    heap = only_heap(report, "glibc")
    assert heap["partial"] and 0 < heap["unwalked_bytes"] < 8 * PAGE
    assert abs(heap["free_bytes"] - info["free"]) < 8 * PAGE
    assert "damaged" in report["warnings"][0]


def test_memory_that_the_program_took_with_sbrk_is_not_called_used():
    with shapes() as target:
        target.do("sbrk", 4 * MIB)
        info = target.do("survive", 1000, 4000, 1)
        heap = glibc_heap(target)
    assert 4 * MIB <= heap["unwalked_bytes"] < 4 * MIB + 8 * PAGE
    assert abs(heap["free_bytes"] - info["free"]) < 8 * PAGE


def test_the_text_has_figures_map_and_verdict(tmp_path):
    with shapes() as target:
        target.do("survive", 5000, 4000, 50)
        done = nmtbpf("heap", "-p", target.pid, "--png", tmp_path / "heap.png",
                      "--html", tmp_path / "heap.html")
    assert (done.returncode, done.stderr) == (0, "")
    for words in ("used=", "largest free block", "Block sizes", "not resident",
                  "malloc_trim would return 18."):
        assert words in done.stdout
    assert (tmp_path / "heap.png").read_bytes().startswith(b"\x89PNG")
    assert "occupancy" in (tmp_path / "heap.html").read_text()


def test_another_allocator_is_refused_with_the_cure():
    with Process(build("allocs.c", compiler="musl-gcc")) as target:
        target.read_line()
        done = nmtbpf("heap", "-p", target.pid)
    assert done.returncode == 1
    assert "no heap" in done.stderr and f"nmtbpf -p {target.pid}" in done.stderr


def test_a_process_that_has_gone():
    with subprocess.Popen(["true"]) as gone:
        gone.wait()
    done = nmtbpf("heap", "-p", gone.pid)
    assert done.returncode == 1 and "no such process" in done.stderr
