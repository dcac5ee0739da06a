"""HotSpot's memory by its own categories, against jcmd, smaps and planted amounts."""

import os
import re
import shutil
import subprocess

import pytest

from harness import BUILD, KIB, MIB, Tracker, attach, category, figure, functions, resident
from jit_support import JDKS, SYSTEM_JDK, java_version, running, watch
from jvm_support import (NMT_ON, Row, buffer_category, explained_snapshot, memory_target,
                         nmt_summary, plant)
from puppets import child_of

every_jdk = pytest.mark.parametrize("jdk", JDKS)
# What jcmd's request holds while it is answered, and has freed before nmtbpf looks.
JCMD_OWN_BYTES = {"Internal": MIB + 4 * KIB, "Serviceability": 200}
REGIONS = ["Java Heap", "Code", "GC", "Class", "Metaspace"]


def always_used(jdk):
    return ["Class", "Thread", "Code", "GC", "Compiler", "Internal", "Symbol", "Arena Chunk",
            *(["Module", "Metaspace"] if java_version(jdk) >= 17 else [])]


def live(report, name):
    return figure(report, name, "malloc", "live_bytes")


def malloc_differences(jdk, report, nmt):
    """By category: NMT's bytes less nmtbpf's, where the bytes or the counts differ."""
    wrong, rounding = {}, KIB // 2 if java_version(jdk) == 8 else 0
    for name, row in nmt.items():
        missing = row.malloc - live(report, name)
        if name == "Arena Chunk":
            missing += sum(other.arena for other in nmt.values())
        elif row.count != figure(report, name, "malloc", "live_count"):
            wrong[name] = missing
        if abs(missing) > rounding * (len(nmt) if name == "Arena Chunk" else 1):
            wrong[name] = missing
    return wrong


def assert_malloc_agrees(jdk, pid, tracker):
    """Returns the report, NMT's rows, and what jcmd held. The JVM's timers free a little now and
    then, which can fall between the two readings."""
    for _ in range(6):
        nmt, report = nmt_summary(jdk, pid), tracker.snapshot()
        held = malloc_differences(jdk, report, nmt)
        if all(0 < size <= JCMD_OWN_BYTES.get(name, 0) for name, size in held.items()):
            print(f"{sum(row.malloc > 0 for row in nmt.values())} malloc categories; jcmd: {held}")
            assert all(nmt[name].malloc for name in always_used(jdk) if name != "Arena Chunk")
            return report, nmt, held
    pytest.fail(f"NMT counts more than nmtbpf: {held}")


def assert_regions_agree(report, nmt, names=REGIONS):
    """Before Java 16, Class has all of Metaspace."""
    assert {"Java Heap", "Code", "GC", "Class"} <= set(nmt)
    for name in (name for name in names if name in nmt and nmt[name].reserved):
        ours, theirs = category(report, name)["mmap"], nmt[name]
        # A collector may have a stray page that no table mentions.
        assert (ours["reserved_bytes"], ours["committed_bytes"]) == pytest.approx(
            (theirs.reserved, theirs.committed), rel=0.01, abs=8 * KIB), name


@every_jdk
def test_a_launched_jvm_agrees_with_its_own_nmt(jdk, tmp_path):
    command = memory_target(jdk, NMT_ON, "-XX:InitialHeapSize=128m")
    with Tracker(tmp_path, "--no-perf-map", "--", *command) as tracker:
        plant(tracker, heap=1)
        _, _, held_at_first = assert_malloc_agrees(jdk, child_of(tracker.pid), tracker)
        plant(tracker, heap=20, direct=5, classes=100, threads=3, work=20, collect=1)
        report, nmt, held = assert_malloc_agrees(jdk, child_of(tracker.pid), tracker)
        tracker.popen.stdin.close()
        last = tracker.final()
    assert report["complete"]
    assert held == pytest.approx(held_at_first, abs=KIB if java_version(jdk) == 8 else 0)
    assert_regions_agree(report, nmt)
    assert nmt["Java Heap"].committed < 128 * MIB, "the collection has shrunk the heap"
    assert category(last, "Java Heap")["mmap"]["peak_committed_bytes"] == 128 * MIB


@every_jdk
def test_with_nmt_off_the_same_categories_appear(jdk, tmp_path):
    with Tracker(tmp_path, "--no-perf-map", "--", *memory_target(jdk)) as tracker:
        plant(tracker, heap=1)
        before = tracker.snapshot()
        plant(tracker, direct=7)
        tracker.popen.stdin.close()
        report = tracker.final()
    assert [name for name in always_used(jdk) if not live(report, name)] == []
    buffers = live(report, buffer_category(jdk)) - live(before, buffer_category(jdk))
    assert buffers == pytest.approx(7 * MIB, abs=0 if java_version(jdk) > 8 else 64 * KIB)
    assert report["findings"][0]["text"].startswith("MemoryTarget.run at MemoryTarget.java:")
    assert not any("os::" in finding["text"] for finding in report["findings"])
    assert live(report, "libjvm") < live(report, "Symbol")
    assert category(report, "Java Heap")["mmap"]["reserved_bytes"] == 128 * MIB


def collectors_of(jdk):
    version = java_version(jdk)
    return ["G1", "Parallel", "Serial", *["Z"] * (version >= 11),
            *["ConcMarkSweep"] * (version < 14)]


@pytest.mark.parametrize("jdk, collector", [
    pytest.param(*jdk.values, collector, id=f"{jdk.id}-{collector}", marks=jdk.marks)
    for jdk in JDKS for collector in collectors_of(*jdk.values)])
def test_a_late_attach_finds_the_regions_that_nmt_knows(jdk, collector, tmp_path):
    with running(*memory_target(jdk, NMT_ON, collector=collector)) as target:
        plant(target, heap=20, classes=100, threads=3, collect=1)
        with watch(tmp_path, target) as tracker:
            nmt = nmt_summary(jdk, target.pid)
            report = explained_snapshot(tracker, target.pid, f"{jdk.name} {collector}")
    has_views = collector == "Z" and java_version(jdk) < 23
    assert has_views == any("maps its heap 3 times" in text for text in report["warnings"])
    if collector == "ConcMarkSweep" and java_version(jdk) == 8:  # NMT leaves its tables untagged
        nmt["GC"] = Row(*map(sum, zip(nmt["GC"], nmt["Unknown"])))
    if collector == "Z" and java_version(jdk) == 11:  # we miss its page table, and NMT its stacks
        nmt["GC"] = nmt["GC"]._replace(reserved=32 * MIB, committed=32 * MIB)
    if has_views:
        nmt["Java Heap"] = nmt["Java Heap"]._replace(committed=3 * nmt["Java Heap"].committed)
    assert_regions_agree(report, nmt, [*REGIONS, "Shared class space"])


@every_jdk
def test_each_planted_amount_lands_in_its_own_row(jdk, tmp_path):
    """With NMT off. The heap is too large for a collection to copy anything."""
    with running(*memory_target(jdk, "-Xmx1g", "-Xmn512m")) as target:
        plant(target, work=50)
        with watch(tmp_path, target) as tracker:
            before = tracker.stop()
        plant(target, heap=40, threads=10, classes=2000, map=100)
        with attach(tmp_path, target) as tracker:
            report = explained_snapshot(tracker, target.pid, jdk.name, planted_unknown=100 * MIB)

    def growth(name, *path):
        return figure(report, name, *path) - figure(before, name, *path)

    assert 40 * MIB <= growth("Java Heap", "resident_bytes") <= 100 * MIB
    assert 40 * MIB <= growth("Thread", "mmap", "reserved_bytes") <= 48 * MIB
    assert growth("Class", "mmap", "resident_bytes") >= 2000 * 512
    assert growth("Class", "mmap", "resident_bytes") + \
        growth("Metaspace", "mmap", "resident_bytes") >= 2 * 2000 * 512
    assert bool(growth("Metaspace", "mmap", "resident_bytes")) == (java_version(jdk) >= 16)
    assert growth("Unknown", "resident_bytes") == pytest.approx(100 * MIB, abs=MIB)


@every_jdk
def test_nmt_s_counters_give_what_came_before_the_attach(jdk, tmp_path):
    with running(*memory_target(jdk, NMT_ON)) as target:
        plant(target, direct=20, classes=100)
        with attach(tmp_path, target) as tracker:
            plant(target, direct=5)
            assert_malloc_agrees(jdk, target.pid, tracker)
            report = explained_snapshot(tracker, target.pid, jdk.name)
    the_jvm_s_own = {8: MIB, 26: 4 * KIB}.get(java_version(jdk), 0)
    assert 0 <= live(report, buffer_category(jdk)) - 25 * MIB <= the_jvm_s_own
    assert resident(report, buffer_category(jdk)) >= 15 * MIB
    assert resident(report, "Malloc Before Attach") < 15 * MIB


@every_jdk
def test_leaked_inflaters_count_under_libz_and_the_rows_add_up(jdk, tmp_path):
    count, window = 1000, 32 * KIB
    with running(*memory_target(jdk, NMT_ON)) as target:
        plant(target, inflaters=1, work=20)
        nmt_before = nmt_summary(jdk, target.pid)
        with attach(tmp_path, target, "--depth", "64") as tracker:
            plant(target, inflaters=count)
            nmt = nmt_summary(jdk, target.pid)
            report = explained_snapshot(tracker, target.pid, jdk.name)
    assert sum(row.malloc for row in nmt.values()) - \
        sum(row.malloc for row in nmt_before.values()) < count * window / 4
    zlib = "libzip" if java_version(jdk) == 8 else "libz"  # that build has its own copy
    assert category(report, zlib)["malloc"]["live_count"] == (2 if zlib == "libz" else 3) * count
    assert count * window <= resident(report, zlib) <= live(report, zlib) < count * 48 * KIB
    leading = max(report["sites"], key=lambda site: site["live_bytes"] * (site["kind"] == "malloc"))
    assert leading["category"] == zlib and "MemoryTarget.readHeader" in functions(leading)


def test_a_rule_comes_before_the_jvm_s_tag(tmp_path):
    config = tmp_path / "rules.ini"
    config.write_text("[category Buffers]\nfunction = Unsafe_AllocateMemory0\n")
    with running(*memory_target(SYSTEM_JDK)) as target:
        plant(target, direct=1)
        with attach(tmp_path, target, "--config", config) as tracker:
            plant(target, direct=3)
            report = tracker.stop()
    assert (live(report, "Buffers"), live(report, "Other")) == (3 * MIB, 0)


@pytest.mark.runtimes
@pytest.mark.parametrize("mode", ["auto", "burst"])
def test_the_margins_hold_what_jfr_keeps_of_ended_threads(mode, tmp_path):
    """This release keeps some 600 bytes of each. A twin with NMT on gives the truth."""
    jdk, jobs = BUILD / "runtimes/openjdk-21.0.2", 7000
    recording = ["-XX:StartFlightRecording:settings=none", "-Xlog:jfr+startup=off",
                 f"-XX:FlightRecorderOptions:repository={tmp_path}"]
    with running(*memory_target(jdk, *recording, NMT_ON)) as twin:
        plant(twin, jobs=100)
        before = nmt_summary(jdk, twin.pid)["Tracing"].malloc
        plant(twin, jobs=jobs)
        truth = nmt_summary(jdk, twin.pid)["Tracing"].malloc - before
    with running(*memory_target(jdk, *recording)) as target:
        plant(target, jobs=100)
        with Tracker(tmp_path, "--mode", mode, "-p", target.pid) as tracker:
            plant(target, jobs=jobs)
            report = tracker.stop()
    margin = figure(report, "Tracing", "malloc", "live_margin_bytes")
    print(f"{report['mode']}: {live(report, 'Tracing')} +/- {margin}; jcmd: {truth}")
    assert truth > MIB
    assert abs(live(report, "Tracing") - truth) <= margin + truth * 0.05


def changed_copy(jdk, folder):
    """Returns its libjvm. The launcher is copied too: it finds libraries by its own real path."""
    home = (jdk / "bin/java").resolve().parents[1]
    shutil.copytree(home, folder, copy_function=lambda old, new: os.symlink(old, new),
                    ignore_dangling_symlinks=True, ignore=shutil.ignore_patterns("legal", "man"))
    libjvm, = folder.glob("**/server/libjvm.so")
    for link in (folder / "bin/java", *folder.glob("**/libjli.so"), libjvm):
        original = link.resolve()
        link.unlink()
        shutil.copy(original, link)
    return libjvm


@pytest.mark.parametrize("old, new, warning", [
    (b"_log2_segment_size", b"_log2_segment_SIZE", "does not describe CodeHeap::_log2_segment"),
    (b"_segmap", b"_memory", "is not as its tables describe it")])
def test_a_jvm_that_fails_the_check_of_its_code_keeps_its_regions(old, new, warning, tmp_path):
    jdk = tmp_path / SYSTEM_JDK.name
    libjvm = changed_copy(SYSTEM_JDK, jdk)
    swapped = {old: new, new: old}
    libjvm.write_bytes(re.sub(b"(%b|%b)(?=\\0)" % (old, new), lambda name: swapped[name[0]],
                              libjvm.read_bytes()))
    with running(*memory_target(jdk, "-Xshare:off")) as target:
        plant(target, heap=10)
        with watch(tmp_path, target) as tracker:
            report = explained_snapshot(tracker, target.pid, warning)
    assert any(warning in text and "HotSpot 17" in text for text in report["warnings"])
    assert (report["jit"]["runtime"], report["jit"]["perf_map"]) == ("generic", None)
    assert resident(report, "Java Heap") >= 10 * MIB and resident(report, "Metaspace") > MIB


@every_jdk
def test_a_stripped_libjvm_gets_its_regions_and_a_warning(jdk, tmp_path):
    subprocess.run(["strip", changed_copy(jdk, tmp_path / jdk.name)], check=True)
    with running(*memory_target(tmp_path / jdk.name, NMT_ON)) as target:
        plant(target, heap=10, direct=1)
        with attach(tmp_path, target) as tracker:
            plant(target, direct=3)
            nmt = nmt_summary(jdk, target.pid)
            report = explained_snapshot(tracker, target.pid, jdk.name)
    assert any("libjvm is stripped" in text for text in report["warnings"])
    assert live(report, "libjvm") >= 3 * MIB and not live(report, "Other")
    assert_regions_agree(report, nmt)
