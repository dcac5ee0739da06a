"""Real programs that have been running for a while, to attach to late."""

import os
import subprocess
from contextlib import contextmanager

from harness import BUILD, BUILT, TARGETS, Process, resident, run, wait_for
from puppets import proc_bytes, started

LATE = TARGETS / "late"


@contextmanager
def python(program="/usr/bin/python3", **options):
    with started(program, LATE / "service.py", **options) as target:
        target.ask("warm_up()")
        yield target


@contextmanager
def node(program="node"):
    with started(program, "--expose-gc", LATE / "service.js") as target:
        target.ask("warmUp()")
        yield target


def build_go(compiler="go", name="service", strip=True):
    """A static program."""
    program = BUILT / "go" / name
    env = {**os.environ, "CGO_ENABLED": "0", "GOCACHE": str(BUILD / "targets" / "go" / "cache")}
    subprocess.run([compiler, "build", f"-ldflags={'-s -w' * strip}", "-o", program,
                    LATE / "service.go"], env=env, check=True)
    return program


@contextmanager
def go(program=None):
    with started(program or build_go()) as target:
        target.ask("warm_up")
        yield target


def redis_command(target, *words):
    return run("redis-cli", "-s", target.socket, *words)


@contextmanager
def redis(folder):
    socket = folder / "redis.sock"
    with Process("redis-server", "--port", 0, "--unixsocket", socket, "--save", "", "--dir", folder,
                 "--enable-debug-command", "yes", stdout=subprocess.DEVNULL) as target:
        target.socket = socket
        wait_for(socket.exists, "redis-server to listen")
        redis_command(target, "debug", "populate", 400_000, "small", 100)
        redis_command(target, "debug", "populate", 500, "large", 50_000)
        yield target


def settled_snapshot(tracker, pid):
    """A report, and the Rss of smaps_rollup, which was the same before and after it."""
    def attempt():
        before = proc_bytes(pid, "smaps_rollup", "Rss")
        report = tracker.snapshot()
        return (report, before) if before == proc_bytes(pid, "smaps_rollup", "Rss") else None
    return wait_for(attempt, "the target's Rss to hold still")


def explained(report, rss):
    """How far the categories' sum is from Rss, and Unknown, both as shares of Rss."""
    total = sum(entry["resident_bytes"] for entry in report["categories"])
    return abs(total - rss) / rss, resident(report, "Unknown") / rss
