"""The perf map as a file: staying current, and sharing /tmp with runtimes and containers."""

import os
import stat
from pathlib import Path

from box64_stand_in import BLOCK_BYTES, RECORDS, stand_in
from harness import wait_for
from jit_support import (OWN_PERF_MAP, SYSTEM_JDK, SYSTEM_NODE, assert_hot_function_leads,
                         default_map, java, jcmd_map, names_in, node, perf_record, perf_report,
                         read_map, running, watch)
from puppets import child_of

import pytest


@pytest.fixture
def mapper():
    """A process with one piece of code, which makes another for each `publish N`."""
    with stand_in(RECORDS["0.4.4"], blocks=1) as (target, _):
        yield target


def covers(path, address):
    return path.exists() and any(start <= address < start + entry.size
                                 for start, entry in read_map(path).items())


def test_the_map_follows_each_refresh_is_replaced_whole_and_stays(mapper, tmp_path):
    path = default_map(mapper.pid)
    with watch(tmp_path, mapper, "-i", "100ms") as tracker:
        wait_for(path.exists, "the map")
        with path.open() as reader:
            first = path.read_text()
            address = int(mapper.ask("publish 1"))
            wait_for(lambda: covers(path, address), "the new code")
            assert reader.read() == first
        path.unlink()
        wait_for(path.exists, "the map to come back")
        mapper.popen.stdin.close()
        tracker.final()
    assert covers(path, address)
    assert (path.stat().st_uid, stat.S_IMODE(path.stat().st_mode)) == (0, 0o644)


def test_a_second_run_takes_over_the_map_of_the_first(mapper, tmp_path):
    for number in (1, 2):
        with watch(tmp_path, mapper) as tracker:
            address = int(mapper.ask(f"publish {number}"))
            assert tracker.stop()["jit"]["perf_map"] == str(default_map(mapper.pid))
        assert covers(default_map(mapper.pid), address)


def test_a_map_from_an_earlier_process_with_that_pid_is_replaced(mapper, tmp_path):
    path = default_map(mapper.pid)
    path.write_text("1000 10 stale\n")
    os.utime(path, (0, 0))
    with watch(tmp_path, mapper) as tracker:
        tracker.stop()
    assert names_in(path) == ["guest_function+0x0"]


def test_a_planted_symlink_is_replaced_and_not_followed(mapper, tmp_path):
    victim, path = tmp_path / "victim", default_map(mapper.pid)
    victim.write_text("precious")
    path.symlink_to(victim)
    with watch(tmp_path, mapper) as tracker:
        tracker.stop()
    assert victim.read_text() == "precious"
    assert not path.is_symlink() and read_map(path)


def test_a_map_that_cannot_be_written_is_a_warning(mapper, tmp_path):
    os.mkfifo(default_map(mapper.pid))
    with watch(tmp_path, mapper) as tracker:
        report = tracker.stop()
    assert report["jit"]["perf_map"] is None and report["jit"]["entries"] == 1
    assert any("not a regular file" in text for text in report["warnings"])


def test_no_perf_map_still_counts_code(mapper, tmp_path):
    with watch(tmp_path, mapper, "--no-perf-map") as tracker:
        report = tracker.stop()
    assert (report["jit"]["perf_map"], report["jit"]["code_bytes"]) == (None, BLOCK_BYTES)
    assert not default_map(mapper.pid).exists()


def test_a_map_that_node_is_writing_is_left_alone(tmp_path):
    with running(*node(SYSTEM_NODE, *OWN_PERF_MAP)) as target:
        target.ask("compile 1")
        path = default_map(target.pid)
        inode, before = path.stat().st_ino, path.read_bytes()
        with watch(tmp_path, target) as tracker:
            target.ask("compile 1")
            report = tracker.stop()
        assert path.stat().st_ino == inode and path.read_bytes().startswith(before)
    assert report["jit"]["perf_map"] is None
    assert any("is left alone" in text for text in report["warnings"])


def test_a_map_from_jcmd_is_left_alone_until_it_is_removed(tmp_path):
    with running(*java(SYSTEM_JDK)) as target:
        target.ask("spin 0")
        path = default_map(target.pid)
        with watch(tmp_path, target, "-i", "1h") as tracker:
            jcmd_map(SYSTEM_JDK, target.pid)
            dump = path.read_bytes()
            target.ask("spin 100")
            assert tracker.snapshot()["jit"]["perf_map"] is None
            assert path.read_bytes() == dump
            path.unlink()
            assert tracker.snapshot()["jit"]["perf_map"] == str(path)
            assert "long JitTarget.hotLoop(long)" in names_in(path)


def contained(command):
    """Runs as pid 1 with a /tmp of its own. The script is opened first, in case it is in /tmp."""
    *program, script = command
    return ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c",
            'exec 3<"$0" && mount -t tmpfs none /tmp && cat <&3 >/tmp/app.js && '
            'exec "$@" /tmp/app.js', script, *program]


@pytest.mark.parametrize("flags", [[], OWN_PERF_MAP], ids=["no map inside", "its own map inside"])
def test_a_jit_that_is_pid_1_with_a_private_tmp(flags, tmp_path):
    with running(*contained(node(SYSTEM_NODE, *flags))) as container:
        container.ask("compile 1")
        pid = child_of(container.pid)
        inside = Path(f"/proc/{pid}/root/tmp/perf-1.map")
        before = inside.read_bytes() if flags else b""
        try:
            with watch(tmp_path, pid) as tracker:
                data = perf_record(tmp_path, pid, lambda: container.ask("spin 1000"))
                assert tracker.stop()["jit"]["perf_map"] == str(default_map(pid))
            assert any("hotLoop /tmp/app.js:" in name for name in names_in(default_map(pid)))
            assert_hot_function_leads(perf_report(data), "hotLoop /tmp/app.js:")
            assert inside.read_bytes().startswith(before) if flags else not inside.exists()
        finally:
            default_map(pid).unlink(missing_ok=True)
