"""An awkward target does the same under every command as alone, however nmtbpf ends.

A seed chooses the command, the allocator, what the target does, and when nmtbpf is ended.
TWIN_FIRST and TWIN_COUNT choose the seeds; by default there is one for each command.
"""

import os
import random
import signal
import sys
import time
from contextlib import ExitStack

import pytest

from harness import NMTBPF
from namespace import Namespace
from twins import ALLOCATORS, Twins, start_nmtbpf

TRACK = "-q -i 50ms --json {report} --ready-file {ready}"
# One that ends in -- launches the target. One without a ready file ends by itself.
COMMANDS = {
    "launch": f"{TRACK} --",
    "follow": f"{TRACK} --follow --",
    "exact": f"{TRACK} --mode exact -p {{pid}}",
    "auto": f"{TRACK} --record {{report}}.d -p {{pid}}",
    "set": f"{TRACK} --follow -p {{pid}}",
    "burst": f"{TRACK} --mode burst -p {{pid}}",
    "maps": f"{TRACK} --mode maps -p {{pid}}",
    "heap": "heap -p {pid}",
    "inspect": "inspect -p {pid}",
    "doctor": "doctor -p {pid}",
    "top": "top -b -i 10ms -d 500ms",
}
FIRST = int(os.environ.get("TWIN_FIRST", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("TWIN_COUNT", len(COMMANDS))))
# What `heap` says once it has searched a process whose allocator has no walker.
NO_HEAP = "for another allocator"
# About as long as an act takes under every probe.
ACT_SECONDS = 0.003


def case(seed):
    """Consecutive seeds go through every pair of a command and an allocator."""
    lap, number = divmod(seed, len(COMMANDS))
    command, allocator = list(COMMANDS)[number], list(ALLOCATORS)[(lap + number) % len(ALLOCATORS)]
    return pytest.param(seed, COMMANDS[command], allocator, id=f"{seed}-{command}-{allocator}")


def arguments(command, folder, pid=None):
    return [word.format(report=folder / "report.json", ready=folder / "ready", pid=pid)
            for word in command.split()]


def end_within_an_act(twins, tool, ending, chance):
    def send():
        time.sleep(chance.uniform(0, ACT_SECONDS))
        tool.popen.send_signal(ending)

    twins.act(meanwhile=send)
    twins.act_until(lambda: tool.popen.poll() is not None, "nmtbpf to end")


def stay_a_while(twins, chance):
    twins.perform_every_act()
    for _ in range(chance.randrange(30)):
        twins.act()
    twins.compare_memory()


def launch(twins, chance):
    stay_a_while(twins, chance)
    assert twins.watched.process.popen.poll() is None
    if chance.random() < 0.5:
        end_within_an_act(twins, twins.watched.process, signal.SIGKILL, chance)
        twins.compare_code()


def visit_in_full(twins, args, ready, chance):
    """Returns how long nmtbpf took to be ready, or to end by itself."""
    began = time.monotonic()
    with start_nmtbpf(*args) as tool:
        twins.act_until(lambda: ready.exists() or tool.popen.poll() is not None, "nmtbpf")
        seconds, expected = time.monotonic() - began, 0
        if ready.exists():
            stay_a_while(twins, chance)
            ending = chance.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
            end_within_an_act(twins, tool, ending, chance)
            expected = -ending if ending == signal.SIGKILL else 0
        status, errors = tool.wait(), tool.popen.stderr.read().decode()
    assert status == (1 if NO_HEAP in errors else expected), errors
    twins.compare_code()
    return seconds


def visit_briefly(twins, args, seconds, chance):
    deadline = time.monotonic() + seconds
    with start_nmtbpf(*args) as tool:
        twins.act_until(lambda: time.monotonic() > deadline, "the moment")
        end_within_an_act(twins, tool, chance.choice([signal.SIGTERM, signal.SIGKILL]), chance)
    twins.compare_code()


def attach(twins, args, ready, chance):
    seconds = visit_in_full(twins, args, ready, chance)
    # Probes go in towards the end of the start, so that is where most of these moments lie.
    if chance.random() < 0.5:
        visit_briefly(twins, args, seconds * chance.triangular(0, 1.2, 1), chance)


@pytest.mark.parametrize("seed, command, allocator", map(case, SEEDS))
def test_the_target_does_as_its_twin(request, tmp_path, seed, command, allocator):
    if command.startswith("top") and "TWIN_IS_ALONE" not in os.environ:
        # It looks at every process, so the whole test moves to where there are no others.
        with Namespace() as space:
            done = space.run("env", "TWIN_IS_ALONE=1", sys.executable, "-m", "pytest", "--basetemp",
                             tmp_path / "inside", request.node.nodeid, cwd=request.config.rootpath)
        assert done.returncode == 0, done.stdout
        return
    chance = random.Random(seed)
    with ExitStack() as stack:
        if command.endswith("--"):
            twins = Twins(stack, seed, allocator, [NMTBPF, *arguments(command, tmp_path)])
            launch(twins, chance)
        else:
            twins = Twins(stack, seed, allocator)
            attach(twins, arguments(command, tmp_path, twins.watched.pid), tmp_path / "ready",
                   chance)
        twins.perform_every_act()
        twins.compare_memory()
        twins.compare_endings()
