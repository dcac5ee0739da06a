"""What nmtbpf and its maps take beside a small target in each mode, and beside busy ones."""

import tempfile
import time
from pathlib import Path

from busy import service
from harness import MIB, Process, Tracker, build
from puppets import started
from results import Results
from rigs import peak_footprint
from services import python, redis

LIMIT_MB = 30
QUIET_SECONDS, BUSY_SECONDS = 3, 30


def measure(results, folder, what, target, mode, seconds):
    """Returns the last report."""
    with Tracker(folder, "--mode", mode, "-p", target.pid) as tracker:
        time.sleep(seconds)
        daemon, kernel = peak_footprint(tracker)
        report = tracker.stop()
    results.at_most(f"{what}, --mode {mode}", (daemon + kernel) / MIB, LIMIT_MB, "MB")
    results.show("  of which maps and programs", kernel / MIB, "MB")
    return report


def measure_small(results, folder):
    with started(build("pairs.c")) as target:
        for mode in ("exact", "auto", "burst", "maps"):
            measure(results, folder, "a small C program", target, mode, QUIET_SECONDS)
    with python() as target:
        measure(results, folder, "a quiet Python service", target, "auto", QUIET_SECONDS)


def measure_busy(results, folder):
    with service(100000, pace=1000000, leak_every=1000) as target:
        assert measure(results, folder, "a busy C service", target, "auto", BUSY_SECONDS)["bursts"]
    with redis(folder) as target, Process("redis-benchmark", "-s", target.socket, "-t", "set",
                                          "-r", 100000, "-n", 10**9, "--csv"):
        assert measure(results, folder, "a busy redis", target, "auto", BUSY_SECONDS)["bursts"]


def main():
    results = Results("The daemon at its peak, and its maps")
    with tempfile.TemporaryDirectory() as folder:
        measure_small(results, Path(folder))
        measure_busy(results, Path(folder))
    results.finish()


if __name__ == "__main__":
    main()
