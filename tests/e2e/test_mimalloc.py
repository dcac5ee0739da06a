"""What mimalloc has beyond test_heap_slabs.py: newer functions, and copies in other programs."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from harness import MIB, TARGETS, Tracker, attach, build, launch, nmtbpf, resident, wait_for
from heaps import only_heap, walk
from puppets import attached, live, proc_bytes, sites_under, started, sum_of
from slab_heaps import RUNTIMES
from slabs_mimalloc import BUILDS, conda_flags

DEBIAN = BUILDS[0]
SID = RUNTIMES / "mimalloc-sid/usr/lib/x86_64-linux-gnu/libmimalloc.so.3"


def anonymous(target):
    return proc_bytes(target.pid, "smaps_rollup", "Anonymous")


def kinds(report):
    return {finding["kind"] for finding in report["findings"]}


@pytest.mark.parametrize("module, prefix", [("libmimalloc", "mi_"), ("libplugin", "my_mi_"),
                                            ("libplugin", "je_"), ("libjemalloc", "")])
def test_an_exported_function_that_no_table_has_is_a_warning(tmp_path, module, prefix):
    marker, witness = ("zalloc", "malloc_aligned") if "mi_" in prefix else ("mallocx", "rallocx")
    library = build("newer_allocator.c", "-shared", "-fPIC", "-fno-builtin", "-w",
                    f"-DPREFIX={prefix}", f"-DMARKER={marker}", f"-DWITNESS={witness}",
                    name=f"{module}.so")
    with started(build("pairs.c", "-Wl,--no-as-needed", "-lc", library)) as target:
        with attach(tmp_path, target) as tracker:
            warnings = " ".join(tracker.stop()["warnings"])
    named = set(re.findall(rf"{module} has {prefix}(\w+), which seems to allocate", warnings))
    assert named == {"malloc_near", "free_later"}


@pytest.mark.parametrize("library", ["c", "mimalloc", "jemalloc", "tcmalloc_minimal"])
def test_debians_allocators_have_no_such_function(tmp_path, library):
    assert not launch(tmp_path, build("pairs.c", "-Wl,--no-as-needed", f"-l{library}"))["warnings"]


@pytest.mark.runtimes
@pytest.mark.parametrize("flags", [
    conda_flags("3.2.8"), conda_flags("3.4.1"),
    (SID, f"-Wl,-rpath,{SID.parent},--allow-shlib-undefined")], ids=["3.2", "3.4", "newest"])
def test_the_functions_of_version_3_are_exact(tmp_path, flags):
    with attached(tmp_path, build("mimalloc_calls.c", *flags)) as (target, tracker):
        held = int(target.ask("hold"))
        target.ask("churn")
        report = tracker.stop()
    assert live(report["total"]) == (held, 2011) and report["complete"]
    assert sum_of(sites_under(report, "churn"), "allocated_count") == 2002
    assert not [text for text in report["warnings"] if "seems to allocate" in text]


@pytest.mark.runtimes
def test_a_layout_that_is_not_known_is_refused_by_its_version():
    with replace(DEBIAN, flags=(), env={"LD_PRELOAD": str(SID)}).started("mix 300 1") as target:
        done = nmtbpf("heap", "-p", target.pid)
    version = SID.resolve().name.removeprefix("libmimalloc.so.")
    assert done.returncode == 1 and f"the heap of mimalloc {version}." in done.stderr


def test_the_cure_for_stranded_bytes_works():
    def shaped(env):
        with replace(DEBIAN, env=env).started("fill 100 200 1000", "thin 2000 20000") as target:
            return walk("-p", target.pid), anonymous(target)

    report, memory = shaped({"MIMALLOC_DECOMMIT_DELAY": "100000"})
    heap = only_heap(report, "mimalloc")
    assert any("MIMALLOC_DECOMMIT_DELAY=0" in finding["text"] for finding in report["findings"])
    cured, cured_memory = shaped({"MIMALLOC_DECOMMIT_DELAY": "0"})
    assert heap["stranded_bytes"] > 50 * MIB and "retention" not in kinds(cured)
    assert memory - cured_memory == pytest.approx(
        heap["stranded_bytes"] + heap["reclaimable_bytes"], abs=heap["resident_bytes"] / 20)


def test_two_copies_in_one_process_each_have_their_own_heap(tmp_path):
    copy = shutil.copy(next(Path("/usr/lib").glob("*/libmimalloc.so")), tmp_path / "libcopy.so")
    script = """if True:
        import ctypes, sys
        for path, count in zip(sys.argv[1:], (3000, 5000)):
            library = ctypes.CDLL(path, ctypes.RTLD_LOCAL | 8)  # RTLD_DEEPBIND
            for _ in range(count):
                library.mi_malloc(4096)
        print(0, flush=True)
        input()"""
    with started("/usr/bin/python3", "-c", script, "libmimalloc.so", copy) as target:
        heaps = [heap for heap in walk("-p", target.pid)["heaps"] if heap["kind"] == "mimalloc"]
    found = {heap["name"].split(".")[0]: (heap["used_count"], heap["used_bytes"]) for heap in heaps}
    assert found == {"libmimalloc": (3000, 3000 * 4096), "libcopy": (5000, 5000 * 4096)}


def arrow(version):
    # Left alone, it would purge at its next call after a second.
    return started(RUNTIMES / f"pyarrow-core-{version}/bin/python", TARGETS / "arrow_batches.py",
                   env={"MIMALLOC_PURGE_DELAY": "100000"})


each_arrow = pytest.mark.parametrize("version", [20, 25], ids=["mimalloc 2.0", "mimalloc 3"])


@pytest.mark.runtimes
@each_arrow
def test_what_arrow_keeps_is_retention(tmp_path, version):
    with arrow(version) as target:
        own = int(target.ask("fill"))
        with attach(tmp_path, target) as tracker:
            report = tracker.stop()
        before = anonymous(target)
        target.ask("release")
        returned = before - anonymous(target)
    heap = only_heap(report, "mimalloc")
    assert heap["used_count"] == 30 and heap["used_bytes"] == pytest.approx(own, rel=0.03)
    assert "retention" in kinds(report) and resident(report, "Malloc Free") > 150 * MIB
    assert resident(report, "Unknown") <= report["total"]["resident_bytes"] / 20
    assert heap["reclaimable_bytes"] == pytest.approx(returned, abs=heap["resident_bytes"] / 20)


@pytest.mark.runtimes
@each_arrow
def test_bursts_do_not_take_what_arrow_keeps_for_live(tmp_path, version):
    with arrow(version) as target, Tracker(tmp_path, "--max-overhead", 1, "--save-every", "1s",
                                           "-p", target.pid) as tracker:
        own = int(target.ask("fill"))

        right = set()

        def stays_right():
            report = tracker.latest()
            if report and report["mode"] == "burst" and live(report["total"])[0] < 2 * own:
                right.add(report["duration_ms"])
            else:
                right.clear()
            return len(right) >= 4

        wait_for(stays_right, "the live bytes to be the pool's")


@pytest.mark.runtimes
def test_a_late_attach_to_free_threaded_python(tmp_path):
    script = """if True:
        import sys, threading
        held = []
        for _ in range(3):
            thread = threading.Thread(
                target=lambda: held.extend([b"x" * (i % 900) for i in range(100000)][::2]))
            thread.start()
            thread.join()
        print(0, flush=True)
        input()
        print(sys.getallocatedblocks(), flush=True)
        input()"""
    python = RUNTIMES / "python-freethreading-3.14/bin/python"
    with started(python, "-c", script) as target:
        with attach(tmp_path, target) as tracker:
            report = tracker.stop()
        own = int(target.ask(""))
    heap = only_heap(report, "mimalloc")
    assert heap["used_count"] == pytest.approx(own, rel=0.01) and not heap["partial"]
    assert resident(report, "Unknown") <= report["total"]["resident_bytes"] / 20
