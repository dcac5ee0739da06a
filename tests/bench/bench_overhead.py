"""What a minute of `nmtbpf -p PID`, with no option, costs a service that works flat out."""

import csv
import socket
import statistics
import subprocess
import tempfile
import time

from busy import service
from harness import NMTBPF, Process, Tracker, build, wait_for
from puppets import breakpoints_in
from results import Results
from rigs import Rigs, greet_puppet
from stacks import run

TRACKED_SECONDS, NATIVE_SECONDS, PEER_SECONDS = 60, 15, 5
ALLOCATIONS_A_SECOND = 1e6
CHURN = {"1 ms": 1000, "1 s": 1000000}


def service_speed(target, seconds):
    """Allocations a second, and the 99th percentile of a request's time in microseconds."""
    target.ask("p99")
    before, began = int(target.ask("allocations")), time.monotonic()
    time.sleep(seconds)
    rate = (int(target.ask("allocations")) - before) / (time.monotonic() - began)
    return rate, int(target.ask("p99"))


def tune_work(target):
    """Gives the service as much to compute as leaves it a million allocations a second."""
    work = 500
    for _ in range(4):
        target.ask(f"work {work}")
        work = round(work * service_speed(target, 0.5)[0] / ALLOCATIONS_A_SECOND)
    target.ask(f"work {work}")
    return work


def compare(results, name, pid, speed):
    """`speed` measures for a time. The native figure is the mean of one before and one after."""
    before = speed(NATIVE_SECONDS)
    with Process(NMTBPF, "-p", pid, stdout=subprocess.DEVNULL) as tracker:
        tracked = speed(TRACKED_SECONDS)
        tracker.popen.terminate()
        assert tracker.wait() == 0
    after = speed(NATIVE_SECONDS)
    native = [statistics.mean(pair) for pair in zip(before, after)]
    results.show(f"{name}: native", native[0] / 1000, "k/s")
    results.at_most(f"{name}: throughput lost", 100 * (1 - tracked[0] / native[0]), 5, "%")
    results.show(f"{name}: native after detaching, over before", after[0] / before[0], "x")
    results.show(f"{name}: p99 native", native[1], "us")
    results.show(f"{name}: p99 tracked", tracked[1], "us")
    return native[0]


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
        with service(blocks, leak_every=100) as target:
            work = tune_work(target)
            native = compare(results, f"service, churn of {lifetime}", target.pid,
                             lambda seconds, target=target: service_speed(target, seconds))
        for peer in ("memleak", "heaptrack") if blocks == 1000 else ():
            with Rigs(greet_puppet) as rigs:
                target = getattr(rigs, peer)(build("service.c"))
                for command in (f"work {work}", "leak_every 100", f"start {blocks}"):
                    target.ask(command)
                results.show(f"service under {peer}: slowdown",
                             native / service_speed(target, PEER_SECONDS)[0], "x")


class Redis:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        self.address = ["-h", "127.0.0.1", "-p", port]
        self.command = ["/usr/bin/redis-server", "--bind", "127.0.0.1", "--port", port,
                        "--save", ""]

    @staticmethod
    def greet(server):
        wait_for(lambda: "Ready to accept" in server.read_line(), "redis to start")

    def speed(self, seconds, requests=100000):
        """Requests a second, and the mean of redis-benchmark's 99th percentiles."""
        rounds, deadline = [], time.monotonic() + seconds
        while time.monotonic() < deadline:
            rounds += csv.DictReader(run("redis-benchmark", *self.address, "-t", "set", "-n",
                                         requests, "-r", 100000, "--csv").splitlines())
        return (statistics.harmonic_mean(float(row["rps"]) for row in rounds),
                statistics.mean(1000 * float(row["p99_latency_ms"]) for row in rounds))


def bench_redis(results):
    redis = Redis()
    with Rigs(redis.greet) as rigs:
        server = rigs.native(*redis.command, private=False)
        redis.speed(3)
        native = compare(results, "redis-server", server.pid, redis.speed)
    for peer, options in {"memleak": {"library": "libjemalloc.so.2"}, "heaptrack": {}}.items():
        with Rigs(redis.greet) as rigs:
            getattr(rigs, peer)(*redis.command, **options)
            results.show(f"redis-server under {peer}: slowdown",
                         native / redis.speed(PEER_SECONDS, 20000)[0], "x")
            if peer == "heaptrack":
                run("redis-cli", *redis.address, "shutdown")


def main():
    results = Results("Overhead on a busy service")
    bench_change_of_mode(results)
    bench_service(results)
    bench_redis(results)
    results.finish()


main()
