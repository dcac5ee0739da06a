"""A busy JVM outlives any number of attaches."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Tracker
from jit_support import JDKS, running
from jvm_support import memory_target, plant

MODES = ["exact", "auto", "exact", "burst", "maps"]


@pytest.mark.parametrize("jdk", JDKS)
@pytest.mark.parametrize("attaches", [16, pytest.param(100, marks=pytest.mark.runtimes)])
def test_a_busy_jvm_survives_many_attaches(jdk, attaches, tmp_path):
    """Two at a time, so that probes also come and go under another's. Every third is killed.

    The target compiles, collects, starts threads and calls zlib, and ends on a wrong result.
    """
    turn = threading.Lock()

    def visit(number):
        mode, folder = MODES[number % len(MODES)], tmp_path / str(number)
        folder.mkdir()
        with Tracker(folder, "--mode", mode, "--no-perf-map", "-p", target.pid) as tracker:
            with turn:
                plant(target, work=1)
            if number % 3:
                report = tracker.stop()
                tracker.path.unlink()
                assert report["target"]["runtime"] == "hotspot"
                assert mode != "exact" or report["total"]["malloc"]["allocated_count"] > 0

    command = memory_target(jdk, "-XX:+BackgroundCompilation")
    with running("nice", *command, cwd=tmp_path) as target:
        plant(target, busy=2)
        with ThreadPoolExecutor(2) as pool:
            assert len(list(pool.map(visit, range(attaches)))) == attaches
        plant(target, work=10, collect=1)
        target.popen.stdin.close()
        assert target.wait() == 0
