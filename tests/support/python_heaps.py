"""Runs tests/targets/python_heap.py."""

from contextlib import contextmanager

import pytest

from harness import BUILD, TARGETS
from puppets import started

DEBIANS_PYTHON = "/usr/bin/python3"


def conda_python(version):
    return BUILD / "runtimes" / f"python-{version}" / "bin" / "python"


VERSIONS = [pytest.param(DEBIANS_PYTHON, id="debian"),
            *(pytest.param(conda_python(version), id=version, marks=pytest.mark.runtimes)
              for version in ["3.9", "3.10", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"])]
each_version = pytest.mark.parametrize("python", VERSIONS)


@contextmanager
def shaped_python(*expressions, python=DEBIANS_PYTHON, env=None):
    with started(python, TARGETS / "python_heap.py", env=env) as target:
        for expression in expressions:
            target.ask(expression)
        yield target
