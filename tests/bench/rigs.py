"""A target under each profiler, so that they can be timed in turn within one run.

Every target gets its own copy of its libraries. Probes belong to a file, so a shared one would
make each target pay a little for the others' probes, and memleak would refuse to share at all.
"""

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from harness import BUILD, KIB, Process, attach, run, wait_for
from puppets import proc_bytes

CORES = sorted(os.sched_getaffinity(0))[:2]


def pin(pid, core):
    for thread in os.listdir(f"/proc/{pid}/task"):
        os.sched_setaffinity(int(thread), {core})


def trade_cores(targets, seconds):
    """Lets that time pass, while two targets get the same of two cores whose speeds drift."""
    for turn in range(round(seconds * 4)):
        for place, target in enumerate(targets):
            pin(target.pid, CORES[(place + turn) % 2])
        time.sleep(0.25)


def private_libraries(program, folder):
    for name, path in re.findall(r"(\S+) => (/\S+)", run("ldd", program)):
        shutil.copy(path, folder / name)
    return {"LD_LIBRARY_PATH": str(folder)}


def kernel_headers(folder):
    """memleak compiles itself, and wants Debian's two trees of headers as one."""
    common = max(Path("/usr/src").glob("linux-headers-*-common"))
    machine = next(path for path in common.parent.glob(common.name.replace("-common", "-*"))
                   if path != common)
    for tree in (common, machine):
        run("cp", "-rsn", f"{tree}/.", folder / "headers")
    return str(folder / "headers")


class Rigs(ExitStack):
    """Each method starts a command that answers lines, and returns it once the profiler is on.

    `greet` waits until the command has started, and has loaded its libraries.
    """

    def __init__(self, greet):
        super().__init__()
        self.greet = greet
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def native(self, *command, private=True):
        folder = Path(tempfile.mkdtemp(dir=self.root))
        env = private_libraries(command[0], folder) if private else None
        target = self.enter_context(Process(*command, env=env))
        target.folder = folder
        self.greet(target)
        return target

    def empty_probes(self, *command):
        target = self.native(*command)
        probes = self.enter_context(
            Process(BUILD / "drivers" / "empty_probes", target.folder / "libc.so.6", target.pid))
        assert probes.read_line() == "ready"
        return target

    def nmtbpf(self, *command, options=(), private=True, **how):
        """`how` may give the `env` of nmtbpf, and its `program`."""
        target = self.native(*command, private=private)
        target.tracker = self.enter_context(attach(target.folder, target, *options, **how))
        return target

    def memleak(self, *command):
        target = self.native(*command)
        env = {"BCC_KERNEL_SOURCE": kernel_headers(target.folder), "PYTHONUNBUFFERED": "1"}
        log = target.folder / "memleak.log"
        with open(log, "w") as output:
            memleak = self.enter_context(Process(
                shutil.which("memleak-bpfcc", path=f"{os.environ['PATH']}:/usr/sbin"),
                "-p", target.pid, "-O", target.folder / "libc.so.6", 2,
                env=env, stdout=output, stderr=output))
        wait_for(lambda: "Top 10" in log.read_text() or memleak.popen.poll() is not None, "memleak")

        def check_alive():
            assert memleak.popen.poll() is None, log.read_text()

        check_alive()
        self.callback(check_alive)
        return target

    def heaptrack(self, *command):
        target = self.enter_context(Process("heaptrack", "-o", self.root / "trace", *command,
                                            stderr=subprocess.DEVNULL))
        # It is a script: only the end of the input ends the command, and with it the script.
        self.callback(target.popen.communicate)
        wait_for(lambda: "starting application" in target.read_line(), "heaptrack")
        self.greet(target)
        return target


def best_of(rounds, timings):
    """The least result of each function. They take turns, so that a slow spell hits them alike."""
    results = [{name: timing() for name, timing in timings.items()} for _ in range(rounds)]
    return {name: min(result[name] for result in results) for name in timings}


def greet_puppet(target):
    assert target.read_line() == "0"


def pair_us(target, count, threads=1, frames=4):
    """The time that each thread of tests/targets/pairs.c takes for a malloc/free pair."""
    return each_us(target, "pairs", count, threads, frames)


def each_us(target, command, count, *more):
    return int(target.ask(" ".join(map(str, [command, count, *more])))) / count / 1000


def thread_ms(pid):
    """The processor time of a process's threads, by their name."""
    spent = Counter()
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            name = (task / "comm").read_text().strip()
            spent[name] += int((task / "schedstat").read_text().split()[0]) / 1e6
    return spent


def kernel_bytes(pid):
    """What the kernel says that the process's maps and programs take."""
    sizes = {}
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        try:
            fields = dict(re.findall(r"^(\w+):\s+(\S+)", path.read_text(), re.M))
        except FileNotFoundError:  # a file that a scan had open
            continue
        if "memlock" in fields:
            sizes[fields.get("map_id"), fields.get("prog_id")] = int(fields["memlock"])
    assert sizes
    return sum(sizes.values())


def peak_footprint(tracker):
    """The daemon's peak, which includes making a report, and the kernel's part."""
    tracker.snapshot()
    # The ring buffers are among the maps already, and each is mapped twice over.
    mapped = re.findall(r"anon_inode:bpf-map\n.*?^Rss: +(\d+)",
                        Path(f"/proc/{tracker.pid}/smaps").read_text(), re.M | re.S)
    daemon = proc_bytes(tracker.pid, "status", "VmHWM") - KIB * sum(map(int, mapped))
    return daemon, kernel_bytes(tracker.pid)
