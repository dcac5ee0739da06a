"""Runs two copies of tests/targets/twin.c in step, and compares them."""

import ctypes
import functools
import mmap
import os
import re
import select
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cgroups import limited_cgroup
from harness import BUILT, GIB, NMTBPF, TIMEOUT, Process, build, wait_for

ALLOCATORS = {
    "glibc": ("g++", []),
    "musl": ("musl-gcc", []),
    "jemalloc": ("g++", ["-Wl,--no-as-needed", "-ljemalloc"]),
    "mimalloc": ("g++", ["-Wl,--no-as-needed", "-lmimalloc", "-DNEW_CANNOT_THROW"]),
    "tcmalloc": ("g++", ["-Wl,--no-as-needed", "-ltcmalloc_minimal"]),
}
# Neither a clock nor a signal's handler may decide which pages are dirty. Nor may the page that the
# kernel maps for uprobes: it moves later mappings, and jemalloc's index goes by their addresses.
ENVIRONMENT = {
    "LD_BIND_NOW": "1",
    "MALLOC_CONF": "dss:primary,dirty_decay_ms:-1,muzzy_decay_ms:-1",
    "MIMALLOC_ALLOW_DECOMMIT": "0",
    "MIMALLOC_PURGE_DELAY": "-1",
}
CPUS = sorted(os.sched_getaffinity(0))[:2]
# The same addresses for both twins, and few processors to charge ahead.
PREFIX = ["taskset", "-c", ",".join(map(str, CPUS)), "setarch", "-R"]
# A processor charges a cgroup this many pages ahead (the kernel's MEMCG_CHARGE_BATCH), and one more
# for small kernel objects. Both count as used.
PAGES_CHARGED_AHEAD = 64 + 1
# What has exited is freed after a grace period.
SETTLING_SECONDS = 10
PR_SET_CHILD_SUBREAPER = 36


@functools.cache
def programs(allocator):
    """The target, and the library that it loads.

    It has its own copies of the system's libraries. Another tracer's return probe on a file would
    act on every process that has a breakpoint at the same place, and can kill this one.
    """
    compiler, flags = ALLOCATORS[allocator]
    copies = BUILT / "twin-libraries" / allocator
    shutil.rmtree(copies, ignore_errors=True)
    copies.mkdir(parents=True)
    if allocator == "musl":
        loader = shutil.copy(next(Path("/lib").glob("ld-musl-*")), copies)
        program = build("twin.c", f"-Wl,--dynamic-linker={loader}", compiler=compiler)
    else:
        program = build("twin.c", *flags, f"-Wl,--disable-new-dtags,-rpath,{copies}",
                        compiler=compiler)
        for library in re.findall(r"=> (/\S+)", subprocess.getoutput(f"ldd '{program}'")):
            shutil.copy(library, copies)
    return program, build("second_module.c", "-shared", "-fPIC", name="libsecond.so.1",
                          compiler=compiler.replace("g++", "gcc"))


def mappings(pid):
    """The fields of each mapping's first line in smaps, and its figures in pages."""
    for entry in re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{pid}/smaps").read_text()):
        figures = re.findall(r"^(\w+): +(\d+) kB", entry, re.M)
        yield (entry.partition("\n")[0].split(None, 5),
               {name: int(kb) * 1024 // mmap.PAGESIZE for name, kb in figures})


def is_code(fields):
    return "x" in fields[1] and fields[4] != "0"


@contextmanager
def adopting_orphans():
    """A launched target outlives a killed nmtbpf, and its exit status must still be had."""
    prctl = ctypes.CDLL(None).prctl
    assert prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    try:
        yield
    finally:
        prctl(PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


def end_process(pidfd):
    with suppress(ProcessLookupError):
        signal.pidfd_send_signal(pidfd, signal.SIGKILL)
    with suppress(ChildProcessError):
        os.waitid(os.P_PIDFD, pidfd, os.WEXITED)
    os.close(pidfd)


class Twin:
    """One copy, in a cgroup of its own. `launcher` is what comes before it on the command line."""

    def __init__(self, stack: ExitStack, name, seed, allocator, launcher=()):
        program, plugin = programs(allocator)
        self.cgroup = stack.enter_context(limited_cgroup(GIB, name))
        ending = stack.enter_context(ExitStack())
        self.process = stack.enter_context(Process(
            *PREFIX, *launcher, program, seed, plugin, self.cgroup / "cgroup.procs",
            env=ENVIRONMENT))
        self.pid, self.child, self.deck_size = map(int, self.process.read_line().split())
        self.pidfd = os.pidfd_open(self.pid)
        ending.callback(end_process, os.pidfd_open(self.child))
        ending.callback(end_process, self.pidfd)

    def begin_act(self):
        with suppress(BrokenPipeError):
            self.process.popen.stdin.write(b"\n")

    def read_line(self):
        """Its first child keeps the pipe open, so its death is watched for too."""
        output = self.process.popen.stdout
        ready = select.select([output, self.pidfd], [], [], TIMEOUT)[0]
        assert ready, "the target hangs"
        line = os.read(output.fileno(), 4096).decode() if output in ready else ""
        return line or f"it has ended, with status {self.status()}"

    def status(self):
        """As a shell gives it, and as nmtbpf passes it on."""
        status = self.process.wait()
        if self.process.pid != self.pid and status == -signal.SIGKILL:
            status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        return status if status >= 0 else 128 - status

    def dirty_pages(self):
        """Private dirty pages of (the target, its first child): those of code, and the rest."""
        code, rest = [0, 0], [0, 0]
        for i, pid in enumerate((self.pid, self.child)):
            for fields, pages in mappings(pid):
                # A file that has just been built is dirty too, but is not the process's.
                (code if is_code(fields) else rest)[i] += min(pages["Private_Dirty"],
                                                              pages["Anonymous"])
        return code, rest

    def charged_pages(self):
        v1 = self.cgroup / "memory.usage_in_bytes"
        return int((v1 if v1.exists() else self.cgroup / "memory.current").read_text()) \
            // mmap.PAGESIZE


def pages_unlike_their_files(pid):
    count = 0
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for fields, pages in mappings(pid):
            if not is_code(fields) or not pages["Anonymous"]:
                continue
            start, offset = int(fields[0].split("-")[0], 16), int(fields[2], 16)
            with open(fields[5], "rb") as file:
                for at in range(0, pages["Size"] * mmap.PAGESIZE, mmap.PAGESIZE):
                    on_disk = os.pread(file.fileno(), mmap.PAGESIZE, offset + at)
                    count += on_disk != os.pread(memory.fileno(), len(on_disk), start + at)
    return count


@functools.cache
def probed_pages(allocator):
    """How many pages of the target's code hold a breakpoint when every probe is on."""
    with adopting_orphans(), ExitStack() as stack:
        twin = Twin(stack, "c", 0, allocator, [NMTBPF, "-q", "--follow", "--"])
        count = pages_unlike_their_files(twin.pid)
    assert count
    return count


class Twins:
    """`alone` is never looked at by nmtbpf. `watched` must not differ from it."""

    def __init__(self, stack: ExitStack, seed, allocator, launcher=()):
        self.probed_pages = probed_pages(allocator)
        stack.enter_context(adopting_orphans())
        self.alone = Twin(stack, "a", seed, allocator)
        self.watched = Twin(stack, "w", seed, allocator, launcher)

    def compare_output(self):
        expected = self.alone.read_line()
        assert expected.endswith(", EINTR 0\n"), f"the target is at fault: {expected}"
        found = self.watched.read_line()
        assert found == expected, f"{found!r}, but alone {expected!r}"

    def act(self, meanwhile=lambda: None):
        self.alone.begin_act()
        self.watched.begin_act()
        meanwhile()
        self.compare_output()

    def act_until(self, condition, what):
        deadline = time.monotonic() + TIMEOUT
        while not condition():
            assert time.monotonic() < deadline, f"timed out waiting for {what}"
            self.act()

    def perform_every_act(self):
        """Twice the deck's size holds one whole deck, wherever it begins."""
        for _ in range(2 * self.alone.deck_size):
            self.act()

    def compare_memory(self):
        # smaps misses a page while the kernel is moving it.
        for _ in range(3):
            (_, expected), (code, found) = self.alone.dirty_pages(), self.watched.dirty_pages()
            if found == expected:
                break
        assert found == expected, f"{found} private dirty pages, but alone {expected}"
        assert max(code) <= self.probed_pages, f"{code} pages of code, of {self.probed_pages}"

        allowed = len(code) * self.probed_pages + len(CPUS) * PAGES_CHARGED_AHEAD
        deadline = time.monotonic() + SETTLING_SECONDS
        while abs(more := self.watched.charged_pages() - self.alone.charged_pages()) > allowed:
            assert time.monotonic() < deadline, f"{more} more pages are charged, of {allowed}"
            time.sleep(0.005)

    def compare_code(self):
        """Once nmtbpf has gone, no breakpoint is left."""
        wait_for(lambda: not any(map(pages_unlike_their_files,
                                     (self.watched.pid, self.watched.child))),
                 "the breakpoints to go", SETTLING_SECONDS)

    def compare_endings(self):
        for twin in self.alone, self.watched:
            twin.process.popen.stdin.close()
        self.compare_output()
        assert self.watched.status() == self.alone.status()


def start_nmtbpf(*args):
    return Process(*PREFIX, NMTBPF, *args, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                   stderr=subprocess.PIPE)
