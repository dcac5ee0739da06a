"""How often half a minute of `nmtbpf -p PID` finds a leak of 1% of a million allocations a second.

The service keeps a set pace and sleeps between requests, so several runs can share the machine.
"""

import json
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from busy import service
from harness import build, nmtbpf
from stacks import leaks
from results import Results

SECONDS = 29  # attaching and the final report take the rest
RUNS, RUNS_WITHOUT_LEAK = 20, 10
CHURN = {"1 ms": 1000, "1 s": 1000000}
RUNS_A_CORE = 2.5


def one_run(blocks, leak_every):
    """The report, and the bytes that leaked in a second."""
    with service(blocks, pace=1000000, leak_every=leak_every) as target, \
            tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "report.json"
        before, began = int(target.ask("leaked")), time.monotonic()
        done = nmtbpf("-q", "-d", SECONDS, "--json", path, "-p", target.pid)
        assert done.returncode == 0, done.stderr
        rate = (int(target.ask("leaked")) - before) / (time.monotonic() - began)
        return json.loads(path.read_text()), rate


def rate_error(report, rate):
    """As a part of the true rate; None unless the planted leak is the first finding."""
    found = leaks(report)
    if not found or found[0]["function"] != "remember_session" or \
            report["findings"][0]["site"] != found[0]["site"]:
        return None
    return abs(found[0]["bytes_per_second"] / rate - 1)


def runs(count, blocks, leak_every):
    with ThreadPoolExecutor(int(RUNS_A_CORE * os.cpu_count())) as pool:
        return list(pool.map(lambda _: one_run(blocks, leak_every), range(count)))


def main():
    results = Results("Finding a leak in bursts")
    build("service.c")
    for lifetime, blocks in CHURN.items():
        name = f"churn of {lifetime}"
        leaking = runs(RUNS, blocks, 100)
        errors = [error for run in leaking if (error := rate_error(*run)) is not None]
        results.at_least(f"{name}: first finding, rate within 25%, of {RUNS} runs",
                         sum(error <= 0.25 for error in errors), RUNS - 1)
        results.show(f"{name}: largest error of the rate", 100 * max(errors, default=1), "%")
        results.show(f"{name}: innocent sites called leaks",
                     sum(leak["function"] != "remember_session"
                         for report, _ in leaking for leak in leaks(report)))
        clean = runs(RUNS_WITHOUT_LEAK, blocks, 0)
        results.at_most(f"{name}, no leak: runs that report one, of {RUNS_WITHOUT_LEAK}",
                        sum(bool(leaks(report)) for report, _ in clean), 0)
    results.finish()


main()
