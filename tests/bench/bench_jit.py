"""What following a JIT costs it, and how fast a perf map is rewritten."""

import contextlib
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import BUILD, NMTBPF
from jit_support import SOURCES, SYSTEM_JDK, SYSTEM_NODE, java, node, running, watch
from results import Results


def timed_work(folder, command, work, tracked):
    """Seconds for a new process's first work, and the pieces of code that nmtbpf saw it make."""
    with running(*command) as target, contextlib.ExitStack() as stack:
        target.ask("spin 0")
        tracker = tracked and stack.enter_context(watch(folder, target))
        before = tracker and tracker.snapshot()["jit"]["entries"]
        began = time.monotonic()
        target.ask(work)
        return time.monotonic() - began, tracker and tracker.stop()["jit"]["entries"] - before


def slowdown(results, folder, name, command, work, seconds, limit=None):
    """Runs vary by more than the target, so each ratio is of two neighbours, in either order."""
    ratios, end = [], time.monotonic() + seconds
    while time.monotonic() < end or len(ratios) < 2:
        order = (True, False) if len(ratios) % 2 else (False, True)
        runs = {tracked: timed_work(folder, command, work, tracked) for tracked in order}
        ratios.append(100 * (runs[True][0] / runs[False][0] - 1))
    results.show(f"{name}: pieces of code compiled", runs[True][1] / runs[False][0], "a s")
    what = f"{name}: slowdown, median of {len(ratios)} pairs"
    if limit:
        results.at_most(what, statistics.median(ratios), limit, "%")
    else:
        results.show(what, statistics.median(ratios), "%")
    results.show(f"{name}: standard error of that",
                 1.25 * statistics.stdev(ratios) / len(ratios) ** 0.5, "%")


def least_seconds(*command):
    def once():
        began = time.monotonic()
        subprocess.run(command, stdin=subprocess.DEVNULL, check=True)
        return time.monotonic() - began
    return min(once() for _ in range(3))


def main():
    results = Results("JITs in --mode maps")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        javac = java(SYSTEM_JDK, f"-Djavac.input={SOURCES / 'JitTarget.java'}",
                     f"-Djavac.output={folder}")
        slowdown(results, folder, "javac starting", javac, "javac 1", seconds=32, limit=2)
        script = node(SYSTEM_NODE, "--expose-internals", "--no-deprecation")
        slowdown(results, folder, "node starting a parser", script, "parse 80", seconds=28,
                 limit=2)
        slowdown(results, folder, "node made to compile without pause", script, "compile 500",
                 seconds=14)
        launched = least_seconds(NMTBPF, "-q", "--mode", "maps", "--no-perf-map", "--", *javac)
        results.show("launching a JVM instead of attaching adds, once",
                     launched - least_seconds(*javac), "s")
        times = subprocess.check_output(
            [BUILD / "drivers" / "perf_map_rewrite", folder / "perf.map", "100000", "9"])
        results.at_most("rewriting a map of 100,000 entries, median",
                        statistics.median(map(float, times.split())), 100, "ms")
    results.finish()


if __name__ == "__main__":
    main()
