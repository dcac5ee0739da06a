"""A write that fails leaves the previous output whole."""

import json
import resource
import select
import subprocess
from pathlib import Path

import pytest

import made_reports as made
from harness import MIB, NMTBPF, Process, Tracker, attach, build, nmtbpf, wait_for

FORMATS = ["json", "html", "pprof", "folded", "metrics"]
OUTPUTS = [word for name in FORMATS for word in (f"--{name}", name)]


@pytest.fixture
def disk(tmp_path):
    """A folder on a small file system, which is mounted only for a process that holds it."""
    with Process("unshare", "--mount", "sh", "-ec",
                 'mount -t tmpfs -o size=2m tmpfs "$0"; cd "$0"; exec cat', tmp_path) as holder:
        holder.ask("")
        yield Path(f"/proc/{holder.pid}/cwd")


def fill(disk, leaving=0):
    with open(disk / "filler", "ab", buffering=0) as filler:
        with pytest.raises(OSError, match="No space"):
            while True:
                filler.write(bytes(MIB))
        filler.truncate(filler.tell() - leaving)


def contents(disk):
    return {path.name: path.read_bytes() for path in disk.iterdir() if path.name != "filler"}


@pytest.fixture
def reports(tmp_path):
    """A small one, and one of which every output takes several pages."""
    sites = [made.site(f"lib{i}", i + 1, f"function_{i ** 7:x}") for i in range(2000)]
    return (made.save(tmp_path, "small.json", made.report(sites[0])),
            made.save(tmp_path, "large.json", made.report(*sites)))


@pytest.mark.parametrize("leaving", [0, 4096])
def test_a_full_disk_spares_every_format(disk, reports, leaving):
    assert nmtbpf("report", reports[0], *OUTPUTS, cwd=disk).returncode == 0
    before = contents(disk)
    fill(disk, leaving)
    done = nmtbpf("report", reports[1], *OUTPUTS, cwd=disk)
    assert done.returncode == 1 and done.stderr.count("No space left") == len(FORMATS)
    assert contents(disk) == before


def test_a_file_size_limit_is_an_error_like_any_other(disk, reports):
    assert nmtbpf("report", reports[0], *OUTPUTS, cwd=disk).returncode == 0
    before = contents(disk)
    done = nmtbpf("report", reports[1], *OUTPUTS, cwd=disk,
                  preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)))
    assert done.returncode == 1 and done.stderr.count("File too large") == len(FORMATS)
    assert contents(disk) == before


def test_tracking_outlasts_a_full_disk(disk):
    def saved_bytes():
        return json.loads((disk / "json").read_text())["total"]["malloc"]["live_bytes"]

    with Process(build("watched.c")) as target:
        target.ask("")
        with Process(NMTBPF, "-q", "--json", "json", "--save-every", "50ms", "-p", target.pid,
                     cwd=disk, stderr=subprocess.STDOUT) as tool:
            wait_for((disk / "json").exists, "a save")
            # A save that is under way gives its predecessor's room back.
            wait_for(lambda: fill(disk) or select.select([tool.popen.stdout], [], [], 0)[0],
                     "a save to fail")
            assert "cannot write json: No space left" in tool.read_line()
            target.ask("big 32")
            assert saved_bytes() == 0

            (disk / "filler").unlink()
            wait_for(lambda: saved_bytes() == MIB, "saves to go on")
            tool.popen.terminate()
            assert tool.wait() == 0
    assert list(contents(disk)) == ["json"]


def test_a_closed_pipe_spares_the_files(tmp_path):
    with Process(build("watched.c")) as target:
        target.ask("")
        with Tracker(tmp_path, "--folded", "-", "-p", target.pid,
                     stderr=subprocess.PIPE) as tracker:
            tracker.popen.stdout.close()
            target.ask("big 32")
            assert tracker.snapshot()["total"]["malloc"]["live_bytes"] == MIB
            target.ask("exit 0")
            assert tracker.final(1)["target"]["exited"]
            assert b"cannot write -: Broken pipe" in tracker.popen.stderr.read()


def test_a_reader_that_has_seen_enough_spares_the_files(tmp_path, reports):
    with Process(NMTBPF, "report", reports[1], "--json", "-", "--folded", tmp_path / "f") as tool:
        tool.read_line()
        tool.popen.stdout.close()
        tool.wait()
    assert len((tmp_path / "f").read_text().splitlines()) == 2000


def test_a_full_disk_costs_a_recording_only_the_snapshots_of_that_time(tmp_path, disk):
    folder = disk / "recording"
    with Process("cat") as target, open(tmp_path / "errors", "w") as errors, \
            attach(tmp_path, target, "--record", folder, stderr=errors) as tracker:
        wait_for(lambda: list(folder.glob("0*")), "the first snapshot")
        tracker.snapshot()
        before = {path: path.read_bytes() for path in folder.iterdir()}
        fill(disk)
        tracker.snapshot()
        assert {path: path.read_bytes() for path in folder.iterdir()} == before
        (disk / "filler").unlink()
        tracker.stop()
    assert len(set(folder.iterdir()) - set(before)) == 1
    assert "No space left on device; the earlier" in (tmp_path / "errors").read_text()
    done = nmtbpf("report", folder)
    assert (done.returncode, done.stderr) == (0, "")
