"""What half a minute of `nmtbpf -p PID` makes of seeded Python services, by where they leak to.

The seeds are chosen as for bench_growth.py. The true rate comes from weighing the leak's items.
"""

import json
import os
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from growing_python import accused, draw, is_right, running, true_rate
from harness import nmtbpf
from results import Results

SECONDS = 29  # attaching and the final report take the rest
RUNS_A_CORE = 4
FIRST = int(os.environ.get("GROWTH_FIRST", 3000))
SEEDS = list(map(int, os.environ.get("GROWTH_SEEDS", "").split())) or \
    range(FIRST, FIRST + int(os.environ.get("GROWTH_COUNT", 100)))


def outcome(service, report, wanted):
    """One leak may be in two heaps, each with a finding."""
    rising = [each for each in report["findings"] if each["kind"] in ("leak", "growth")]
    if accused(service, report):
        return "accused"
    if not service.leaks:
        return "right"
    if not rising or rising[0] is not report["findings"][0]:
        return "outranked" if rising else "silent"
    if not is_right(service, report, rising[0]):
        return "unexplained"
    rate = sum(each["bytes_per_second"] or 0 for each in rising if is_right(service, report, each))
    return "right" if abs(rate / wanted - 1) <= 0.25 else "rate off"


def one_run(seed):
    service = draw(seed)
    rate = true_rate(service)
    with running(service) as target, tempfile.TemporaryDirectory() as folder:
        path = Path(os.environ.get("GROWTH_REPORTS", folder)) / f"python-{seed}.json"
        done = nmtbpf("-q", "-d", SECONDS, "--json", path, "-p", target.pid)
        assert done.returncode == 0, done.stderr
        report = json.loads(path.read_text())
    result = outcome(service, report, rate)
    if result != "right":
        print(f"seed {seed}: {result}; {rate:.0f} B/s of {service}",
              *(finding["text"] for finding in report["findings"][:3]), sep="\n    ", flush=True)
    return service, result


def main():
    results = Results("Naming the cause of growth in Python")
    with ThreadPoolExecutor(RUNS_A_CORE * os.cpu_count()) as pool:
        runs = list(pool.map(one_run, SEEDS))
    by_place = defaultdict(Counter)
    for service, result in runs:
        by_place[service.place][result] += 1
    for place, counts in sorted(by_place.items()):
        print(f"{place:<22}", ", ".join(f"{result} {count}" for result, count in counts.items()))
    leaking = [result for service, result in runs if service.leaks]
    results.at_least(f"right cause first, rate within 25%, of {len(leaking)} leaks",
                     100 * leaking.count("right") / max(len(leaking), 1), 95, "%")
    results.at_most(f"innocent code accused, of {len(runs)} runs",
                    100 * sum(result == "accused" for _, result in runs) / len(runs), 1, "%")
    results.finish()


main()
