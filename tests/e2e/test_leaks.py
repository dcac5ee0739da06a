"""Leak findings: what keeps rising, and what is left at exit."""

import pytest

from harness import GIB, MIB, ROOT, Process, attach, build, functions, launch, run, wait_for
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
