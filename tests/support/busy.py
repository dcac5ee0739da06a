"""Drives tests/targets/service.c, and reads what nmtbpf makes of it."""

from contextlib import contextmanager

from harness import build
from puppets import started

LEAK_BYTES = 72


@contextmanager
def service(blocks, env=None, **settings):
    """A running service that keeps `blocks` alive. The settings are those of service.c."""
    with started(build("service.c"), env=env) as target:
        for name, value in settings.items():
            target.ask(f"{name} {value}")
        target.ask(f"start {blocks}")
        yield target
