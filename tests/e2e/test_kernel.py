"""What differs between kernels. `make test-vm` runs these on each of its guests."""

import platform
import re
import subprocess
import sys

import pytest

from harness import BUILD, ROOT, nmtbpf

VERSION = tuple(map(int, re.match(r"(\d+)\.(\d+)\.(\d+)", platform.release()).groups()))


@pytest.fixture(name="doctor", scope="module")
def doctors_lines():
    done = nmtbpf("doctor", env={"NMTBPF_DEBUG": "1"})
    assert done.returncode == 0, done.stdout + done.stderr[-4000:]
    rows = (re.split(r"  +", line, maxsplit=2) for line in done.stdout.splitlines())
    return {subject: (verdict, text) for verdict, subject, text in rows}


def test_doctor_loads_the_programs(doctor):
    assert doctor["programs"][0] == "ok"
    assert platform.release() in doctor["kernel"][1]


def test_doctor_says_which_links_are_used(doctor):
    verdict, text = doctor["links"]
    if VERSION >= (6, 10) or (6, 6, 35) <= VERSION < (6, 7):
        assert verdict == "ok" and "multi-links" in text
    else:
        assert verdict == "note" and "classic uprobes" in text


def test_the_programs_fit_the_stack_of_linux_6_1():
    command = [sys.executable, ROOT / "tests/vm/stack_depth.py", BUILD / "bpf/probes.o"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"alloc_entry \d+ > ", done.stdout)
