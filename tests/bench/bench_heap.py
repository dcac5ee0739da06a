"""How fast heaps are walked, in how much memory, and what walking costs in a continuous run."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from harness import GIB, MIB, NMTBPF
from heaps import PAGE, drive, only_heap, segment, shapes, walk
from released import released_nmtbpf
from results import Results

BLOCK = 248
# Allowed for buffers of fixed size that a small heap leaves untouched.
CONSTANT = MIB // 2


def timed_walk(*args, program=NMTBPF):
    """The least seconds and the least peak memory of three runs that write every page's byte."""
    runs = []
    for _ in range(3):
        start = time.monotonic()
        # A child of this process would start with its peak.
        done = subprocess.run(["/usr/bin/time", "-f", "%M", program, "heap", "-q", "--json",
                               os.devnull, *map(str, args)], check=True, stderr=subprocess.PIPE)
        runs.append((time.monotonic() - start, int(done.stderr) * 1024))
    return tuple(map(min, zip(*runs)))


def blocks_a_second(results, what, target, kind):
    heap = only_heap(walk("-p", target.pid), kind)
    millions = (heap["used_count"] + heap["free_count"]) / 1e6
    results.at_least(what, millions / timed_walk("-p", target.pid)[0], 10, "M/s")
    results.show("  the release",
                 millions / timed_walk("-p", target.pid, program=released_nmtbpf())[0], "M/s")


def speed(results, folder):
    with shapes() as target:
        target.do("fill", 10**7, 56, 16)
        blocks_a_second(results, "glibc, 10 million 64-byte blocks, 1 in 16 in a fastbin", target,
                        "glibc")
    with segment("file", folder / "dense", 700 * MIB) as target:
        target.do("fill", 10**7, 56)
        blocks_a_second(results, "Boost, 10 million 64-byte blocks", target, "boost-rbtree")
    (folder / "dense").unlink()


def scaling(results):
    small, large = 400 * MIB, 4 * GIB
    with shapes() as target:
        target.do("fill", small // (BLOCK + 8), BLOCK, 1000)
        small_seconds, small_memory = timed_walk("-p", target.pid)
        share, stop_ms, heaps = map(float, drive("watch", target.pid, 10).split())
        assert heaps == 1
        target.do("fill", (large - small) // (BLOCK + 8), BLOCK, 1000)
        large_seconds, large_memory = timed_walk("-p", target.pid)
    results.show("400 MB of 256-byte blocks", small_seconds, "s")
    results.show("4 GB of 256-byte blocks", large_seconds, "s")
    results.at_most("time per byte, 4 GB against 400 MB",
                    large_seconds / large / (small_seconds / small), 1.3, "x")
    results.show("peak memory at 400 MB", small_memory / MIB, "MB")
    results.at_most("peak memory at 4 GB (limit: 2 bytes a further page + 0.5 MB)",
                    large_memory / MIB,
                    (small_memory + 2 * (large - small) / PAGE + CONSTANT) / MIB, "MB")
    results.at_most("share of a core, walking 400 MB continuously", share * 100, 5, "%")
    results.show("cancelling that", stop_ms, "ms")


def sparse(results, folder):
    with segment("file", folder / "sparse", 64 * GIB) as target:
        target.do("mix", 100000)
        for name, args in ("process", ["-p", target.pid]), ("file", [folder / "sparse"]):
            seconds, memory = timed_walk(*args)
            results.at_most(f"mostly empty 64 GB segment, from the {name}", seconds, 2, "s")
            results.show("  peak memory", memory / MIB, "MB")


def main():
    results = Results("Heap walks (the whole `nmtbpf heap` command)")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        speed(results, Path(folder))
        scaling(results)
        sparse(results, Path(folder))
    results.finish()


if __name__ == "__main__":
    main()
