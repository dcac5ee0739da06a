"""What is left of a run that goes badly: an OOM kill, full tables, a pid that is used again."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from busy import service
from cgroups import limited_cgroup, move_to
from harness import MIB, TIMEOUT, Tracker, attach, build, nmtbpf, wait_for
from puppets import attached, footprint, live, sites_under, started, sum_of
from services import settled_snapshot
from stacks import leaks


@pytest.mark.parametrize("mode", ["exact", "burst"])
def test_the_report_of_an_oom_kill_has_the_cause_names_and_history(tmp_path, mode):
    cost = ["--max-overhead", 25] if mode == "burst" else []
    # The kernel's own peak of a child starts at its parent's, which must not hide the target's.
    assert len(b"x" * (100 * MIB))
    with limited_cgroup(64 * MIB) as cgroup, service(200, pace=20000, leak_every=2) as target:
        move_to(cgroup, target.pid)
        with Tracker(tmp_path, "--mode", mode, *cost, "-i", "200ms", "-p", target.pid) as tracker:
            wait_for(lambda: leaks(tracker.snapshot()), "the leak to be found")
            if mode == "exact":  # stalls, as a process does while the kernel looks for memory
                target.ask("leak_every 0")
                wait_for(lambda: not leaks(tracker.snapshot()), "the leak to level off")
            target.popen.stdin.write(f"swell {128 * MIB}\n".encode())
            assert target.wait() == -signal.SIGKILL
            report = tracker.final()
    assert report["target"]["oom_killed"] and report["target"]["signal"] == signal.SIGKILL
    # A scan may catch the swelling. Samples do not explain that, so the leak then counts as past.
    past = [each["text"].split()[0] for each in report["past_findings"]
            if each["kind"] == "leak" and mode == "burst"]
    assert "remember_session" in [leak["function"] for leak in leaks(report)] + past
    assert not any("watch for longer" in leak["advice"] for leak in leaks(report))
    assert len(report["history"]["time_ms"]) > 3
    assert report["total"]["peak_resident_bytes"] > 50 * MIB
    assert "OOM" in nmtbpf("report", tracker.path).stdout


def test_memory_stays_flat_past_a_full_block_table(tmp_path):
    with attached(tmp_path, build("lifecycle.c"), "--max-blocks", 1000, "-i", "1h") as pair:
        target, tracker = pair
        target.ask("hold 2000 8")
        tracker.snapshot()
        before = footprint(tracker.pid)
        target.ask("hold 200000 8")
        report, rss = settled_snapshot(tracker, target.pid)
        assert footprint(tracker.pid) - before < 2 * MIB  # keeping them all would take 18
    assert report["losses"] == {"block_table_full": 201000} and not report["complete"]
    assert live(report["total"]) == (8000, 1000)
    assert sum_of(report["categories"], "resident_bytes") == rss


def reuse_pid(folder):
    """Runs in a pid namespace of its own, where it can choose the next pid."""
    program = build("lifecycle.c")
    with started(program) as first, attach(folder, first) as tracker:
        first.ask("hold 3 100")
        tracker.popen.send_signal(signal.SIGSTOP)
        first.popen.kill()
        first.wait()
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(first.pid - 1))
        with started(program) as second:
            assert second.pid == first.pid
            second.ask("hold 50 1000")
            tracker.popen.send_signal(signal.SIGCONT)
            print(json.dumps(tracker.final()))


def test_a_process_that_is_given_the_targets_pid_is_left_alone(tmp_path):
    done = subprocess.run(
        ["unshare", "--pid", "--mount-proc", "--fork", "--kill-child", sys.executable, "-c",
         f"import test_evidence; test_evidence.reuse_pid({str(tmp_path)!r})"],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}, stdout=subprocess.PIPE,
        timeout=TIMEOUT, check=True)
    report = json.loads(done.stdout)
    assert report["target"]["signal"] == signal.SIGKILL and report["complete"]
    assert live(report["total"]) == (300, 3) and len(sites_under(report, "hold")) == 1


def processor_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def hold_at_a_gate(tracker, pid):
    before = processor_seconds(pid)
    tracker.popen.stdin.write(b"churn 1\n")
    # A gate opens by itself before long, and until then the thread yields to any other.
    wait_for(lambda: processor_seconds(pid) > before + 0.025, "the command to spin")


def hold_under_ptrace(tracker, pid):
    os.kill(pid, signal.SIGWINCH)
    tracker.popen.stdin.write(b"hold 1 1\n")
    wait_for(lambda: "\nState:\tt" in Path(f"/proc/{pid}/status").read_text(), "the stop")


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGABRT, signal.SIGKILL])
@pytest.mark.parametrize("hold, flags", [(hold_at_a_gate, []),
                                         (hold_under_ptrace, ["-static", "-s"])])
def test_a_command_that_is_held_goes_on_when_nmtbpf_dies(tmp_path, hold, flags, number):
    with Tracker(tmp_path, "--", build("lifecycle.c", *flags), cwd=tmp_path) as tracker:
        assert tracker.read_line() == "0"
        pid = tracker.snapshot()["target"]["pid"]
        tracker.suspend(signal.SIGSTOP)
        hold(tracker, pid)
        tracker.popen.send_signal(number)
        tracker.popen.send_signal(signal.SIGCONT)
        assert tracker.wait() == -number
        tracker.read_line()
        assert tracker.ask("hold 1 1") == "0"
