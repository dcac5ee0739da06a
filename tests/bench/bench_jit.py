"""What following a JIT costs it, and how fast a perf map is rewritten."""

import ctypes
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import BUILD, NMTBPF
from jit_support import SOURCES, SYSTEM_JDK, SYSTEM_NODE, java, node, running, watch
from results import Results


def processor_time(pid):
    """Of all its threads, ended ones included, to the nanosecond."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


def time_in_probes(report):
    return report["overhead_percent"] / 100 * report["duration_ms"] / 1000


def costs(folder, command, work, phase):
    """What a new process's first work costs nmtbpf's threads, and the probes, as percentages of
    its own processor time. It starts `phase` seconds into a refresh interval."""
    with running(*command) as target:
        target.ask("spin 0")
        with watch(folder, target) as tracker:
            first = tracker.snapshot()
            time.sleep(phase)
            before = processor_time(target.pid), processor_time(tracker.pid)
            target.ask(work)
            theirs = processor_time(target.pid) - before[0]
            ours = processor_time(tracker.pid) - before[1]
            probes = time_in_probes(tracker.stop()) - time_in_probes(first)
    return 100 * ours / (theirs - probes), 100 * probes / (theirs - probes)


def slowdown(results, folder, name, command, work, runs=10, limit=None):
    """Wall times vary by more than the target. The processor time that is added does not, and is
    the slowdown of a target that has no core to spare."""
    threads, probes = zip(*(costs(folder, command, work, (run + 0.5) / runs)
                            for run in range(runs)))
    totals = list(map(sum, zip(threads, probes)))
    results.show(f"{name}: nmtbpf's threads", statistics.mean(threads), "%")
    results.show(f"{name}: probes", statistics.mean(probes), "%")
    what = f"{name}: processor time added, mean of {runs}"
    if limit:
        results.at_most(what, statistics.mean(totals), limit, "%")
    else:
        results.show(what, statistics.mean(totals), "%")
    results.show(f"{name}: standard error of that", statistics.stdev(totals) / runs ** 0.5, "%")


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
        slowdown(results, folder, "javac starting", javac, "javac 1", limit=2)
        script = node(SYSTEM_NODE, "--expose-internals", "--no-deprecation")
        slowdown(results, folder, "node starting a parser", script, "parse 80", limit=2)
        slowdown(results, folder, "node made to compile without pause", script, "compile 500",
                 runs=4)
        launched = least_seconds(NMTBPF, "-q", "--mode", "maps", "--no-perf-map", "--", *javac)
        results.show("launching a JVM instead of attaching adds, once",
                     launched - least_seconds(*javac), "s")
        times = subprocess.check_output(
            [BUILD / "drivers" / "perf_map_rewrite", folder / "perf.map", "100000", "9"])
        assert (folder / "perf.map").read_text().count("\n") == 100000
        results.at_most("rewriting a map of 100,000 entries, median",
                        statistics.median(map(float, times.split())), 100, "ms")
    results.finish()


if __name__ == "__main__":
    main()
