"""When nmtbpf cannot go on, the target does not pay for its probes."""

import fcntl
import json
import os
import signal
from pathlib import Path

import pytest

from harness import NMTBPF, Process, Tracker, attach, build, wait_for
from puppets import breakpoints_in, sites_under, started, sum_of


def held(report):
    return sum_of(sites_under(report, "hold"), "live_bytes")


@pytest.mark.parametrize("stop", [signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU],
                         ids=lambda stop: stop.name)
def test_a_suspended_nmtbpf_takes_its_probes_along(tmp_path, stop):
    with started(build("lifecycle.c")) as target, \
            attach(tmp_path, target, process_group=0) as tracker:
        target.ask("hold 1 100")
        assert breakpoints_in(target.pid) > 0
        tracker.suspend(stop)
        assert breakpoints_in(target.pid) == 0
        target.ask("hold 1 20")
        tracker.popen.send_signal(signal.SIGCONT)
        assert tracker.snapshot()["losses"] == {"suspended": 1}
        target.ask("hold 1 3")
        assert held(tracker.stop()) == 103


@pytest.mark.parametrize("flags", [[], ["-static", "-s"]],
                         ids=["gates", "ptrace"])
def test_a_launched_command_runs_on_while_nmtbpf_is_suspended(tmp_path, flags):
    with Tracker(tmp_path, "--follow", "--", build("lifecycle.c", *flags),
                 process_group=0) as tracker:
        assert tracker.read_line() == "0"
        pid = tracker.snapshot()["target"]["pid"]
        tracker.suspend(signal.SIGTSTP)
        assert "\nTracerPid:\t0\n" in Path(f"/proc/{pid}/status").read_text()
        assert int(tracker.ask("fork")) > 0
        tracker.popen.send_signal(signal.SIGCONT)
        tracker.popen.stdin.write(b"quit 0\n")
        assert "suspended" in tracker.final()["losses"]


def blocked_output():
    """Both ends of a pipe that takes no more."""
    reading, writing = os.pipe()
    os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)))
    return os.fdopen(reading, "rb"), os.fdopen(writing, "wb")


def test_the_limit_and_the_duration_hold_while_the_output_is_blocked(tmp_path):
    reading, writing = blocked_output()
    path, ready = tmp_path / "report.json", tmp_path / "ready"
    with reading, started(build("service.c")) as target, \
            Process(NMTBPF, "-b", "-d", 4, "--json", path, "--ready-file", ready,
                    "-p", target.pid, stdout=writing) as tracker:
        writing.close()
        wait_for(ready.exists, "nmtbpf to be ready")
        target.ask("start 1000")
        wait_for(lambda: breakpoints_in(target.pid) == 0, "the duration to end")
        assert tracker.popen.poll() is None
        reading.read()
        assert tracker.wait() == 0
    report = json.loads(path.read_text())
    assert report["mode"] == "burst" and report["bursts"] > 0
