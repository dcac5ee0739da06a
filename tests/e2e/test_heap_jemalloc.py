"""What is jemalloc's alone. test_heap_slabs.py has what it shares with other mallocs."""

import re
import subprocess

import pytest

import services
from harness import (MIB, Process, Tracker, attach, build, category, launch, nmtbpf, resident, run,
                     wait_for)
from heaps import only_heap, walk
from puppets import proc_bytes, started
from services import redis_command
from slab_heaps import RUNTIMES, Build, held_blocks
from slabs_jemalloc import SHARED, jemalloc

DELETE_NINE_IN_TEN = "for i = 0, 999999 do if i % 10 > 0 then redis.call('del', 'k:' .. i) end end"

ARROW_BATCHES = """
import pyarrow as pa
held = [pa.repeat(i, 20000) for i in range(1200)]
keep = held[::40]
del held
print(pa.default_memory_pool().bytes_allocated(), pa.default_memory_pool().max_memory(), flush=True)
input()
"""


def findings(report, kind):
    return [finding for finding in report["findings"] if finding["kind"] == kind]


def table_sizes(redis):
    return re.findall(r"table size: (\d+)", redis_command(redis, "debug", "htstats", 0))


def test_redis_after_nine_keys_in_ten_are_deleted(tmp_path):
    with services.redis(tmp_path) as target:
        redis_command(target, "flushall")
        redis_command(target, "debug", "populate", 1_000_000, "k", 200)
        redis_command(target, "eval", DELETE_NINE_IN_TEN, 0)
        # It shrinks its table of keys in the background.
        wait_for(lambda: table_sizes(target) == ["131072"], "the table to shrink")
        with attach(tmp_path, target) as tracker:
            report = tracker.stop()
        stats = redis_command(target, "memory", "malloc-stats")
    allocated, active = map(int, re.search(r"Allocated: (\d+), active: (\d+)", stats).groups())
    heap = only_heap(report, "jemalloc")
    assert heap["used_bytes"] + heap["thread_cache_bytes"] == pytest.approx(allocated, rel=0.01)
    assert category(report, "Malloc Before Attach")["committed_bytes"] < 45 * MIB
    assert resident(report, "Malloc Untracked") == 0
    finding, = findings(report, "fragmentation")
    assert finding["bytes"] == pytest.approx(active - allocated, rel=0.05)
    assert "activedefrag" in finding["text"] and "224" in finding["text"]


def test_the_blocks_that_pin_slabs_are_blamed(tmp_path):
    report = launch(tmp_path, build("heap_sparse.c", "-Wl,--no-as-needed", "-ljemalloc"),
                    "/dev/null")
    assert only_heap(report, "jemalloc")["pinning_count"] == pytest.approx(1000, abs=10)
    assert "make_survivor" in findings(report, "fragmentation")[0]["text"]


def test_the_settings_that_retention_names_return_it():
    commands = "fill 100 200 1000", "thin 2000 20000"
    with SHARED.started(*commands) as target:
        finding, = findings(walk("-p", target.pid), "retention")
        kept = proc_bytes(target.pid, "smaps_rollup", "Anonymous")
    settings = re.search(r"MALLOC_CONF=(\S+?),? ", finding["text"])[1]
    cured = Build("jemalloc", "cured", SHARED.flags, {"MALLOC_CONF": settings})
    with cured.started(*commands) as target:
        wait_for(lambda: kept - proc_bytes(target.pid, "smaps_rollup", "Anonymous")
                 > 0.95 * finding["bytes"], "the free pages to go back")


@pytest.mark.parametrize("options", [
    "tcache:false", "tcache_max:8388608,narenas:1", "prof:true,lg_prof_sample:14",
    "metadata_thp:always,dss:primary", "san_guard_large:2,san_guard_small:9"])
def test_with_other_options(tmp_path, options):
    malloc = jemalloc(options, options=f",{options}")
    with malloc.started("mix 10000 1") as target:
        held, listed = held_blocks(target, tmp_path), malloc.used_blocks(target)
        heap = malloc.heap(target)
    assert held <= listed and (heap["partial"], heap["note"]) == (False, None)
    assert heap["used_bytes"] == pytest.approx(sum(size for _, size in held), rel=0.002)


def renamed_copy(folder, prefix):
    """Debian's static library as one object, with a prefix before every name that it defines."""
    copy, names = folder / f"{prefix}.o", folder / f"{prefix}.names"
    archive = run("gcc", "-print-file-name=libjemalloc_pic.a").strip()
    run("ld", "-r", "-u", "mallctl", "-o", copy, archive)
    defined = run("nm", "--defined-only", "--extern-only", "--format=just-symbols", copy).split()
    names.write_text("".join(f"{name} {prefix}{name}\n" for name in defined if "." not in name))
    run("objcopy", f"--redefine-syms={names}", copy)
    return copy


@pytest.mark.parametrize("strip", [[], ["-s"]], ids=["symbols", "stripped"])
def test_two_copies_in_the_program_and_one_in_a_library(tmp_path, strip):
    renames = [f"-D{name}=_rjem_{name}"
               for name in ("malloc", "free", "malloc_usable_size", "mallctl")]
    copies = [renamed_copy(tmp_path, prefix) for prefix in ("other_", "_rjem_")]
    malloc = Build("jemalloc", "thrice", (*renames, *copies, *strip, "-ljemalloc", "-lm"))
    with malloc.started("mix 10000 1") as target:
        heaps = walk("-p", target.pid)["heaps"]
        held = held_blocks(target, tmp_path)
        assert held <= malloc.used_blocks(target)
    assert sorted(heap["name"] for heap in heaps) == ["jemalloc", "jemalloc #2", "jemalloc #3"]
    assert heaps[0]["used_bytes"] == sum(size for _, size in held)


def test_a_copy_that_has_allocated_nothing_is_not_refused(tmp_path):
    program = build("allocs.c", renamed_copy(tmp_path, "idle_"), "-lm")
    with started(program, env={"MALLOC_CONF": "tcache:false"}) as target:
        target.ask("hold 3 100")
        report = walk("-p", target.pid)
    assert [heap["kind"] for heap in report["heaps"]] == ["glibc"] and not report["warnings"]


@pytest.mark.runtimes
def test_an_unknown_layout_is_refused_by_its_version(tmp_path):
    env = {"LD_PRELOAD": str(RUNTIMES / "jemalloc-4.5.0/lib/libjemalloc.so.2")}
    with Process("cat", env=env) as target:
        target.ask("ready")
        done = nmtbpf("heap", "-p", target.pid)
    assert done.returncode == 1 and "jemalloc 4.5.0" in done.stderr
    report = launch(tmp_path, "env", f"LD_PRELOAD={env['LD_PRELOAD']}", build("heap_sparse.c"),
                    "/dev/null")
    assert only_heap(report, "tracked")["name"] == "jemalloc"


@pytest.mark.runtimes
def test_arrows_own_jemalloc_beside_glibc(tmp_path):
    with Tracker(tmp_path, "--mode", "exact", "--", RUNTIMES / "pyarrow-18/bin/python", "-c",
                 ARROW_BATCHES, env={"ARROW_DEFAULT_MEMORY_POOL": "jemalloc"}) as tracker:
        live, peak = map(int, tracker.read_line().split())
        report = tracker.snapshot()
    arrow = category(report, "libarrow")["malloc"]
    assert (arrow["live_bytes"], arrow["peak_bytes"]) == pytest.approx((live, peak), abs=MIB)
    heap = only_heap(report, "jemalloc")
    assert heap["name"].startswith("jemalloc in libarrow.so")
    assert heap["used_bytes"] == pytest.approx(live, rel=0.05)
    assert report["target"]["allocator"] == only_heap(report, "glibc")["name"] == "glibc"
    assert resident(report, "Unknown") <= report["total"]["resident_bytes"] / 20


@pytest.mark.runtimes
def test_a_stripped_rust_program_without_statistics(tmp_path):
    (tmp_path / "module.py").write_text("import os\n" * 1000)
    with Process(RUNTIMES / "ruff-0.16.9/bin/ruff", "check", "--watch", "--no-cache",
                 tmp_path / "module.py", stderr=subprocess.STDOUT) as target:
        wait_for(lambda: "Watching" in target.read_line(), "the first check to end")
        with attach(tmp_path, target) as tracker:
            report = tracker.stop()
    heap = only_heap(report, "jemalloc")
    assert heap["thread_cache_bytes"] > 0 and (heap["partial"], heap["note"]) == (False, None)
    assert resident(report, "Unknown") < heap["resident_bytes"] / 20
