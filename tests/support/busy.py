"""Drives tests/targets/service.c, and reads what nmtbpf makes of it."""

from contextlib import contextmanager

from harness import TIMEOUT, Tracker, build, wait_for
from puppets import started

LEAK_BYTES = 72
# Tests share the machine, so they allow more than the default and ask less of the target.
QUICKLY = ["--max-overhead", 25, "-i", "250ms"]


def report_when(tracker, condition, what):
    """The first of the reports that nmtbpf saves by itself to meet the condition."""
    def look():
        report = tracker.latest()
        return report if report and condition(report) else None
    return wait_for(look, what, timeout=2 * TIMEOUT)


def watch(folder, target, *options, env=None):
    return Tracker(folder, *QUICKLY, "--save-every", "250ms", *options, "-p", target.pid, env=env)


@contextmanager
def service(blocks, env=None, **settings):
    """A running service that keeps `blocks` alive. The settings are those of service.c."""
    with started(build("service.c"), env=env) as target:
        for name, value in settings.items():
            target.ask(f"{name} {value}")
        target.ask(f"start {blocks}")
        yield target
