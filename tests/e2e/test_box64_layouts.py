"""The box64 adapter against a stand-in, which needs no arm64 machine. test_box64.py has the real
thing, but in one version alone."""

import subprocess
from contextlib import contextmanager

import pytest

from harness import BUILD, TIMEOUT, build
from jit_support import default_map, kinds, names_in, read_map, running, watch

# The fields of each release's dynablock_t after its first two pointers, with their sizes in bytes.
FLAGS = "size:4 hash:4 done:1 gone:1 dirty:1 bits:1"
GUEST = "x64_addr:8 x64_size:8"
RETURNS = "callret_size:4 isize:4 arch_size:8 instsize:8 arch:8 callrets:8 jmpnext:8"
ENTRIES = ("callret_size:4 isize:4 arch_size:4 sep_size:4 instsize:8 arch:8 callrets:8 sep:8 "
           "jmpnext:8")
READ = "native_size:8 x64_readaddr:8 prefixsize:4"
RECORDS = {
    "0.3.2": f"previous:8 {GUEST} {FLAGS} isize:4 instsize:8 jmpnext:8",
    "0.3.4": f"previous:8 {GUEST} {FLAGS} isize:4 instsize:8 arch:8 arch_size:8 jmpnext:8",
    "0.3.6": f"previous:8 {GUEST} {FLAGS} {RETURNS}",
    "0.3.8": f"previous:8 {GUEST} native_size:8 {FLAGS} {RETURNS}",
    "0.4.0": f"previous:8 in_used:4 tick:4 {GUEST} native_size:8 prefixsize:4 {FLAGS} {RETURNS}",
    "0.4.2": f"previous:8 in_used:4 tick:4 {GUEST} {READ} {FLAGS} {ENTRIES}",
    "0.4.4": f"in_used:4 tick:4 {GUEST} {READ} {FLAGS} {ENTRIES}",
}
EARLIER = 10
BLOCK_BYTES = 112  # 96 of code, a pointer and a stub


@contextmanager
def stand_in(record, *flags, guest=None):
    offsets, at = {}, 16
    for name, size in (field.split(":") for field in record.split()):
        offsets[name] = at + -at % int(size)
        at = offsets[name] + int(size)
    wanted = "x64_addr x64_size size done gone isize instsize jmpnext".split()
    program = build("jit/box64_stand_in.c", *flags)
    arguments = [offsets[name] for name in wanted]
    with running(guest or program, *arguments, executable=program) as target:
        assert target.read_line() == "0"
        yield target, [int(target.ask(f"publish {number}")) for number in range(EARLIER)]


@pytest.mark.parametrize("release, flags", [
    *(pytest.param(release, [], id=release) for release in RECORDS),
    pytest.param("0.4.4", ["-DUNSTRIPPED"], id="unstripped")])
def test_each_releases_blocks_are_found_followed_and_dropped(tmp_path, release, flags):
    with stand_in(RECORDS[release], *flags) as (target, starts):
        target.ask("invalidate 0")
        with watch(tmp_path, target, "-i", "1h") as tracker:
            assert kinds(tracker.snapshot())["block"]["entries"] == EARLIER - 1
            starts += [int(target.ask(f"publish {number}")) for number in (EARLIER, EARLIER + 1)]
            target.ask("invalidate 1")
            # With the process gone there is no scan, so only the probes can have seen these.
            target.popen.kill()
            report = tracker.final()
        found = read_map(default_map(target.pid))
    assert found == {start: (BLOCK_BYTES, f"guest_function+{number:#x}")
                     for number, start in enumerate(starts) if number}
    assert kinds(report)["block"]["code_bytes"] == EARLIER * BLOCK_BYTES
    assert report["target"]["runtime"] == "box64" and report["warnings"] == []


def test_instructions_share_out_their_block(tmp_path):
    with stand_in(RECORDS["0.3.4"]) as (target, starts):
        with watch(tmp_path, target, "--perf-map-instructions") as tracker:
            tracker.stop()
        found = read_map(default_map(target.pid))
    assert len(found) == 2 * EARLIER
    assert found[starts[1]] == (16, "guest_function+0x1")
    assert found[starts[1] + 16] == (BLOCK_BYTES - 16, "guest_function+0x4")


def test_a_guest_that_was_read_into_anonymous_memory_is_named(tmp_path):
    with stand_in(RECORDS["0.3.4"]) as (target, _):
        target.ask("copy_guest")
        start = int(target.ask("publish 32"))
        with watch(tmp_path, target) as tracker:
            tracker.stop()
        assert read_map(default_map(target.pid))[start].name == "guest_function+0x20"


def test_a_32_bit_guest_gets_a_warning(tmp_path):
    guest = build("jit/guest32.S", "-m32", "-nostdlib", "-static", compiler="x86_64-linux-gnu-gcc")
    with stand_in(RECORDS["0.3.4"], guest=guest) as (target, _), watch(tmp_path, target) as tracker:
        assert any("32-bit guest" in text for text in tracker.stop()["warnings"])


@pytest.mark.parametrize("record", [
    f"new:8 more:8 and_more:8 {RECORDS['0.3.4']}",
    RECORDS["0.3.4"].replace(GUEST, "x64_size:8 x64_addr:8"),
], ids=["longer", "swapped"])
def test_an_unknown_layout_gets_a_warning_and_no_names(tmp_path, record):
    with stand_in(record) as (target, _), watch(tmp_path, target) as tracker:
        report = tracker.stop()
        assert names_in(default_map(target.pid)) == ["JIT code of unknown origin"]
    assert list(kinds(report)) == ["mapping"]
    assert any("box64 lays out its blocks unlike" in text for text in report["warnings"])


def test_the_adapter_survives_damaged_memory():
    with stand_in(RECORDS["0.4.4"]) as (target, _):
        done = subprocess.run([BUILD / "drivers/jit_damaged_scan", str(target.pid), "400"],
                              capture_output=True, text=True, timeout=TIMEOUT, check=True)
    whole, fewest = map(int, done.stdout.split())
    assert fewest < whole == EARLIER
