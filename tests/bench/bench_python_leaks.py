"""How often the default mode names the function behind a leak of Python's small objects.

Usage: bench_python_leaks.py [FIRST_SEED [COUNT]]. PYTHONS lists interpreters, parted by colons."""

import json
import os
import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import TARGETS, nmtbpf
from puppets import started
from python_heaps import DEBIANS_PYTHON
from results import Results

SECONDS = 30
AT_ONCE = 8
LEAKS = ["leak_sessions", "leak_strings", "leak_nodes", "leak_rows"]
BYSTANDERS = ["parse", "pair_up", "cache", "make_cycles"]


def run_service(seed):
    """Its leak, if a line can be told for that; and the functions that each finding names."""
    generator = random.Random(seed)
    leak = generator.choice([*LEAKS, *LEAKS, "leak_pairs", None])
    steps = generator.sample(BYSTANDERS, generator.randint(1, 4))
    is_busy = seed % AT_ONCE == 0
    steps += [f"{leak}/{generator.choice([20, 50] if is_busy else [1, 2, 3])}"] * bool(leak)
    python = generator.choice(os.environ.get("PYTHONS", DEBIANS_PYTHON).split(":"))
    with tempfile.TemporaryDirectory() as folder, started(
            python, TARGETS / "python_leaks.py", *steps, *["busy"] * is_busy) as target:
        path = Path(folder) / "report.json"
        nmtbpf("-q", "--json", path, "--duration", SECONDS, "-p", target.pid)
        texts = [finding["text"] for finding in json.loads(path.read_text())["findings"]
                 if finding["kind"] == "leak" and finding["owner"]
                 and not finding["owner"]["module"]]
    is_right = [f"{leak} at " in text and not text.startswith(tuple(BYSTANDERS)) for text in texts]
    print(seed, python, *steps, *["busy"] * is_busy, is_right, *[text[:90] for text in texts])
    return leak in LEAKS, any(is_right), not all(is_right)


def main(first=0, count=3 * AT_ONCE):
    results = Results("Leaks of Python's small objects")
    with ThreadPoolExecutor(AT_ONCE) as pool:
        outcomes = list(pool.map(run_service, range(first, first + count)))
    named = [is_right for can_be_told, is_right, _ in outcomes if can_be_told]
    results.at_least("Leaks whose function is named", 100 * sum(named) / len(named), 95, "%")
    results.at_most("Services with an innocent function named",
                    100 * sum(outcome[2] for outcome in outcomes) / count, 1, "%")
    results.finish()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
