"""Inspections within an ordinary run. Their logic is in tests/unit/test_holder_trends.c."""

from contextlib import contextmanager

import pytest

from busy import report_when, watch
from harness import build, nmtbpf
from puppets import started
from stacks import leaks

SESSIONS, SESSION_BYTES = 20000, 416
FORGETFUL = """
import json, time
cache = {}
def remember(key):
    cache[key] = [(str(part), part / 2) for part in range(40)]
print(0, flush=True)
for key in range(100000):
    json.loads(json.dumps(list(range(50))))
    remember(key)
    time.sleep(0.005)
"""


@contextmanager
def shop():
    with started(build("shop.cpp")) as target:
        target.ask(f"sessions {SESSIONS}")
        yield target


def holder_of(report, path):
    return next(holder for holder in report["objects"]["holders"] if holder["path"] == path)


def test_old_memory_has_its_holder_and_its_likely_maker(tmp_path):
    def has_maker(report):
        return report["objects"] and holder_of(report, "sessions")["types"][0]["maker"] is not None

    with shop() as target, watch(tmp_path, target) as tracker:
        first = report_when(tracker, lambda report: report["objects"], "an inspection")
        target.ask("start 1 0")
        later = report_when(tracker, has_maker, "a maker")
        tracker.stop()
    old = holder_of(first, "sessions")["types"][0]
    assert (old["name"], old["count"], old["maker"]) == ("Session", SESSIONS, None)
    assert old["before_attach_bytes"] == SESSIONS * SESSION_BYTES
    renewed = holder_of(later, "sessions")["types"][0]
    assert renewed["before_attach_bytes"] < old["before_attach_bytes"]
    assert any((frame["function"] or "").startswith("renew_session")
               for frame in later["sites"][renewed["maker"]]["frames"])
    assert "held by orders" in nmtbpf("report", tracker.path).stdout


def test_a_heap_too_large_to_inspect_is_said_to_be(tmp_path):
    def warns(report):
        return any("`nmtbpf inspect -p PID`" in text for text in report["warnings"])

    with started(build("allocs.c")) as target:
        target.ask("chain 3500000")
        with watch(tmp_path, target) as tracker:
            assert report_when(tracker, warns, "the warning")["objects"] is None


@pytest.mark.parametrize("mode", ["auto", "burst"])
def test_holders_tell_a_leak_from_a_table_of_its_size_and_rate(tmp_path, mode):
    def names_holder(report):
        """Until the heap has been measured a few times, the table seems to leak too."""
        return [leak["holder"] for leak in leaks(report)] == ["orders"]

    with shop() as target:
        target.ask("sessions 60000")
        target.ask("start 1 0")
        with watch(tmp_path, target, "--mode", mode) as tracker:
            report = report_when(tracker, names_holder, "the leak and its holder")
    leak, = leaks(report)
    assert leak["owner"]["function"].startswith("place_order")
    assert leak["text"].endswith("held by orders as Order")


def test_a_leak_of_small_python_objects_names_the_variable_and_its_maker(tmp_path):
    def names_maker(report):
        return any(finding["holder"] and "remember at" in finding["text"]
                   for finding in report["findings"][:1])

    script = tmp_path / "forgetful.py"
    script.write_text(FORGETFUL)
    with started("/usr/bin/python3", script) as target, watch(tmp_path, target) as tracker:
        first = report_when(tracker, names_maker, "the holder and its maker")["findings"][0]
    assert (first["holder"], first["site"]) == ("__main__.cache", None)
    # It is a finding of growth until the probes on pymalloc have told the line.
    assert (first["owner"]["line"] == FORGETFUL.split("\n").index("def remember(key):") + 2
            if first["owner"] else first["kind"] == "growth")


def test_a_heap_too_large_for_the_budget_points_to_the_command(tmp_path):
    with shop() as target:
        target.ask("notes 1500000")
        with watch(tmp_path, target) as tracker:
            report = report_when(tracker, lambda report: report["warnings"], "a warning")
    assert "nmtbpf inspect" in report["warnings"][0] and report["objects"] is None
