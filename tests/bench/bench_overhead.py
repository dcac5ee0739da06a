"""What a minute of `nmtbpf -p PID`, with no option, costs a service that works flat out.

A machine's speed can drift by far more than 5% in a minute. So an untracked twin runs at the same
time on another core, and the two change cores several times a second. nmtbpf's own threads take
from both alike, and are shown apart.
"""

import csv
import os
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from busy import service
from harness import NMTBPF, Process, Tracker, build, run, wait_for
from puppets import breakpoints_in
from results import Results
from rigs import CORES, Rigs, greet_puppet, pin, trade_cores
from stacks import free_port

TRACKED_SECONDS, UNTRACKED_SECONDS, PEER_SECONDS = 60, 20, 4
ALLOCATIONS_A_SECOND = 1e6
CHURN = {"1 s": 1000000, "1 ms": 1000}


def service_speeds(targets, seconds):
    """For each: allocations a second, and the 99th percentile of a request in microseconds."""
    for target in targets:
        target.ask("p99")
    before, began = [int(target.ask("allocations")) for target in targets], time.monotonic()
    trade_cores(targets, seconds)
    took = time.monotonic() - began
    rates = [(int(target.ask("allocations")) - count) / took
             for target, count in zip(targets, before)]
    return [(rate, int(target.ask("p99"))) for rate, target in zip(rates, targets)]


def tune_work(targets):
    """Gives them as much to compute as leaves a million allocations a second."""
    work = 500
    for _ in range(4):
        for target in targets:
            target.ask(f"work {work}")
        tuned, work = work, round(work * service_speeds(targets, 0.5)[0][0] / ALLOCATIONS_A_SECOND)
    return tuned


def compare(results, name, pid, speeds):
    """`speeds` measures the target and its twin for a time."""
    with Process(NMTBPF, "-p", pid, stdout=subprocess.DEVNULL) as tracker:
        tracked, twin = speeds(TRACKED_SECONDS)
        before = os.times()
        tracker.popen.terminate()
        assert tracker.wait() == 0
        daemon_seconds = sum(os.times()[2:4]) - sum(before[2:4])
    detached, twin_then = speeds(UNTRACKED_SECONDS)
    results.show(f"{name}: untracked", twin[0] / 1000, "k/s")
    results.at_most("  throughput lost", 100 * (1 - tracked[0] / twin[0]), 3, "%")
    results.show("  the same after detaching", 100 * (1 - detached[0] / twin_then[0]), "%")
    results.show("  p99 untracked", twin[1], "us")
    results.show("  p99 tracked", tracked[1], "us")
    results.at_most("  nmtbpf's own processor time", 100 * daemon_seconds / TRACKED_SECONDS, 3, "%")
    return twin[0]


def bench_change_of_mode(results):
    """The limit is 50 ms of probes in a second, so it is reached after 50 ms at the soonest."""
    with service(1000, pace=100) as target, tempfile.TemporaryDirectory() as folder, \
            Tracker(folder, "-p", target.pid) as tracker:
        exact = breakpoints_in(target.pid)
        began = time.monotonic()
        target.ask("pace 0")
        wait_for(lambda: breakpoints_in(target.pid) < exact, "the probes to go")
        results.at_most("from a sudden load to the first probes gone",
                        1000 * (time.monotonic() - began), 50 + 100, "ms")
        assert tracker.stop()["estimated"]


def bench_service(results):
    for lifetime, blocks in CHURN.items():
        with service(blocks, leak_every=100, work=500) as target, \
                service(blocks, leak_every=100, work=500) as twin:
            pair = [target, twin]
            work = tune_work(pair)
            native = compare(results, f"service, churn of {lifetime}", target.pid,
                             lambda seconds, pair=pair: service_speeds(pair, seconds))
        for peer in ("memleak", "heaptrack") if blocks == 1000 else ():
            with Rigs(greet_puppet) as rigs:
                target = getattr(rigs, peer)(build("service.c"))
                for command in (f"work {work}", "leak_every 100", f"start {blocks}"):
                    target.ask(command)
                results.show(f"  slowdown under {peer}",
                             native / service_speeds([target], PEER_SECONDS)[0][0], "x")


class Redis:
    """A server, which shares one core with its client."""

    def __init__(self, rigs, rig="native", **options):
        port = free_port()
        self.address = ["-h", "127.0.0.1", "-p", port]
        getattr(rigs, rig)("/usr/bin/redis-server", "--bind", "127.0.0.1", "--port", port,
                           "--save", "", **options)
        self.pid = int(run("redis-cli", *self.address, "info").split("process_id:")[1].split()[0])

    @staticmethod
    def greet(server):
        wait_for(lambda: "Ready to accept" in server.read_line(), "redis to start")

    def round(self, core):
        pin(self.pid, core)
        row, = csv.DictReader(run("taskset", "-c", core, "redis-benchmark", *self.address, "-t",
                                  "set", "-n", 5000, "-r", 100000, "--csv").splitlines())
        return float(row["rps"]), 1000 * float(row["p99_latency_ms"])


def redis_speeds(servers, seconds):
    """For each: requests a second, and the mean of redis-benchmark's 99th percentiles."""
    rounds, deadline = [], time.monotonic() + seconds
    with ThreadPoolExecutor() as pool:
        while time.monotonic() < deadline or len(rounds) % 2:
            cores = CORES[::-1] if len(rounds) % 2 else CORES
            rounds.append(list(pool.map(Redis.round, servers, cores)))
    return [(statistics.harmonic_mean(rate for rate, _ in own),
             statistics.mean(p99 for _, p99 in own)) for own in zip(*rounds)]


def bench_redis(results):
    with Rigs(Redis.greet) as rigs:
        pair = [Redis(rigs), Redis(rigs)]
        redis_speeds(pair, 4)
        compare(results, "redis-server", pair[0].pid, lambda seconds: redis_speeds(pair, seconds))
        # memleak cannot attach to jemalloc at all.
        traced = Redis(rigs, "heaptrack")
        slowed, native = redis_speeds([traced, pair[1]], PEER_SECONDS)
        run("redis-cli", *traced.address, "shutdown")
        results.show("  slowdown under heaptrack", native[0] / slowed[0], "x")


def main():
    results = Results("Overhead on a busy service")
    bench_change_of_mode(results)
    bench_service(results)
    bench_redis(results)
    results.finish()


main()
