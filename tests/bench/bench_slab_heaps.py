"""How fast the heaps of slabs are walked, and in how much memory. Arguments select builds."""

import sys
from collections import namedtuple

from harness import BUILD, MIB, run
from results import Results
from slab_heaps import all_builds

Cost = namedtuple("Cost", "seconds blocks memory")


def cost(target, how):
    # The shell forks, since a child of this process would start with its peak.
    return Cost(*map(float, run("sh", "-c", '"$@"; exit', "sh", BUILD / "drivers" / "time_walk",
                                target.pid, how).split()))


def speed(results, malloc):
    with malloc.started("fill 1024 16 1000", "thin 3 4") as target:
        results.at_most(f"{malloc}: totals by size class of 1 GB",
                        cost(target, "rough").seconds * 1000, 100, "ms")
        results.show("  with each page's occupancy", cost(target, "exact").seconds * 1000, "ms")
    with malloc.started("fill 600 64", "thin 15 16") as target:
        listing = cost(target, "list")
    results.at_least("  listing 10 million 64-byte blocks, 1 in 16 free",
                     listing.blocks / 1e6 / listing.seconds, 10, "M/s")


def scaling(results, malloc):
    costs = []
    for megabytes in 400, 4000:
        with malloc.started(f"fill {megabytes} 256", "thin 999 1000") as target:
            costs.append(cost(target, "exact"))
        results.show(f"  {megabytes} MB of 256-byte blocks", costs[-1].seconds, "s")
        results.show("    peak memory", costs[-1].memory / MIB, "MB")
    small, large = costs
    results.at_most("  time per byte, 4 GB against 400 MB", large.seconds / small.seconds / 10, 1.3,
                    "x")
    results.at_most("  memory per byte, likewise", large.memory / small.memory / 10, 1, "x")


def main():
    results = Results("Heaps of slabs (processor time of one walk)")
    for malloc in all_builds():
        if str(malloc) in sys.argv if sys.argv[1:] else malloc.thorough and not malloc.runtimes:
            speed(results, malloc)
            scaling(results, malloc)
    results.finish()


if __name__ == "__main__":
    main()
