"""The short cuts for children that are small and soon over."""

import ctypes
import os
import signal
import time

import pytest

from harness import Process, build, figure, functions, launch
from puppets import launched

RUNS = ["", "blocks", "blocks ballast", "refused"]
PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207


@pytest.fixture(scope="module")
def children(tmp_path_factory):
    program = build("brief.c")
    script = "".join(f"{program} {words}; " for words in RUNS) + "exit 0"
    report = launch(tmp_path_factory.mktemp("brief"), "sh", "-c", script,
                    options=["--follow", "--interval", "1m"])
    assert report["complete"] and report["mapping_count"]
    return {child["target"]["command"].partition(" ")[2]: child for child in report["children"]}


def test_only_small_and_untroubled_ones_go_without_the_kernels_limits(children):
    assert {words: bool(child["headroom"]) for words, child in children.items()} == {
        "": False, "blocks": False, "blocks ballast": True, "refused": True}
    assert children[""]["mapping_count"] is None and children[""]["total"]["resident_bytes"] > 0
    assert [heap["kind"] for heap in children["blocks"]["heaps"]] == ["glibc"]


def test_blocks_that_are_looked_up_are_those_of_the_table(children):
    small, large = (figure(children[words], "Malloc Overhead", "committed_bytes")
                    for words in ("blocks", "blocks ballast"))
    # glibc makes 112 bytes of 89, where a guess would be 104. The rest is its thread cache.
    assert small == large and 0 <= small - 3000 * (112 - 89) < 2048


def test_a_fork_has_names_for_its_parents_code_after_that_has_gone(tmp_path):
    # The subshell goes on once its parent has become cat.
    script = "mkfifo pipe; (exec 3>pipe; printf -v text %0300000d 1) & exec cat pipe"
    report = launch(tmp_path, "bash", "-c", script, options=["--follow"], cwd=tmp_path)
    (fork,) = (child for child in report["children"] if child["target"]["forked"])
    largest = max(fork["sites"], key=lambda site: site["allocated_bytes"])
    assert "printf_builtin" in {name for site in fork["sites"] for name in functions(site)}
    assert largest["allocated_bytes"] >= 300000 and largest["stack"] == "complete"


def test_a_fork_is_held_although_nothing_ran_for_longer_than_a_gate_waits(tmp_path):
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    command = [*pinned, "nice", "-n", "19", build("busy_after.c")]
    with launched(tmp_path, "--follow", "--", *command) as tracker:
        tracker.ask("children 1")
        tracker.suspend(signal.SIGSTOP)
        with Process(*pinned, "sh", "-c", "while :; do :; done"):
            tracker.popen.stdin.write(b"children 1\n")
            time.sleep(2)  # in which it gets 30 ms at most
            tracker.popen.send_signal(signal.SIGCONT)
        tracker.read_line()
        tracker.popen.stdin.close()
        report = tracker.final()
    assert report["complete"], report["warnings"]
    assert [child["complete"] for child in report["children"]] == [True, True]


def test_a_handler_that_runs_between_a_gate_and_its_fork_loses_no_child(tmp_path):
    report = launch(tmp_path, build("brief.c"), "signals", options=["--follow"])
    assert report["complete"], report["warnings"]
    assert [child["losses"] for child in report["children"]] == [{}] * 8


def test_a_fork_is_held_while_only_the_main_thread_is_held_up(tmp_path):
    ptrace = ctypes.CDLL(None).ptrace
    with launched(tmp_path, "--follow", "--", build("busy_after.c")) as tracker:
        tracker.ask("children 1")
        assert not any(ptrace(request, tracker.pid, None, None)
                       for request in (PTRACE_SEIZE, PTRACE_INTERRUPT))
        os.waitpid(tracker.pid, 0)
        tracker.popen.stdin.write(b"children 1\n")
        time.sleep(2)  # twice what a gate waits for a dead nmtbpf
        assert ptrace(PTRACE_DETACH, tracker.pid, None, None) == 0
        tracker.read_line()
        tracker.popen.stdin.close()
        report = tracker.final()
    assert report["complete"] and len(report["children"]) == 2, report["warnings"]
