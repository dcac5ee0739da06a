"""Drives tests/targets/planted.c, and checks that a report adds up."""

import pytest

from harness import KIB, Tracker
from puppets import proc_bytes
from services import settled_snapshot


def plant(target, *words):
    return int(target.ask(" ".join(map(str, words))))


def near(amount, slack=256 * KIB):
    return pytest.approx(amount, abs=slack)


def look(tracker, pid):
    """A report whose categories add up."""
    report, rss = settled_snapshot(tracker, pid)
    rows = report["categories"]
    assert sum(row["resident_bytes"] for row in rows) == report["total"]["resident_bytes"] == rss
    assert sum(row["reserved_bytes"] for row in rows) == proc_bytes(pid, "status", "VmSize")
    for row in rows:
        assert 0 <= row["resident_bytes"] <= row["committed_bytes"] <= row["reserved_bytes"], row
    return report


def look_late(folder, target, mode="exact"):
    with Tracker(folder, "--mode", mode, "--no-perf-map", "-p", target.pid) as tracker:
        return look(tracker, target.pid)
