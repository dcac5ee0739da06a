"""The box64 adapter against a stand-in, which needs no arm64 machine. test_box64.py has the real
thing, but in one version alone."""

import signal
import subprocess

import pytest

from box64_stand_in import BLOCK_BYTES, EARLIER, GUEST, RECORDS, stand_in
from harness import BUILD, KIB, TIMEOUT, build, category
from jit_support import default_map, kinds, read_map, watch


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


@pytest.mark.parametrize("ends", [False, True], ids=["exiting", "gone"])
def test_names_do_not_depend_on_a_race_with_the_exit(tmp_path, ends):
    """nmtbpf gets no time from before the first block until the guest and the blocks are gone."""
    with stand_in(RECORDS["0.3.4"], blocks=0) as (target, _):
        target.ask("map_guest")
        with watch(tmp_path, target, "-i", "1h", process_group=0) as tracker:
            tracker.snapshot()
            tracker.suspend(signal.SIGSTOP)
            starts = [int(target.ask(f"publish {number}")) for number in range(3)]
            assert target.ask("unmap_all") == "0"
            if ends:
                target.popen.kill()
                target.wait()
            tracker.popen.send_signal(signal.SIGCONT)
            tracker.final() if ends else tracker.stop()
        assert read_map(default_map(target.pid)) == {
            start: (BLOCK_BYTES, f"guest_function+{number:#x}")
            for number, start in enumerate(starts)}


@pytest.mark.parametrize("in_file", [0, 1], ids=["unpacked", "mapped"])
def test_blocks_from_its_cache_are_named_and_count_as_code(tmp_path, in_file):
    with stand_in(RECORDS["0.4.4"], blocks=0, cwd=tmp_path) as (target, _):
        target.ask(f"load_cache {in_file}")
        starts = [int(target.ask("publish 0"))]
        with watch(tmp_path, target, "-i", "1h") as tracker:
            report = tracker.snapshot()
            starts.append(int(target.ask("publish 1")))
            target.popen.kill()
            tracker.final()
        found = read_map(default_map(target.pid))
    assert [found[start].name for start in starts] == ["guest_function+0x0", "guest_function+0x1"]
    assert category(report, "Code")["committed_bytes"] == 2 * 32 * KIB
    assert ["BOX64_DYNACACHE=0" in text for text in report["warnings"]] == [True] * in_file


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
        assert not default_map(target.pid).exists()
    assert list(kinds(report)) == ["mapping"]
    assert any("box64 lays out its blocks unlike" in text for text in report["warnings"])


def test_the_adapter_survives_damaged_memory():
    with stand_in(RECORDS["0.4.4"]) as (target, _):
        done = subprocess.run([BUILD / "drivers/jit_damaged_scan", str(target.pid), "400"],
                              capture_output=True, text=True, timeout=TIMEOUT, check=True)
    whole, fewest = map(int, done.stdout.split())
    assert fewest < whole == EARLIER
