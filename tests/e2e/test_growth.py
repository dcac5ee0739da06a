"""Growth on a busy target, end to end. The logic is in tests/unit/test_inquests.c, and how often it
is right in bench_growth.py."""

from pathlib import Path

import pytest

from busy import report_when, watch
from growing import Flow, Service, accused, is_right, running, true_rate
from harness import KIB, MIB, nmtbpf
from services import go, node
from stacks import leaks

CHURN = Flow(32, 432, 20000, 10)
SESSIONS = Flow(300, 300, 2000, 20000)


def growths(report):
    return [finding for finding in report["findings"] if finding["kind"] == "growth"]


def first_report(tmp_path, service, condition):
    with running(service) as target, watch(tmp_path, target, "--mode", "burst") as tracker:
        def is_met(report):
            assert not accused(report)
            return condition(report)
        return report_when(tracker, is_met, "a finding")


@pytest.mark.parametrize("service", [
    pytest.param(Service("blocks", Flow(256, 256, 2000), [CHURN, SESSIONS], paths=1024),
                 id="paths"),
    pytest.param(Service("blocks", Flow(MIB, MIB, 2), [CHURN, SESSIONS], "jemalloc"), id="large"),
    pytest.param(Service("blocks", Flow(100 * KIB, 100 * KIB, 5), [CHURN], "tcmalloc"),
                 id="cached"),
    # Too rare for bursts, and once glibc has freed such a block, it maps no more of them.
    pytest.param(Service("blocks", Flow(MIB, MIB, 1), [CHURN, Flow(MIB, MIB, 10, 50)]), id="rare"),
    pytest.param(Service("realloc", Flow(KIB, KIB, 1000), [CHURN]), id="buffer"),
])
def test_the_leak_is_named_beside_a_table_that_turns_over(tmp_path, service):
    report = first_report(tmp_path, service, leaks)
    leak, = leaks(report)
    assert is_right(report, leak) and leak["owner"]["line"]
    assert abs(leak["bytes_per_second"] - true_rate(service)) < true_rate(service) / 2
    assert 0 < report["growth"]["explained_bytes"] <= report["growth"]["bytes"]


def test_growth_from_many_functions_gives_its_sizes_and_their_caller(tmp_path):
    service = Service("spread", Flow(256, 256, 4000), [CHURN], "jemalloc")
    report = first_report(tmp_path, service, lambda report: any(
        "called from dispatch" in finding["text"] for finding in growths(report)))
    assert not leaks(report) and "in blocks of 256 B" in growths(report)[0]["text"]
    assert report["growth"]["explained_bytes"] == 0


@pytest.mark.parametrize("start, command, category, tool", [
    pytest.param(node, "(globalThis.kept ??= []).push(Array.from({length: 20000}, () => [1]))",
                 "V8 Heap", "heap snapshots", id="node"),
    pytest.param(go, "allocate 1000000", "Go Heap", "go tool pprof", id="go"),
])
def test_a_collected_heap_that_grows_names_its_tool(tmp_path, start, command, category, tool):
    with start() as target, watch(tmp_path, target) as tracker:
        seen = set()

        def grow_until_found(report):
            if report["duration_ms"] not in seen:
                seen.add(report["duration_ms"])
                target.ask(command)
            return report["findings"] and report["findings"][0]["category"] == category
        report = report_when(tracker, grow_until_found, "the growth")
        tracker.stop()
    assert report["findings"][0]["kind"] == "growth" and tool in report["findings"][0]["advice"]
    assert report["growth"]["bytes"] > 4 * MIB
    assert "Growth:" in nmtbpf("report", Path(tracker.path)).stdout
