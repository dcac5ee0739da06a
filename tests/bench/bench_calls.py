"""What tracking every call costs, beside the last release, no probes, empty probes, memleak and
heaptrack."""

import shutil
import time
from functools import partial
from statistics import median

from harness import build
from released import released_nmtbpf
from results import Results
from rigs import Rigs, best_of, greet_puppet, pair_us
from stacks import malloc_sites

ROUNDS, PAIRS, MEMLEAK_PAIRS = 21, 5_000, 1_500
SHALLOW, DEEP = 4, 16
LIBRARIES = {"jemalloc": "jemalloc", "mimalloc": "mimalloc", "tcmalloc": "tcmalloc_minimal"}
PEERS = ["native", "three empty probes", "nmtbpf", "memleak", "heaptrack"]
# Makes 12,000 rows, and with them about 50,000 allocations from dozens of stacks.
SQL = """create table t(a, b); create index i on t(b);
with recursive n(x) as (select 1 union all select x + 1 from n where x < 12000)
insert into t select x, upper(printf('%050d', x * 7919 % 12007)) from n;
select count(distinct b) from t; drop table t;""".replace("\n", " ")


def start_peers(rigs, *command):
    starters = [rigs.native, rigs.empty_probes, rigs.nmtbpf, rigs.memleak, rigs.heaptrack]
    return {name: start(*command) for name, start in zip(PEERS, starters)}


def time_pairs(targets, threads, frames):
    return best_of(ROUNDS, {
        name: partial(pair_us, target, MEMLEAK_PAIRS if name == "memleak" else PAIRS, threads,
                      frames) for name, target in targets.items()})


def check_counted(target, frames):
    """A probe that missed calls, or stopped short of the stack's end, would look fast."""
    report = target.tracker.snapshot()
    assert report["complete"], report["losses"]
    counts = [site["allocated_count"] for site in malloc_sites(report)
              if site["stack"] == "complete"
              and sum(not frame["inlined"] for frame in site["frames"]) >= frames]
    assert sum(counts) >= ROUNDS * PAIRS, counts


def judge(results, cost, name, frames):
    results.at_most("  times the empty probes'", cost[name] / cost["three empty probes"],
                    1.5 if frames == SHALLOW else 2, "x")
    results.show("  times cheaper than memleak", cost["memleak"] / cost[name], "x")


def show_peers(results, title, cost, frames):
    for name in sorted(PEERS, key=lambda name: name == "nmtbpf"):
        results.show(f"{title}: {name}", cost[name], "us")
    judge(results, cost, "nmtbpf", frames)
    results.show("  the most that three probes allow", cost["memleak"] / cost["three empty probes"],
                 "x")


def other_allocators():
    yield "glibc, operator new", build("pairs.c", compiler="g++"), True
    yield "musl, malloc", build("pairs.c", "-static", compiler="musl-gcc"), False
    for name, library in LIBRARIES.items():
        flags = "-Wl,--no-as-needed", f"-l{library}"
        yield f"{name}, malloc", build("pairs.c", *flags), True
        yield f"{name}, operator new", build("pairs.c", *flags, compiler="g++"), True


def measure_loop(results):
    with Rigs(greet_puppet) as rigs:
        peers = start_peers(rigs, build("pairs.c"))
        for title, threads, frames in [("1 thread", 1, SHALLOW), ("2 threads", 2, SHALLOW),
                                       ("16 frames", 1, DEEP)]:
            show_peers(results, title, time_pairs(peers, threads, frames), frames)
            check_counted(peers["nmtbpf"], frames)
        baselines = {name: peers[name] for name in ("three empty probes", "memleak")}
        for name, program, private in other_allocators():
            with Rigs(greet_puppet) as own:
                target = own.nmtbpf(program, private=private)
                cost = time_pairs({**baselines, name: target}, 1, DEEP)
                check_counted(target, DEEP)
            results.show(f"16 frames: nmtbpf on {name}", cost[name], "us")
            judge(results, cost, name, DEEP)


def growth_us(target):
    """A malloc that its thread's cache cannot serve, and that leaves by other exits."""
    began = time.perf_counter()
    target.ask(f"hold {PAIRS} 48")
    return (time.perf_counter() - began) * 1e6 / PAIRS


def times_the_release(program, private, timing):
    """The median of the rounds' ratios: the two take turns, so that a slow spell hits both."""
    with Rigs(greet_puppet) as rigs:
        now = rigs.nmtbpf(program, private=private)
        before = rigs.nmtbpf(shutil.copy(program, rigs.root), private=private,
                             program=released_nmtbpf())
        ratio = median(timing(now) / timing(before) for _ in range(2 * ROUNDS))
        report = now.tracker.snapshot()
    assert report["complete"], report["losses"]
    assert report["total"]["malloc"]["allocated_count"] >= 2 * ROUNDS * PAIRS
    return ratio


def measure_release(results):
    title, pair = "times the last release's", partial(pair_us, count=PAIRS, frames=DEEP)
    results.at_most(f"{title}: glibc, malloc", times_the_release(build("pairs.c"), True, pair), 1.1,
                    "x")
    results.show(f"{title}: glibc, a growing heap",
                 times_the_release(build("pairs.c"), True, growth_us), "x")
    for name, program, private in other_allocators():
        results.show(f"{title}: {name}", times_the_release(program, private, pair), "x")


def query_us(target):
    began = time.perf_counter()
    assert target.ask(SQL) == "12000"
    return (time.perf_counter() - began) * 1e6


def measure_sqlite(results):
    rounds = 5
    with Rigs(lambda target: target.ask("select 0;")) as rigs:
        peers = start_peers(rigs, "/usr/bin/sqlite3", ":memory:")
        took = best_of(rounds, {name: partial(query_us, target) for name, target in peers.items()})
        report = peers["nmtbpf"].tracker.snapshot()
    assert report["complete"], report["losses"]
    pairs = report["total"]["malloc"]["allocated_count"] / rounds
    results.show("sqlite3: allocations in a query", pairs)
    for name in PEERS:
        results.show(f"sqlite3, a query: {name}", took[name] / 1000, "ms")
    cost = {name: (took[name] - took["native"]) / pairs for name in PEERS}
    results.show("sqlite3, added to a pair: nmtbpf", cost["nmtbpf"], "us")
    judge(results, cost, "nmtbpf", DEEP)


def main():
    results = Results("A malloc/free pair, in --mode exact")
    measure_release(results)
    measure_loop(results)
    measure_sqlite(results)
    results.finish()


if __name__ == "__main__":
    main()
