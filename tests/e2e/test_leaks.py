"""Leak findings: what keeps rising, and what is left at exit."""

import os

import pytest

from harness import (GIB, MIB, ROOT, TARGETS, Process, attach, build, functions, launch, nmtbpf,
                     run, wait_for)
from stacks import leakers, leaks


def test_only_the_sites_that_keep_rising_are_leaks(tmp_path):
    with Process(build("leak_shapes.c")) as target, \
            attach(tmp_path, target, "-i", "100ms") as tracker:
        def after_the_cache_has_filled():
            report = tracker.snapshot()
            times = report["history"]["time_ms"]
            return report if len(times) > 30 and times[-1] - times[0] > 4000 else None

        report = wait_for(after_the_cache_has_filled, "four seconds of samples")
    found = {functions(report["sites"][leak["site"]])[0]: leak for leak in leaks(report)}
    assert set(found) == leakers(report) == {"light_leak", "mapping_leak"}
    assert found["light_leak"]["bytes_per_second"] == pytest.approx(100 * 1000, rel=0.2)
    assert found["mapping_leak"]["bytes_per_second"] == pytest.approx(100 * 4096, rel=0.2)
    tracked_ms = found["light_leak"]["bytes"] / 1000 * 10
    assert found["light_leak"]["age_ms"] == pytest.approx(tracked_ms / 2, rel=0.3)
    larger = {functions(site)[0] for site in report["sites"]
              if site["live_bytes"] > found["light_leak"]["bytes"]}
    assert larger >= {"heavy_churn", "bounded_cache"}


@pytest.mark.parametrize("debug_symbols", [True, False])
def test_the_runtimes_own_blocks_are_not_left_at_exit(tmp_path, debug_symbols):
    if not debug_symbols:
        run("objcopy", "-R", ".note.gnu.build-id", "-R", ".gnu_debuglink",
            "/lib/x86_64-linux-gnu/libc.so.6", tmp_path / "libc.so.6")
    program, env = build("runtime_blocks.cpp"), {"LD_LIBRARY_PATH": str(tmp_path)}
    clean = launch(tmp_path, program, env=env)
    every_frame = {name for site in clean["sites"] for name in functions(site)}
    assert ("__libc_start_call_main" in every_frame) == debug_symbols
    assert clean["total"]["malloc"]["live_count"] > 30
    assert [functions(clean["sites"][leak["site"]]) for leak in leaks(clean)] == []
    assert leakers(launch(tmp_path, program, "leak", env=env)) == {
        "leak_strdup", "leak_fopen", "leak_opendir", "leak_asprintf", "leak_realpath"}


def test_a_statically_linked_runtimes_blocks_are_not_left_at_exit(tmp_path):
    assert leakers(launch(tmp_path, build("runtime_blocks.cpp", "-static"))) == set()


def test_a_librarys_object_is_one_leak_that_names_the_programs_code(tmp_path):
    report = launch(tmp_path, build(ROOT / "demo" / "leaky.c", "-lz"))
    sites = [site for site in report["sites"] if "deflateInit2_" in functions(site)]
    (found,) = [leak for leak in leaks(report) if "deflateInit" in leak["text"]]
    assert found["bytes"] == sum(site["live_bytes"] for site in sites)
    assert found["text"].startswith("compress_reply at leaky.c:27, through deflateInit_, left")
    assert "from 5 sites" in found["text"]


def test_a_mapping_left_at_exit_counts_for_what_is_resident(tmp_path):
    script = """if True:
        import mmap, os
        reserved = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE)
        reserved.madvise(mmap.MADV_NOHUGEPAGE)
        reserved.write(bytes(20 << 20))
        os._exit(0)"""
    report = launch(tmp_path, "/usr/bin/python3", "-S", "-c", script)
    (found,) = [leak for leak in leaks(report)
                if report["sites"][leak["site"] or 0]["live_bytes"] >= GIB]
    assert found["bytes"] == 20 * MIB and "(20.0 MB resident)" in found["text"]


def marked_line(source):
    lines = (TARGETS / source).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith("// the leak"))


def test_each_cause_is_one_finding_and_the_run_ends_with_the_largest(tmp_path):
    with Process(build("growth_shapes.cpp")) as target, \
            attach(tmp_path, target, "-i", "200ms") as tracker:
        def all_five():
            report = tracker.snapshot()
            return report if len(leaks(report)) == 5 else None

        report = wait_for(all_five, "five findings")
    found = {leak["owner"]["function"]: leak for leak in leaks(report)}
    assert {name for name, leak in found.items() if not leak["pool"]} == {
        "leak_here", "record_samples", "start_worker"}
    assert not any("bystander" in leak["text"] for leak in found.values())

    paths = [index for index, site in enumerate(report["sites"]) if "leak_here" in functions(site)]
    assert found["leak_here"]["sites"] == paths and len(paths) > 20
    assert found["leak_here"]["bytes"] == sum(report["sites"][at]["live_bytes"] for at in paths)
    assert found["leak_here"]["owner"]["line"] == marked_line("growth_shapes.cpp")

    threads = found["start_worker"]
    assert threads["category"] == "Thread" and threads["resident_bytes"] < threads["bytes"] / 3
    residents = [finding["resident_bytes"] for finding in report["findings"]]
    assert residents == sorted(residents, reverse=True)

    largest = report["findings"][0]
    verdict = nmtbpf("report", tracker.path).stdout.split("\n\nVerdict: ")[1]
    assert largest["owner"]["function"] in verdict.splitlines()[0] and "rising by" in verdict
    assert " ".join(verdict.split()).endswith(largest["advice"])


def test_the_verdict_on_a_cgo_leak_has_the_go_line(tmp_path):
    run("go", "build", "-o", tmp_path / "strings", TARGETS / "c_strings.go",
        env={**os.environ, "GOCACHE": str(ROOT / "build" / "go-cache")})
    done = nmtbpf("--mode", "exact", "--", tmp_path / "strings")
    assert done.stderr.split("\n\nVerdict: ")[1].splitlines()[:3] == [
        "memory left at exit by main.measure",
        "  Size:   1.6 KB",
        f"  Line:   {TARGETS}/c_strings.go:{marked_line('c_strings.go')}"]
