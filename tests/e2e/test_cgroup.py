"""From Rss to the charge of the target's cgroup."""

import os
import tempfile
import time

import pytest

from cgroups import limited_cgroup, move_to
from harness import BUILD, MIB, attach, build, nmtbpf, wait_for
from puppets import started

PARTS = ("process", "other_processes", "page_cache", "tmpfs", "kernel", "other")


def inside(cgroup):
    return {"preexec_fn": lambda: move_to(cgroup, os.getpid())}


def shares_limit(report):
    return any("shares a cgroup limit" in warning for warning in report["warnings"])


def test_the_gap_between_rss_and_the_charge_is_itemised(tmp_path):
    program = build("planted.c")
    planted = {"process": 8, "other_processes": 16, "page_cache": 24, "tmpfs": 64, "kernel": 12}
    with limited_cgroup(512 * MIB) as cgroup, \
            tempfile.TemporaryDirectory(dir="/dev/shm") as tmpfs, \
            tempfile.TemporaryDirectory(dir=BUILD) as disk, \
            started(program, **inside(cgroup)) as target, \
            started(program, **inside(cgroup)) as neighbour:
        target.ask(f"allocate 8192 {planted['process'] * MIB // 8192}")
        neighbour.ask(f"map_private {planted['other_processes'] * MIB}")
        target.ask(f"write_file {planted['tmpfs'] * MIB} {tmpfs}/scratch")
        target.ask(f"fill_pipes {planted['kernel'] * MIB}")
        counter = next(path for name in ("memory.usage_in_bytes", "memory.current")
                       if (path := cgroup / name).exists())

        def steady_report():
            """The host may reclaim page cache at any time."""
            target.ask(f"write_file {planted['page_cache'] * MIB} {disk}/log")
            before, report = int(counter.read_text()), tracker.snapshot()
            return abs(int(counter.read_text()) - before) < MIB / 2 and (report, before)

        with attach(tmp_path, target) as tracker:
            report, charged = wait_for(steady_report, "the charge to hold still")
            text = nmtbpf("report", tracker.path).stdout
        charge = report["cgroup"]
        assert charge["charged_bytes"] == pytest.approx(charged, abs=MIB)
    assert report["total"]["resident_bytes"] < 12 * MIB
    assert charge["path"].endswith(cgroup.name)
    assert (charge["limit_bytes"], charge["process_count"]) == (512 * MIB, 2)
    assert sum(charge[f"{part}_bytes"] for part in PARTS) == charge["charged_bytes"]
    for part in PARTS:
        assert charge[f"{part}_bytes"] / MIB == pytest.approx(planted.get(part, 0), abs=3), part
    assert "tmpfs=6" in text and "limit=524288KB" in text
    assert not shares_limit(report)


def test_the_time_to_the_limit_follows_the_growth(tmp_path):
    rate, limit = 4 * MIB, 1024 * MIB
    with limited_cgroup(limit) as cgroup, \
            started(build("planted.c"), **inside(cgroup)) as target, \
            attach(tmp_path, target, "-i", "1h") as tracker:
        began, mapped = time.monotonic(), 0

        def grow():
            nonlocal mapped
            due = int((time.monotonic() - began) * rate) // 4096 * 4096 + 4096
            target.ask(f"map_private {max(due - mapped, 4096)}")
            mapped = max(due, mapped + 4096)
            charge = tracker.snapshot()["cgroup"]
            return charge["bytes_per_second"] == pytest.approx(rate, rel=0.1) and charge

        charge = wait_for(grow, "the reported growth to come within 10% of the real one")
    room = limit - charge["charged_bytes"] + charge["page_cache_bytes"]
    assert charge["time_to_limit_ms"] == pytest.approx(1000 * room / charge["bytes_per_second"],
                                                       rel=0.01)


@pytest.mark.parametrize("limit, reachable", [(768 * MIB, True), (1 << 50, False)])
def test_sharing_a_limit_with_the_target_gets_a_warning(tmp_path, limit, reachable):
    with limited_cgroup(limit) as cgroup, \
            started(build("planted.c"), **inside(cgroup)) as target, \
            attach(tmp_path, target, **inside(cgroup)) as tracker:
        report = tracker.snapshot()
    assert report["cgroup"]["limit_bytes"] == limit
    assert shares_limit(report) == reachable


def test_the_last_reading_outlasts_the_process(tmp_path):
    with limited_cgroup(256 * MIB) as cgroup, \
            started(build("planted.c"), **inside(cgroup)) as target, \
            attach(tmp_path, target) as tracker:
        target.ask(f"map_private {32 * MIB}")
        tracker.snapshot()
        target.popen.kill()
        charge = tracker.final()["cgroup"]
    assert charge["process_bytes"] == pytest.approx(32 * MIB, abs=MIB)
