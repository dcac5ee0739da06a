"""Drives the targets that are built on tests/targets/puppet.h, and reads their reports."""

import re
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from harness import Process, Tracker, attach, build, wait_for

# The two ways that probes are attached, whatever this kernel would choose.
PROBE_PATHS = {
    "default": {},
    "classic": {"NMTBPF_NO_MULTI_LINK": "1"},
}
each_probe_path = pytest.mark.parametrize("path", PROBE_PATHS.values(), ids=PROBE_PATHS)


@contextmanager
def started(*command, **options):
    """A puppet that is ready for commands."""
    with Process(*command, **options) as target:
        assert target.read_line() == "0"
        yield target


@contextmanager
def attached(folder, program, *options, env=None):
    with started(program) as target, attach(folder, target, *options, env=env) as tracker:
        yield target, tracker


@contextmanager
def launched(folder, *args, env=None):
    """The tracker, whose input and output are the puppet's. `args` end in `-- COMMAND`."""
    with Tracker(folder, *args, env=env) as tracker:
        assert tracker.read_line() == "0"
        yield tracker


def second_module():
    return build("second_module.c", "-shared", "-fPIC", name="libsecond.so.1")


def live(usage):
    return usage["malloc"]["live_bytes"], usage["malloc"]["live_count"]


def allocated(usage):
    return usage["malloc"]["allocated_bytes"], usage["malloc"]["allocated_count"]


def sites_under(report, function):
    """The malloc sites that have `function` somewhere in their stack."""
    return [site for site in report["sites"] if site["kind"] == "malloc"
            and any(function in (frame["function"] or "") for frame in site["frames"])]


def sum_of(sites, field):
    return sum(site[field] for site in sites)


def child_of(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children")
    return int(wait_for(lambda: children.read_text().split(), "a child")[0])


def proc_bytes(pid, file, field):
    text = Path(f"/proc/{pid}/{file}").read_text()
    return int(re.search(rf"^{field}:\s+(\d+) kB", text, re.M).group(1)) * 1024


def footprint(pid):
    """The bytes of a process's anonymous memory and of its BPF maps."""
    total = proc_bytes(pid, "status", "RssAnon")
    for info in Path(f"/proc/{pid}/fdinfo").iterdir():
        with suppress(OSError):
            found = re.search(r"map_type:.*memlock:\s+(\d+)", info.read_text(), re.S)
            total += int(found[1]) if found else 0
    return total


def breakpoints_in(pid):
    """How many bytes of the process's libc code differ from the file."""
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, permissions, offset, *_, path = line.split()
        if "x" in permissions and path.endswith("/libc.so.6"):
            start, end = (int(bound, 16) for bound in span.split("-"))
            with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
                memory.seek(start)
                code = memory.read(end - start)
            original = Path(path).read_bytes()[int(offset, 16):][:len(code)]
            pages = [(code[at:at + 4096], original[at:at + 4096])
                     for at in range(0, len(code), 4096)]
            return sum(a != b for now, was in pages if now != was for a, b in zip(now, was))
    raise AssertionError(f"{pid} has no libc")
