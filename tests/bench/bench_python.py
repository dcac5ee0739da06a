"""What Python's frames cost, beside memray and tracemalloc.

Usage: bench_python.py [PYTHON]. By default that is the one with memray which `make test-runtimes`
installs, or else Debian's. A service's cost is its processor time a request, over its twin's."""

import subprocess
import sys
from functools import partial

from harness import TARGETS, Tracker, build, functions
from python_heaps import DEBIANS_PYTHON, conda_python
from results import Results
from rigs import Rigs, best_of, greet_puppet, pair_us, trade_cores

FRAMES, ROUNDS, PAIRS = 20, 41, 1000
SECONDS, PEER_SECONDS = 60, 5
SERVICE = [TARGETS / "python_leaks.py", "busy", "parse", "pair_up", "cache", "make_cycles"]
PEERS = {
    "tracemalloc": ["-X", f"tracemalloc={FRAMES + 1}"],
    "memray --native": ["-m", "memray", "run", "-q", "-f", "-o", "/dev/null", "--native"],
    "the same with small objects": ["-m", "memray", "run", "-q", "-f", "-o", "/dev/null",
                                    "--native", "--trace-python-allocators"],
}


def measure_pairs(results, python, peers):
    script = [TARGETS / "python_pairs.py", build("python_pairs.c", "-shared", "-fPIC")]
    with Rigs(greet_puppet) as rigs:
        targets = {"native frames, nmtbpf": rigs.nmtbpf(build("pairs.c")),
                   "Python's frames, nmtbpf": rigs.nmtbpf(python, *script),
                   **{name: rigs.native(python, *peers[name], *script) for name in [*peers][:2]}}
        cost = best_of(ROUNDS, {name: partial(pair_us, target, PAIRS, 1, FRAMES)
                                for name, target in targets.items()})
        sites = targets["Python's frames, nmtbpf"].tracker.snapshot()["sites"]
    assert ROUNDS * PAIRS <= sum(site["allocated_count"] for site in sites
                                 if functions(site).count("descend") == FRAMES - 1)
    for name in targets:
        results.show(f"A pair beneath {FRAMES} frames: {name}", cost[name], "us")
    results.at_most("  Python's over the native ones'",
                    cost["Python's frames, nmtbpf"] / cost["native frames, nmtbpf"], 1.5, "x")


def slowdown(target, twin, seconds):
    def progress():
        return [[float(word) for word in each.ask("").split()] for each in (target, twin)]

    before = progress()
    trade_cores([target, twin], seconds)
    cost, usual = ((end[1] - start[1]) / (end[0] - start[0])
                   for start, end in zip(before, progress()))
    return cost / usual


def measure_service(results, python, peers):
    for title, leak in [("A busy service", []), ("The same with a leak", ["leak_sessions/50"])]:
        with Rigs(greet_puppet) as rigs:
            target, twin = (rigs.native(python, *SERVICE, *leak) for _ in range(2))
            usual = slowdown(target, twin, 3 * PEER_SECONDS)
            with Tracker(target.folder, "-p", target.pid) as tracker:
                cost = slowdown(target, twin, SECONDS) / usual
                report = tracker.stop()
        results.at_most(f"{title}: the default's cost", 100 * (cost - 1), 3, "%")
        results.show("  by nmtbpf's own meter", report["overhead_percent"], "%")
    for name, options in peers.items():
        with Rigs(greet_puppet) as rigs:
            target, twin = rigs.native(python, *options, *SERVICE), rigs.native(python, *SERVICE)
            results.show(f"A busy service: {name}",
                         100 * (slowdown(target, twin, PEER_SECONDS) - 1), "%")


def main(python=None):
    python = python or next(filter(lambda path: path.exists(), [conda_python("libraries")]),
                            DEBIANS_PYTHON)
    has_memray = not subprocess.run([python, "-c", "import memray"], capture_output=True).returncode
    peers = dict([*PEERS.items()][:None if has_memray else 1])
    results = Results(f"Python's frames, on {python}")
    measure_pairs(results, python, peers)
    measure_service(results, python, peers)
    results.finish()


if __name__ == "__main__":
    main(*sys.argv[1:])
