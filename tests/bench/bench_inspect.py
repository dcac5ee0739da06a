"""How long `nmtbpf inspect` takes, in how much memory, and what the target loses meanwhile."""

import json
import os
import subprocess
import time

from harness import GIB, MIB, NMTBPF, Process, build
from hoards import hoard, restless
from results import Results

BLOCKS = 10**7
# What an inspection of an empty heap takes: libbpf and the kernel's types, mostly.
CONSTANT = 16 * MIB
ROUNDS = 5


def timed(target, runs=3):
    """The least seconds and peak memory of some runs, and the number of blocks."""
    results = []
    for _ in range(runs):
        start = time.monotonic()
        done = subprocess.run(["/usr/bin/time", "-f", "%M", NMTBPF, "inspect", "-q", "--json", "-",
                               "-p", str(target.pid)], check=True, capture_output=True)
        results.append((time.monotonic() - start, int(done.stderr.split()[-1]) * 1024,
                        json.loads(done.stdout)["objects"]["count"]))
    return tuple(map(min, zip(*results)))


def ten_million(results, what, target):
    seconds, memory, blocks = timed(target)
    results.at_most(f"10 million blocks: {what}", seconds * BLOCKS / blocks, 5, "s")
    results.at_most("  memory for each", (memory - CONSTANT) / blocks, 40, "B")


def speed(results):
    with restless(f"cache_at_rest {BLOCKS // 3}") as target:
        ten_million(results, "a list and a hash table of strings", target)
    with restless(f"cache {BLOCKS // 3}") as target:
        ten_million(results, "the same, in use", target)
    with hoard(2, BLOCKS * 6 // 10) as target:
        ten_million(results, "14 containers filled in random order", target)


def scaling(results):
    per_byte = []
    for size in 400 * MIB, 4 * GIB:
        with restless(f"cache_at_rest {size // 245}") as target:
            seconds, _, blocks = timed(target, 2)
        results.show(f"{size // MIB} MB in {blocks / 1e6:.0f} million blocks", seconds, "s")
        per_byte.append(seconds / size)
    results.at_most("time per byte, 4 GB against 400 MB", per_byte[1] / per_byte[0], 1.3, "x")


def throughput(results):
    def rate(work):
        before, start = int(target.ask("count 0")), time.monotonic()
        work()
        return (int(target.ask("count 0")) - before) / (time.monotonic() - start)

    def look():
        subprocess.run([NMTBPF, "inspect", "-q", "--json", os.devnull, "-p", str(target.pid)],
                       check=True)

    with Process(build("restless.cpp")) as target:
        target.read_line()
        target.ask(f"cache_flat_out {BLOCKS // 10}")
        ratios = sorted(rate(look) / rate(lambda: time.sleep(2)) for _ in range(ROUNDS))
    results.at_most("throughput that a busy cache loses meanwhile", 100 - 100 * ratios[ROUNDS // 2],
                    5, "%")


def main():
    results = Results("Inspections (the whole `nmtbpf inspect` command)")
    speed(results)
    scaling(results)
    throughput(results)
    results.finish()


if __name__ == "__main__":
    main()
