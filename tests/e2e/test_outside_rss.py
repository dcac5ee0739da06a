"""Page tables, socket buffers and held files, against /proc, ss and stat."""

import os
import re
import sys
import time
from pathlib import Path

import pytest

from exposition import Metrics
from harness import KIB, MIB, TARGETS, Process, attach, build, nmtbpf, run, wait_for
from planted import look_late, near, plant
from puppets import proc_bytes, started
from report_schema import validate


@pytest.fixture(name="target")
def holdings_target():
    with started(build("holdings.c")) as target:
        yield target


def socket_memory(pid):
    """The count and the bytes of a process's sockets, as ss has them."""
    lines = [line for line in run("ss", "-OHamnp", "--tcp", "--unix").splitlines()
             if f"pid={pid}," in line]
    figures = [map(int, re.search(r"skmem:\(r(\d+),rb\d+,t(\d+),tb\d+,f\d+,w(\d+)", line).groups())
               for line in lines]
    return len(lines), sum(received + max(sent, queued) for received, sent, queued in figures)


def test_socket_buffers_in_a_namespace_that_the_process_has_left(tmp_path, target):
    plant(target, "tcp", 4)
    plant(target, "pairs", 10, 1)
    plant(target, "duplicate", 5)
    assert plant(target, "move_away") == 0
    with attach(tmp_path, target) as tracker:
        def settled():
            before, report = socket_memory(target.pid), tracker.snapshot()
            return before == socket_memory(target.pid) and (*before, report["outside_rss"])

        count, size, outside = wait_for(settled, "the buffers to hold still")
    assert count == 28 and size > 2 * MIB
    assert (outside["socket_count"], outside["socket_bytes"]) == (count, size)


def test_page_tables(tmp_path, target):
    plant(target, "tables", 2000)
    with attach(tmp_path, target) as tracker:
        outside = tracker.snapshot()["outside_rss"]
        assert outside["page_table_bytes"] == proc_bytes(target.pid, "status", "VmPTE") > 7 * MIB


def test_held_files_count_once_and_less_what_is_in_rss(tmp_path, target):
    unlinked, mapped_alone = (f"/dev/shm/nmtbpf-test-{target.pid}-{name}" for name in "ab")
    last = plant(target, "hold", 5, 2 * MIB, 0, 0, "snap\033shot")
    plant(target, "duplicate", last)
    plant(target, "hold", 1, 9 * MIB, MIB, 0, unlinked)
    plant(target, "hold", 2, 4 * MIB, MIB, 1, mapped_alone)
    plant(target, "hold", 1, 3 * MIB, MIB, 0, "pool")
    plant(target, "hold", 1, 3 * MIB, MIB, 1, "pool")
    plant(target, "hold", 1, MIB, MIB, 0, "resident")
    plant(target, "hold", 1, MIB, 0, 0, tmp_path / "on a disk")
    assert os.stat(f"/proc/{target.pid}/fd/{last}").st_blocks * 512 == 2 * MIB
    report = look_late(tmp_path, target)
    validate(report)
    outside = report["outside_rss"]
    assert [tuple(file.values()) for file in outside["held_files"]] == [
        ("/memfd:snap?shot (deleted)", 5, 10 * MIB), (f"{unlinked} (deleted)", 1, 8 * MIB),
        (f"{mapped_alone} (deleted)", 2, 6 * MIB), ("/memfd:pool (deleted)", 2, 4 * MIB),
        ("/memfd:resident (deleted)", 1, 0)]
    assert (outside["held_file_count"], outside["held_file_bytes"]) == (11, 28 * MIB)


def test_many_names_are_cut_and_summed(tmp_path, target):
    for i in range(40):
        plant(target, "hold", 1, (i + 1) * 4 * KIB, 0, 0, f"name {i}")
    with attach(tmp_path, target) as tracker:
        outside = tracker.snapshot()["outside_rss"]
    assert (len(outside["held_files"]), outside["held_file_count"]) == (32, 40)
    summary = nmtbpf("report", tracker.path).stdout
    assert f"memfds and unlinked tmpfs files={820 * 4}KB #40" in summary
    assert "/memfd:name 39 (deleted): 160KB #1\n" in summary
    assert f"(others): {703 * 4}KB #37\n" in summary


def test_steady_growth_is_a_finding_with_its_rate(tmp_path, target):
    def grow():
        while time.monotonic() > began + len(steps) / 10:
            steps.append(plant(target, "hold", 1, 512 * KIB, 0, 0, "frame"))
            plant(target, "tables", 128)
            plant(target, "pairs", 2, 1)
        report = tracker.latest() or {"findings": []}
        return sum(finding["kind"] == "growth" for finding in report["findings"]) == 3 and report

    with attach(tmp_path, target, "-i", "200ms", "--save-every", "500ms") as tracker:
        began, steps = time.monotonic(), []
        report = wait_for(grow, "three findings")
    validate(report)
    rates = {"page_table": 5 * MIB, "held_file": 5 * MIB,
             "socket": socket_memory(target.pid)[1] / len(steps) * 10}
    texts = " ".join(finding["text"] for finding in report["findings"])
    assert "files named /memfd:frame (deleted)" in texts
    metrics = Metrics(nmtbpf("report", tracker.path, "--metrics", "-").stdout)
    for part, rate in rates.items():
        assert report["outside_rss"][f"{part}_bytes_per_second"] == near(rate, rate / 4)
        assert metrics.value("outside_rss_bytes", part=f"{part}s") > 8 * MIB
        assert metrics.value("outside_rss_bytes_per_second", part=f"{part}s") \
            == near(rate, rate / 4)


def test_a_held_file_keeps_its_lease(tmp_path):
    path = f"/dev/shm/nmtbpf-test-{os.getpid()}-leased"
    Path(path).write_bytes(bytes(MIB))
    with Process(sys.executable, TARGETS / "file_user.py") as target:
        target.ask(f"hold({path!r}), os.unlink({path!r})")
        assert target.ask(f"lease({path!r})") == "True"
        with attach(tmp_path, target) as tracker:
            held = tracker.snapshot()["outside_rss"]["held_files"]
        assert target.ask(f"has_lease({path!r})") == "True"
    assert held[0] == {"path": f"{path} (deleted)", "count": 1, "bytes": MIB}
