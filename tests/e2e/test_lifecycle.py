"""Forks, execs, exits and kills: of the target, and of nmtbpf."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import NMTBPF, Process, attach, build, category, launch, nmtbpf, wait_for
from puppets import (PROBE_PATHS, allocated, attached, breakpoints_in, each_probe_path, launched,
                     live, sites_under, started, sum_of)


@pytest.fixture(name="program")
def lifecycle_program():
    return build("lifecycle.c")


def held(report):
    return sum_of(sites_under(report, "hold"), "live_bytes")


@each_probe_path
def test_a_forked_child_neither_counts_nor_keeps_its_probes(tmp_path, program, path):
    with attached(tmp_path, program, env=path) as (target, tracker):
        child = int(target.ask("fork"))
        # A classic probe leaves the child at its first hit, so only unused ones stay.
        classic = "multi-links" not in nmtbpf("doctor", env=path).stdout
        most = breakpoints_in(target.pid) - 1 if classic else 0
        wait_for(lambda: breakpoints_in(child) <= most, "the child to lose its breakpoints")
        assert breakpoints_in(target.pid) > 0
        target.ask("hold 1 20")
        report = tracker.stop()
        assert breakpoints_in(target.pid) == 0
    assert live(report["total"]) == allocated(report["total"]) == (520, 2)


@pytest.mark.parametrize("wrapper", [[], ["env", "A=b"], ["sh", "-c", 'exec "$0"']])
def test_launch_follows_wrappers_and_reports_the_last_program(tmp_path, program, wrapper):
    report = launch(tmp_path, *wrapper, program, input="hold 3 100\n")
    assert live(report["total"]) == allocated(report["total"]) == (300, 3)
    assert report["complete"] and report["target"]["exit_code"] == 0


def test_launch_sees_through_a_shell_that_forks_its_one_command(tmp_path, program):
    report = launch(tmp_path, "sh", "-c", f"{program}", input="hold 3 100\n")
    assert live(category(report, "lifecycle")) == (300, 3)


@each_probe_path
@pytest.mark.parametrize("command", ["exec", "exec_in_thread"])
def test_an_exec_under_launch_loses_nothing(tmp_path, program, command, path):
    with launched(tmp_path, "--", program, env=path) as tracker:
        tracker.ask("hold 5 1000")
        tracker.ask(f"{command} {build('allocs.c')}")
        tracker.ask("hold 2 30")
        report = tracker.snapshot()
    assert live(report["total"]) == (60, 2) and report["complete"]


@pytest.mark.parametrize("command", ["exec", "exec_in_thread"])
def test_an_exec_when_attached_starts_again_and_says_so(tmp_path, program, command):
    with attached(tmp_path, program) as (target, tracker):
        target.ask("hold 5 1000")
        target.ask(f"{command} {build('allocs.c')}")
        wait_for(lambda: "exec_gap" in tracker.snapshot()["losses"], "the exec to be seen")
        target.ask("hold 2 30")
        assert live(tracker.stop()["total"]) == (60, 2)


@pytest.mark.parametrize("path", ["default", "classic"])
def test_tracking_outlasts_the_main_thread(tmp_path, program, path):
    with attached(tmp_path, program, env=PROBE_PATHS[path]) as (target, tracker):
        for _ in range(2):
            target.ask("leave_thread")
            before = held(tracker.snapshot())
            wait_for(lambda: target.ask("hold 1 7") and held(tracker.snapshot()) > before,
                     "the probes to move")
        wait_for(lambda: "thread_exit_gap" in tracker.snapshot()["losses"], "the gap to be counted")
        before = held(tracker.snapshot())
        target.ask("hold 100 10")
        report = tracker.stop()
    assert held(report) - before == 1000 and report["total"]["resident_bytes"] > 0


def test_attach_after_the_main_thread_has_gone(tmp_path, program):
    with started(program) as target:
        target.ask("leave_thread")
        with attach(tmp_path, target) as tracker:
            target.ask("hold 100 10")
            report = tracker.stop()
    assert live(report["total"]) == (1000, 100) and report["complete"]


@each_probe_path
def test_a_strict_seccomp_filter_is_not_provoked(tmp_path, program, path):
    with started(program) as target:
        assert target.ask("lock_down") == "0"
        with attach(tmp_path, target, env=path) as tracker:
            target.ask("hold 10 200000")
            target.popen.stdin.write(b"quit 0\n")
            assert target.wait() == 0
            assert live(tracker.final()["total"]) == (2000000, 10)


def test_two_trackers_on_one_target(tmp_path, program):
    with attached(tmp_path, program) as (target, first):
        with attach(tmp_path, target) as second:
            target.ask("hold 10 10")
            assert live(second.stop()["total"]) == (100, 10)
        target.ask("hold 10 10")
        assert live(first.stop()["total"]) == (200, 20)


@pytest.mark.parametrize("how, code, number", [("quit 7", 7, None), ("kill", None, 9)])
def test_the_final_report_describes_the_last_moment(tmp_path, program, how, code, number):
    with attached(tmp_path, program) as (target, tracker):
        target.ask("hold 10 1000")
        if how == "kill":
            target.popen.kill()
        else:
            target.popen.stdin.write(f"{how}\n".encode())
        report = tracker.final()
    assert (report["target"]["exit_code"], report["target"]["signal"]) == (code, number)
    assert held(report) == 10000
    assert report["total"]["resident_bytes"] > 0 and report["total"]["reserved_bytes"] > 0


def test_a_death_just_before_the_request_to_stop_is_in_the_report(tmp_path, program):
    """systemd stops nmtbpf as soon as the service has died."""
    with attached(tmp_path, program) as (target, tracker):
        tracker.suspend(signal.SIGSTOP)
        target.popen.kill()
        target.wait()
        tracker.popen.terminate()
        tracker.popen.send_signal(signal.SIGCONT)
        assert tracker.final()["target"]["signal"] == signal.SIGKILL


def test_holding_a_launched_process_shows_it_no_signal(tmp_path, program):
    with launched(tmp_path, "--", program) as tracker:
        assert tracker.ask("churn 20") == "0"
        report = tracker.snapshot()
        os.kill(report["target"]["pid"], signal.SIGWINCH)
        wait_for(lambda: tracker.ask("churn 0") == "1", "a real SIGWINCH to arrive")
    assert report["complete"]


def test_job_control_stops_and_continues_a_launched_process(tmp_path, program):
    with launched(tmp_path, "--", program) as tracker:
        pid = tracker.snapshot()["target"]["pid"]
        os.kill(pid, signal.SIGSTOP)
        wait_for(lambda: "\nState:\tT" in Path(f"/proc/{pid}/status").read_text(), "the stop")
        tracker.popen.stdin.write(b"hold 1 5\n")
        assert held(tracker.snapshot()) == 0
        os.kill(pid, signal.SIGCONT)
        assert tracker.read_line() == "0"
        assert held(tracker.snapshot()) == 5


def bpf_objects_of(pid):
    """The ids of the maps and programs that a process has open."""
    found = set()
    for info in Path(f"/proc/{pid}/fdinfo").iterdir():
        try:
            fields = [line.split() for line in info.read_text().splitlines()]
        except OSError:
            continue
        found |= {(field[0][:-4], int(field[1])) for field in fields
                  if field and field[0] in ("map_id:", "prog_id:")}
    return found


def bpf_objects_on_host():
    return {(kind, entry["id"]) for kind in ("map", "prog") for entry in json.loads(
        subprocess.run(["/usr/sbin/bpftool", "-j", kind], capture_output=True).stdout)
        if "id" in entry}


@pytest.mark.parametrize("mode", ["attach", "launch"])
def test_kill_9_at_any_moment_leaves_the_target_running_and_nothing_behind(program, mode):
    moments = random.Random(1)
    objects = set()
    for _ in range(12):
        with started(program) as first:
            how = ["-p", first.pid] if mode == "attach" else ["--follow", "--", program]
            with Process(NMTBPF, "-q", "--mode", "exact", *how) as tracker:
                target = first if mode == "attach" else tracker
                if mode == "launch":
                    assert tracker.read_line() == "0"
                target.popen.stdin.write(b"churn 100\n")
                time.sleep(moments.uniform(0, 0.6))  # chooses the moment; waits for nothing
                objects |= bpf_objects_of(tracker.pid)
                tracker.popen.kill()
                tracker.wait()
                target.read_line()
                assert target.ask("hold 1 1") == "0"
                wait_for(lambda: breakpoints_in(first.pid) == 0, "the probes to go")
    assert objects
    wait_for(lambda: not objects & bpf_objects_on_host(), "the maps and programs to go")


def test_kill_9_while_the_probes_are_being_removed_leaves_none(tmp_path, program):
    # A probe that the kernel fails to remove stays with the file, so that is a copy.
    shutil.copy(next(Path("/lib").glob("*-linux-gnu/libc.so.6")), tmp_path)
    moments = random.Random(1)
    with started(program, env={"LD_LIBRARY_PATH": str(tmp_path)}) as target:
        for _ in range(5):
            with attach(tmp_path, target) as tracker:
                tracker.popen.terminate()
                time.sleep(moments.uniform(0, 0.003))  # chooses the moment; waits for nothing
                tracker.popen.kill()
            wait_for(lambda: breakpoints_in(target.pid) == 0, "the probes to go")


def test_a_gate_opens_when_nmtbpf_is_stopped(tmp_path):
    with launched(tmp_path, "--follow", "--", build("busy_after.c")) as tracker:
        tracker.ask("children 1")
        tracker.suspend(signal.SIGSTOP)
        try:
            tracker.ask("children 1")
        finally:
            tracker.popen.send_signal(signal.SIGCONT)
        tracker.popen.stdin.close()
        assert not tracker.final()["complete"]
