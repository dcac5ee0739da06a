"""No malloc limit passes while calls may be unseen; and programs that hide nothing still pass."""

import json
import re

import pytest

from harness import MIB, Process, attach, build, nmtbpf, resident
from made_reports import save
from report_schema import validate

LIMIT = "[total]\nmalloc_peak = 1 GB\n"
LEAK = 20 * MIB
HIDE = ["-s", "-Wl,--exclude-libs,ALL", "-lstdc++", "-lm"]


@pytest.fixture
def gate(tmp_path):
    """Launches a command under a config. Returns what nmtbpf said, and the report."""
    def run(status, *command, config=LIMIT, options=()):
        path = tmp_path / "gated.json"
        done = nmtbpf("-q", "--config", save(tmp_path, "limits.ini", config), "--json", path,
                      *options, "--", *command)
        assert done.returncode == status, done.stderr
        return done.stderr, json.loads(path.read_text())
    return run


def evidence(report):
    return {heap["evidence"] for heap in report["outside_malloc"]["unseen_heaps"]}


@pytest.mark.parametrize("style, sign", [
    ("break", "break"), ("chunks", "chunks"), ("brief_chunks", "chunks"), ("reserve", "pointers"),
    ("system_call", "pointers"), ("list", "pointers"), ("header", "pointers")])
def test_a_malloc_without_a_name_is_found_by_what_it_does(gate, style, sign):
    said, report = gate(4, build("hidden_malloc.c", "-s"), style, 1000, LEAK)
    [heap] = report["outside_malloc"]["unseen_heaps"]
    assert heap["evidence"] == sign
    assert heap["bytes"] == pytest.approx(LEAK, abs=3 * MIB)
    assert report["check"]["outside_malloc_bytes"] == pytest.approx(LEAK, abs=3 * MIB)
    assert heap["text"] in said and f"own_pools = {heap['name']}" in said
    assert not report["target"]["allocator_traced"]


@pytest.mark.parametrize("library", ["libtcmalloc_minimal.a", "libjemalloc_pic.a"])
def test_a_real_allocator_with_neither_symbols_nor_its_texts(tmp_path, gate, library):
    code = build("hidden_malloc.c", "-DWITH_MALLOC", f"-l:{library}", *HIDE).read_bytes()
    program = tmp_path / "mute"
    program.write_bytes(code.replace(b"jemalloc", b"xxmalloc").replace(b"tcmalloc", b"xxmalloc"))
    program.chmod(0o755)
    _, report = gate(4, program, "malloc", 1000, LEAK, config="[total]\nmalloc_live = 1 MB\n")
    assert evidence(report) - {"walk"}, "it is found without a walker's help"
    # With the allocator's own structures, which are 4 MB in tcmalloc. 2 MB of those are variables
    # of the program's, and count only in a scan that comes before the first walk.
    anonymous = report["total"]["resident_bytes"] - resident(report, "Program Images")
    assert LEAK < report["check"]["outside_malloc_bytes"] == pytest.approx(anonymous, abs=3 * MIB)


def test_the_cures_work(tmp_path, gate):
    _, report = gate(4, build("hidden_malloc.c", "-s"), "reserve", 1000, LEAK)
    validate(report)
    for config, status in (("own_pools = hidden_*\nmalloc_peak = 1 MB", 0),
                           ("own_pools = libother\nmalloc_peak = 1 MB", 4),
                           ("resident_peak = 40 MB", 0), ("resident_peak = 10 MB", 3)):
        done = nmtbpf("check", tmp_path / "gated.json", "--config",
                      save(tmp_path, "later.ini", f"[total]\n{config}\n"))
        assert done.returncode == status and "Outside malloc, hidden_malloc (pid" in done.stdout


def test_a_pool_that_was_mapped_before_the_attach(tmp_path):
    with Process(build("hidden_malloc.c", "-s"), "reserve", 1000, LEAK, "wait") as target:
        target.read_line()
        with attach(tmp_path, target, "--config", save(tmp_path, "limits.ini", LIMIT)) as tracker:
            tracker.snapshot()
            target.ask("")
            tracker.popen.terminate()
            report = tracker.final(4)
    assert evidence(report) == {"pointers"}
    assert report["outside_malloc"]["grown_bytes"] == pytest.approx(LEAK, abs=3 * MIB)


@pytest.mark.parametrize("style, flag, grown", [
    ("buffer", "-s", 1), ("buffers", "-s", 3), ("sparse_buffer", "-s", 1),
    ("brief_buffer", "-s", 1), ("header", "-DWITH_MALLOC", 1), ("malloc", "-DWITH_MALLOC", 0)])
def test_buffers_pass_and_are_measured(gate, style, flag, grown):
    _, report = gate(0, build("hidden_malloc.c", flag), style, 100_000, LEAK)
    assert report["check"]["outside_malloc_bytes"] == pytest.approx(grown * LEAK, abs=3 * MIB)
    assert report["target"]["allocator_traced"] and not report["warnings"]


def test_pythons_small_objects_are_in_the_verdict(gate):
    script = "a = None\nfor i in range(1_000_000): a = (a, i + 1000)"
    said, report = gate(0, "/usr/bin/python3", "-S", "-c", script,
                        config="[total]\nmalloc_peak = 20 MiB\n")
    grown = report["check"]["limits"][0]["outside_malloc_bytes"]
    assert grown == pytest.approx(1_000_000 * (64 + 32), rel=0.1)
    assert re.search(r"Outside malloc, python.* grew by \d\d\.\d MB\nLimits: PASS", said)


@pytest.mark.parametrize("command", [["sort", "/usr/include/elf.h"], ["git", "--version"],
                                     ["gcc", "-O2", "-fsyntax-only", "/usr/include/pthread.h"]],
                         ids=lambda command: command[0])
def test_ordinary_programs_pass(gate, command):
    assert gate(0, *command, options=["--follow"])[0] == ""


def test_a_child_in_the_same_memory_is_a_loss(gate):
    said, report = gate(4, build("shared_heap.c"), config="[total]\nmalloc_peak = 1 MiB\n",
                        options=["--follow"])
    assert report["losses"] == {"shared_with_child": 1} and "shared_with_child" in said


def test_the_blocks_of_a_vfork_child_are_found_in_the_heap(gate):
    _, report = gate(4, build("shared_heap.c"), "vfork", config="[total]\nmalloc_peak = 1 MiB\n")
    [heap] = report["outside_malloc"]["unseen_heaps"]
    assert (heap["name"], heap["evidence"]) == ("glibc", "walk")
    assert heap["bytes"] == pytest.approx(10_000_000, rel=0.1)
