"""box64's blocks get their guest's names. BOX64 may name another build than the one on PATH."""

import bisect
import os
import re
import subprocess
from contextlib import contextmanager

import pytest

from harness import BUILD, Tracker, attach, build, category, functions, wait_for
from jit_support import (default_map, kinds, names_in, parse_map, perf_record, perf_report,
                         read_map, running, watch)

pytestmark = pytest.mark.arm64

BOX64 = os.environ.get("BOX64", "box64")
NEWEST_BOX64 = BUILD / "runtimes/box64-newest/usr/bin/box64"
SETTINGS = {"BOX64_NOBANNER": "1", "BOX64_LOG": "0", "BOX64_DYNACACHE": "0"}
HOT = {"multiply_matrices", "attract_bodies", "sieve_primes", "follow_collatz"}
CHECKSUM = "346673"


def benchmark(*flags):
    return build("jit/numeric.c", *flags, compiler="x86_64-linux-gnu-gcc")


@contextmanager
def translated(program, **settings):
    with running(BOX64, program, env=SETTINGS | settings) as target:
        assert target.read_line() == "0"
        yield target


def function_of(name):
    return name.partition("+0x")[0]


def functions_in(path):
    return set(map(function_of, names_in(path)))


def own_entries(pid):
    """box64's map has a line for each instruction: a true start, a wrong size, and
    function:opcode, or in later versions file/function + offset:opcode."""
    return {start: re.split(r" \+ |:", entry.name)[0].rpartition("/")[2]
            for start, entry in parse_map(default_map(pid))}


def symbols_of(program):
    """Each function's address and size."""
    text = subprocess.run(["readelf", "-sW", program], capture_output=True, text=True).stdout
    found = re.findall(r"^ *\d+: (\w+) +(\d+) FUNC +\w+ +\w+ +\d+ (\S+)", text, re.M)
    return {name: (int(address, 16), int(size)) for address, size, name in found if int(size)}


def test_perf_names_the_hot_functions(tmp_path):
    with translated(benchmark()) as target, watch(tmp_path, target) as tracker:
        data = perf_record(tmp_path, target.pid, lambda: target.ask("compute 250"))
        report = tracker.stop()
        samples = perf_report(data)
        mapped = sum(entry.size for entry in read_map(default_map(target.pid)).values())
    print(f"{samples.total() - samples[None]} of {samples.total()} have a name: {samples}")
    assert samples.total() > 300 and samples[None] <= samples.total() // 100
    assert {name for name, _ in samples.most_common(len(HOT))} == HOT
    assert report["target"]["runtime"] == "box64" and report["warnings"] == []
    assert 0 < kinds(report)["block"]["code_bytes"] <= mapped
    assert category(report, "Code")["resident_bytes"] >= kinds(report)["block"]["code_bytes"]


@pytest.mark.parametrize("settings", [{}, {"BOX64_DYNACACHE_COMPRESS": "0"}],
                         ids=["default", "uncompressed"])
def test_blocks_from_the_cache_on_disk(tmp_path, settings):
    """The guest is smaller than what box64 would otherwise trouble to save."""
    settings = settings | {"BOX64_NOBANNER": "1", "BOX64_LOG": "0", "BOX64_DYNACACHE_MIN": "1",
                           "XDG_CACHE_HOME": tmp_path}
    with running(NEWEST_BOX64, benchmark(), env=settings) as first:
        assert (first.read_line(), first.ask("compute 1")) == ("0", CHECKSUM)
        first.popen.stdin.close()
        assert first.wait() == 0
    with running(NEWEST_BOX64, benchmark(), env=settings) as target:
        assert target.read_line() == "0"
        with watch(tmp_path, target) as tracker:
            tracker.snapshot()
            assert HOT <= functions_in(default_map(target.pid)), "none of them has run yet"
            data = perf_record(tmp_path, target.pid, lambda: target.ask("compute 250"))
            report = tracker.stop()
        samples = perf_report(data)
    print(samples, report["warnings"])
    assert category(report, "Code")["resident_bytes"] >= kinds(report)["block"]["code_bytes"]
    if "BOX64_DYNACACHE_COMPRESS" in settings:
        assert ["BOX64_DYNACACHE=0" in text for text in report["warnings"]] == [True]
        assert not HOT & set(samples)
    else:
        assert samples.total() > 300 and samples[None] <= samples.total() // 100
        assert {name for name, _ in samples.most_common(len(HOT))} == HOT
        assert report["warnings"] == []


@pytest.mark.parametrize("options", [[], ["--perf-map-instructions"]], ids=["blocks", "each"])
def test_names_agree_with_its_own_map_before_and_after_the_attach(tmp_path, options):
    program, path = benchmark(), tmp_path / "ours.map"
    with translated(program, BOX64_DYNAREC_PERFMAP="1") as target:
        assert target.ask("halves 2") == "13"
        earlier = len(own_entries(target.pid))
        with watch(tmp_path, target, "-i", "1h", "--perf-map", path, *options) as tracker:
            assert target.ask("compute 1") == CHECKSUM
            tracker.stop()
        theirs = own_entries(target.pid)
    ours, symbols = read_map(path), symbols_of(program)
    starts = sorted(ours)
    assert 20 < earlier < len(theirs) - 100 and HOT | {"second_half"} <= set(theirs.values())
    for address, function in theirs.items():
        start = starts[bisect.bisect(starts, address) - 1]
        assert start <= address < start + ours[start].size, f"{function} at {address:x}"
        if function in symbols:
            assert function_of(ours[start].name) == function.partition(".")[0]  # less .constprop
        else:
            assert ours[start].name.startswith("guest_0x"), function
    print(f"all {len(theirs)} of box64's entries agree with our {len(ours)}")
    halves = [entry.name for entry in ours.values() if "_half+" in entry.name]
    if options:
        assert halves == ["first_half+0x0", "first_half+0x4", "second_half+0x0", "second_half+0x4"]
        assert len(set(theirs) & set(ours)) > 0.8 * len(theirs)
    else:
        assert halves == ["first_half+0x0", "second_half+0x0"]
        assert len(ours) < len(theirs) / 2


def test_a_launch_names_blocks_up_to_the_exit_and_counts_malloc(tmp_path):
    path = tmp_path / "ours.map"
    with Tracker(tmp_path, "--perf-map", path, "--", BOX64, benchmark(), env=SETTINGS) as tracker:
        assert tracker.read_line() == "0"
        assert tracker.ask("leak 123457") == "1"
        assert tracker.ask("compute 1") == CHECKSUM
        tracker.popen.stdin.close()
        report = tracker.final()
    assert HOT | {"_start", "main", "leak"} <= functions_in(path)
    (site,) = [site for site in report["sites"] if site["live_bytes"] == 123457]
    print(functions(site), site["stack"], report["warnings"])
    assert (site["live_count"], site["category"]) == (1, "box64")
    assert not any("not traced" in text for text in report["warnings"])


def test_invalidated_blocks_are_dropped(tmp_path):
    def entries():
        return kinds(tracker.snapshot())["block"]["entries"]

    with translated(benchmark()) as target:
        # After this, the only new blocks are those of the generated code. No page is rewritten
        # twice, since box64 would then interpret it.
        target.ask(f"generate {target.ask('generate 0 1')} 2")
        target.ask(f"discard {target.ask('generate 0 1')}")
        with watch(tmp_path, target, "-i", "1h") as tracker:
            before = entries()
            page = target.ask("generate 0 1")
            assert entries() == before + 1
            assert f"guest_0x{int(page):x}" in names_in(default_map(target.pid))
            target.ask(f"generate {page} 2")
            assert entries() == before + 1
            # With the process gone there is no scan, so only the probe can have seen this.
            target.ask(f"discard {page}")
            target.popen.kill()
            assert kinds(tracker.final())["block"]["entries"] == before


@pytest.mark.parametrize("flags", [
    ["-no-pie"], ["-Wl,-z,max-page-size=0x200000,-z,noseparate-code,-Ttext=0x5100"],
], ids=["fixed", "text-copied"])
def test_a_guest_is_named_however_box64_loads_it(tmp_path, flags):
    with translated(benchmark(*flags)) as target:
        assert target.ask("compute 1") == CHECKSUM
        with watch(tmp_path, target) as tracker:
            tracker.stop()
        assert {f"{name}+0x0" for name in HOT} <= set(names_in(default_map(target.pid)))


def test_a_stripped_guest_is_named_by_address(tmp_path):
    symbols = symbols_of(benchmark("-no-pie"))
    with translated(benchmark("-no-pie", "-s")) as target, watch(tmp_path, target):
        assert target.ask("compute 1") == CHECKSUM
        wanted = {f"guest_0x{symbols[name][0]:x}" for name in HOT}
        path = default_map(target.pid)
        wait_for(lambda: path.exists() and wanted <= set(names_in(path)), "the names")


def test_a_guest_with_its_own_malloc_gets_no_probe(tmp_path):
    """An arm64 breakpoint in x86-64 code would corrupt it."""
    program = benchmark("-static")
    address, size = symbols_of(program)["malloc"]
    with translated(program) as target, open(f"/proc/{target.pid}/mem", "rb", 0) as memory:
        before = os.pread(memory.fileno(), size, address)
        with attach(tmp_path, target) as tracker:
            assert os.pread(memory.fileno(), size, address) == before
            assert target.ask("leak 100") == "1"
            tracker.stop()
        assert "leak" in functions_in(default_map(target.pid))
