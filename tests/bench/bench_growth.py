"""What half a minute of `nmtbpf -p PID` makes of seeded services, by the shape of their leak.

The services keep a set pace, so several share the machine. GROWTH_FIRST and GROWTH_COUNT choose the
seeds, or GROWTH_SEEDS lists them. Those below 3000 are the ones that the estimator was tuned on.
"""

import json
import os
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from growing import accused, draw, is_right, running, true_rate
from harness import KIB, build, nmtbpf
from results import Results

SECONDS = 29  # attaching and the final report take the rest
RUNS_A_CORE = 3
FIRST = int(os.environ.get("GROWTH_FIRST", 3000))
SEEDS = list(map(int, os.environ.get("GROWTH_SEEDS", "").split())) or \
    range(FIRST, FIRST + int(os.environ.get("GROWTH_COUNT", 100)))


def kind_of(service):
    if service.shape != "blocks":
        return service.shape
    size = service.leak.least
    return "blocks under 4 KB" if size < 4 * KIB else \
        "blocks under 256 KB" if size < 256 * KIB else "larger blocks"


def outcome(service, report):
    first = next(iter(report["findings"]), None)
    if accused(report):
        return "accused"
    if not service.leaks:
        return "right"
    if not first or first["kind"] not in ("leak", "growth"):
        return "outranked" if any(f["kind"] in ("leak", "growth") for f in report["findings"]) \
            else "silent"
    if first["kind"] == "growth" or not is_right(report, first):
        return "unexplained"
    error = abs(first["bytes_per_second"] / true_rate(service) - 1)
    return "right" if error <= 0.25 else "rate off"


def holds_truth(service, report):
    """Whether the first finding's margin does; None if it has none."""
    first = next(iter(report["findings"]), {"kind": None})
    if first["kind"] != "leak" or not report["estimated"] or not first["margin_bytes_per_second"]:
        return None
    return abs(first["bytes_per_second"] - true_rate(service)) <= first["margin_bytes_per_second"]


def one_run(seed):
    service = draw(seed)
    with running(service) as target, tempfile.TemporaryDirectory() as folder:
        path = Path(os.environ.get("GROWTH_REPORTS", folder)) / f"{seed}.json"
        done = nmtbpf("-q", "-d", SECONDS, "--json", path, "-p", target.pid)
        assert done.returncode == 0, done.stderr
        report = json.loads(path.read_text())
    result = outcome(service, report)
    if result != "right":
        print(f"seed {seed}: {result}; {true_rate(service):.0f} B/s of {service}",
              *(finding["text"] for finding in report["findings"][:2]), sep="\n    ", flush=True)
    return service, result, holds_truth(service, report)


def main():
    results = Results("Naming the cause of growth")
    build("growing.c")
    with ThreadPoolExecutor(RUNS_A_CORE * os.cpu_count()) as pool:
        runs = list(pool.map(one_run, SEEDS))
    by_kind = defaultdict(Counter)
    for service, result, _ in runs:
        by_kind[kind_of(service)][result] += 1
    for kind, counts in sorted(by_kind.items()):
        print(f"{kind:<22}", ", ".join(f"{result} {count}" for result, count in counts.items()))
    leaking = [result for service, result, _ in runs if service.leaks]
    margins = [held for _, _, held in runs if held is not None]
    results.at_least(f"right cause first, rate within 25%, of {len(leaking)} leaks",
                     100 * leaking.count("right") / max(len(leaking), 1), 95, "%")
    results.at_most(f"innocent code accused, of {len(runs)} runs",
                    100 * sum(result == "accused" for _, result, _ in runs) / len(runs), 1, "%")
    results.at_least(f"margins that hold the rate, of {len(margins)}",
                     100 * sum(margins) / max(len(margins), 1), 95, "%")
    results.finish()


main()
