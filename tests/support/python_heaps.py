"""Runs tests/targets/python_heap.py."""

from contextlib import contextmanager

from harness import BUILD, TARGETS
from puppets import started

DEBIANS_PYTHON = "/usr/bin/python3"


def conda_python(version):
    return BUILD / "runtimes" / f"python-{version}" / "bin" / "python"


@contextmanager
def shaped_python(*expressions, python=DEBIANS_PYTHON, env=None):
    with started(python, TARGETS / "python_heap.py", env=env) as target:
        for expression in expressions:
            target.ask(expression)
        yield target
