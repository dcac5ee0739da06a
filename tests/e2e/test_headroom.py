"""The limit that a process will reach first, and the calls that have failed."""

import os
import re
import resource
import tempfile
import time
from pathlib import Path

import pytest

import made_reports as made
from cgroups import limited_cgroup, move_to
from exposition import Metrics
from harness import BUILD, GIB, MIB, attach, build, nmtbpf, wait_for
from puppets import attached, proc_bytes, started
from report_schema import validate
from terminal import Terminal


def inside(cgroup):
    return {"preexec_fn": lambda: move_to(cgroup, os.getpid())}


def mappings_of(pid):
    return len(re.findall(r"(?<!\[vsyscall\])\n", Path(f"/proc/{pid}/maps").read_text()))


def test_a_parents_limit_is_filled_by_a_neighbours_locked_file(tmp_path):
    with limited_cgroup(100 * MIB) as parent, \
            limited_cgroup(90 * MIB, parent=parent) as leaf, \
            limited_cgroup(90 * MIB, "-neighbour", parent=parent) as other, \
            tempfile.TemporaryDirectory(dir=BUILD) as disk, \
            started(build("planted.c"), **inside(leaf)) as target, \
            started(build("limited.c"), **inside(other)) as neighbour:
        target.ask(f"map_private {20 * MIB}")
        target.ask(f"write_file {10 * MIB} {disk}/cached")
        neighbour.ask(f"lock_file {60 * MIB} {disk}/locked")
        with attach(tmp_path, target) as tracker:
            report = tracker.stop()
    validate(report)
    first, second = report["headroom"][:2]
    assert first["cgroup"].endswith(parent.name) and first["limit"] == 100 * MIB
    assert first["room"] == report["cgroup"]["room_bytes"] == pytest.approx(18 * MIB, abs=3 * MIB)
    assert second["cgroup"] == report["cgroup"]["path"]
    assert second["room"] == pytest.approx(68 * MIB, abs=3 * MIB)
    assert re.search(r"Room: +[12]\d\.\d MB left of 100.0 MB in cgroup /",
                     nmtbpf("report", tracker.path).stdout)
    metrics = Metrics(nmtbpf("report", tracker.path, "--metrics", "-").stdout)
    assert metrics.value("limit_room_bytes", cgroup=first["cgroup"]) == first["room"]
    assert metrics.value("limit_used_ratio", cgroup=first["cgroup"]) \
        == pytest.approx(0.82, abs=0.03)


def test_a_warning_names_who_splits_mappings_before_the_limit(tmp_path):
    limit = int(Path("/proc/sys/vm/max_map_count").read_text())
    with attached(tmp_path, build("limited.c"), "-i", "1h") as (target, tracker):
        tracker.snapshot()
        target.ask(f"hide_from_core {limit * 3 // 100}")
        assert tracker.snapshot()["warnings"] == []
        target.ask(f"hide_from_core {limit * 38 // 100}")
        report = tracker.stop()
        # Less the kernel's page for stepping probed instructions, which may have come since.
        assert report["mapping_count"] == pytest.approx(mappings_of(target.pid), abs=1)
    assert report["mapping_limit"] == limit
    assert report["headroom"][0]["room"] == limit - report["mapping_count"]
    [warning] = [text for text in report["warnings"] if "vm.max_map_count" in text]
    assert f"{limit * 38 // 100 * 2} of them were split off by hide_from_core (limited.c" in warning
    assert "flicker" not in warning


def test_the_resource_limit_that_growth_reaches_first_comes_first(tmp_path):
    rate = 8 * MIB
    with attached(tmp_path, build("limited.c"), "-i", "1h") as (target, tracker):
        resource.prlimit(target.pid, resource.RLIMIT_AS, (8 * GIB, 8 * GIB))
        resource.prlimit(target.pid, resource.RLIMIT_DATA, (4 * GIB, 8 * GIB))
        began, mapped = time.monotonic(), 0

        def grow():
            nonlocal mapped
            more = max(int((time.monotonic() - began) * rate) - mapped, 4096) // 4096 * 4096
            assert target.ask(f"reserve {more}") == "1"
            mapped += more
            found = tracker.snapshot()["headroom"]
            return found[0]["growth_per_minute"] == pytest.approx(60 * rate, rel=0.15) and found

        data, space = wait_for(grow, "the reported growth to come near the real one")[:2]
        assert (data["kind"], space["kind"]) == ("data", "address_space")
        assert data["room"] == 4 * GIB - proc_bytes(target.pid, "status", "VmData")
        assert space["room"] == 8 * GIB - proc_bytes(target.pid, "status", "VmSize")
        assert data["time_to_limit_ms"] == pytest.approx(1000 * data["room"] / rate, rel=0.2)
        assert target.ask(f"reserve {data['room'] + MIB}") == "0"
        assert target.ask(f"reserve {data['room'] - MIB}") == "1"
        failed = tracker.stop()["failed_allocations"]
    assert (failed["malloc_count"], failed["mapping_count"]) == (0, 1)
    assert failed["last_bytes"] == data["room"] + MIB


@pytest.mark.parametrize("library", ["c", "jemalloc", "mimalloc", "tcmalloc_minimal"])
def test_failed_allocations_are_counted(tmp_path, library):
    program = build("limited.c", "-Wl,--no-as-needed", f"-l{library}", "-Wno-use-after-free")
    with attached(tmp_path, program) as (target, tracker):
        resource.prlimit(target.pid, resource.RLIMIT_AS, (8 * GIB, 8 * GIB))
        target.ask("fail_otherwise")
        failed = tracker.snapshot()["failed_allocations"]
        assert (failed["malloc_count"], failed["mapping_count"]) == (0, 0)
        target.ask(f"ask_too_much {16 * GIB}")
        report = tracker.stop()
    failed = report["failed_allocations"]
    assert (failed["malloc_count"], failed["last_bytes"]) == (4, 16 * GIB) and report["complete"]
    assert failed["last_where"].startswith("ask_too_much (limited.c:")
    assert re.search(r"Failed: 4 malloc calls and \d+ mapping calls? got no memory; the last asked "
                     "for 16.0 GB in ask_too_much", nmtbpf("report", tracker.path).stdout)


@pytest.mark.parametrize("library", ["c", "jemalloc"])
def test_an_operator_that_throws_has_failed_once_at_most(tmp_path, library):
    program = build("operators.cpp", "-Wl,--no-as-needed", f"-l{library}")
    with attached(tmp_path, program) as (target, tracker):
        target.ask("forms")
        assert target.ask("catch 0") == "10"
        report = tracker.stop()
    assert report["failed_allocations"]["malloc_count"] == {"c": 10, "jemalloc": 0}[library]


def test_the_page_shows_the_room(tmp_path, page):
    saved = made.save(tmp_path, "report.json", {**made.sampled_report(), **made.LIMITS})
    assert nmtbpf("report", saved, "-q", "--html", tmp_path / "page.html").returncode == 0
    page.open(tmp_path / "page.html")
    text = page.text("#headroom")
    assert re.search(r"Cgroup /\s+40.0 MB\s+100.0 MB\s+60.0 MB\s+40s\s+Mappings.*\s+52,424", text)
    assert "at least 2 malloc calls and 1 mapping call got no memory" in text


def test_the_live_view_shows_the_room(tmp_path):
    with started(build("limited.c")) as target, Terminal(tmp_path) as terminal:
        resource.prlimit(target.pid, resource.RLIMIT_AS, (GIB, GIB))
        terminal.start("-i", "200ms", "-p", target.pid)
        terminal.wait_for("left of 1.0 GB of address space (RLIMIT_AS)")
        target.ask(f"reserve {2 * GIB}")
        terminal.wait_for("0 malloc calls and 1 mapping call got no memory")
