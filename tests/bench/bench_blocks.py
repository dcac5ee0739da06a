"""How nmtbpf's memory and costs grow with the number of live blocks."""

import time
from functools import partial

from harness import build
from puppets import live
from results import Results
from rigs import Rigs, best_of, each_us, greet_puppet, pair_us, peak_footprint, thread_ms

FEW, MANY = 300_000, 3_000_000
# Both heaps take 96 MB, since the cost of reading smaps follows the pages, not the blocks.
SIZES = {FEW: 312, MANY: 24}
ROUNDS, CALLS = 15, 10_000
INTERVAL_MS, REFRESH_SECONDS = 100, 5
FLAT = 1.25


def measure_memory(results, targets):
    empty = {count: sum(peak_footprint(target.tracker)) for count, target in targets.items()}
    for count, target in targets.items():
        target.ask(f"hold {count} {SIZES[count]}")
        assert live(target.tracker.snapshot()["total"])[1] == count
        results.at_most(f"added for each of {count:,} live blocks",
                        (sum(peak_footprint(target.tracker)) - empty[count]) / count, 128, "bytes")


def compare(results, what, cost, unit):
    for count in (FEW, MANY):
        results.show(f"{what}, {count:,} live blocks", cost[count], unit)
    results.at_most("  for ten times the blocks", cost[MANY] / cost[FEW], FLAT, "x")


def measure_calls(results, targets, natives):
    compare(results, "a malloc/free pair", best_of(ROUNDS, {
        count: partial(pair_us, target, CALLS) for count, target in targets.items()}), "us")

    # These miss the processor's caches even untracked, so that part is taken off.
    cost = best_of(ROUNDS, {target: partial(each_us, target, "replace", CALLS)
                            for target in [*targets.values(), *natives.values()]})
    compare(results, "added to replacing a random block",
            {count: cost[targets[count]] - cost[natives[count]] for count in targets}, "us")


def measure_refreshes(results, targets):
    """Heap walks are left out: they have a thread and a budget of their own."""
    before = {count: thread_ms(target.tracker.pid) for count, target in targets.items()}
    time.sleep(REFRESH_SECONDS)
    spent = {count: thread_ms(target.tracker.pid) - before[count]
             for count, target in targets.items()}
    refreshes = REFRESH_SECONDS * 1000 / INTERVAL_MS
    compare(results, "a refresh", {count: (ms.total() - ms["heap-walk"]) / refreshes
                                   for count, ms in spent.items()}, "ms")


def main():
    results = Results("Memory, and many live blocks, in --mode exact")
    with Rigs(greet_puppet) as rigs:
        program = build("pairs.c")
        natives = {count: rigs.native(program) for count in (FEW, MANY)}
        for count, target in natives.items():
            target.ask(f"hold {count} {SIZES[count]}")
        targets = {count: rigs.nmtbpf(program, options=["-i", f"{INTERVAL_MS}ms"])
                   for count in (FEW, MANY)}
        measure_memory(results, targets)
        measure_calls(results, targets, natives)
        measure_refreshes(results, targets)
        assert all(target.tracker.snapshot()["complete"] for target in targets.values())
    results.finish()


if __name__ == "__main__":
    main()
