"""Drives tests/targets/brood.c, and reads the reports of sets."""

import os
import signal
from contextlib import contextmanager, suppress

from harness import build
from puppets import started
from servers import in_cgroup


@contextmanager
def brood(cgroup=None):
    """Its master. The workers are killed with it."""
    with started(*in_cgroup(cgroup, build("brood.c")), start_new_session=True) as master:
        try:
            yield master
        finally:
            with suppress(ProcessLookupError):
                os.killpg(master.pid, signal.SIGKILL)


def processes(report):
    return {each["target"]["pid"]: each for each in (report, *report["children"])}


def living(report):
    return {pid for pid, each in processes(report).items() if not each["target"]["exited"]}
