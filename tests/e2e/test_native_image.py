"""GraalVM native images, against their ELF headers, their collector's log and planted amounts."""

import re
import subprocess

import pytest

from harness import (BUILD, GIB, KIB, MIB, Process, Tracker, attach, category, figure, launch,
                     resident, wait_for)
from jvm_support import explained_snapshot
from native_images import (FLAGS, OLDEST, SOURCE, WITH_TABLES, bytes_in,
                           compile_until_output_blocks, is_at_rest, stripped_copy)
from services import settled_snapshot

pytestmark = pytest.mark.runtimes


@pytest.fixture(scope="module", params=[*WITH_TABLES, OLDEST])
def image(request, tmp_path_factory):
    yield from stripped_copy(request.param, tmp_path_factory)


def image_heap_bytes(image):
    sections = subprocess.check_output(["readelf", "-SW", image], text=True)
    return int(re.search(r"\.svm_heap +\w+ +\w+ +\w+ +(\w+)", sections)[1], 16)


def test_a_late_attach_explains_the_resident_bytes(image, tmp_path):
    with Process(image, *FLAGS) as target:
        compile_until_output_blocks(target)
        with attach(tmp_path, target) as tracker:
            report = explained_snapshot(tracker, target.pid, "native image")
    assert report["target"]["runtime"] == "native-image" and report["jit"] is None
    assert category(report, "Image Heap")["committed_bytes"] == pytest.approx(
        image_heap_bytes(image), abs=8 * KIB)
    assert resident(report, "Java Heap") > 8 * MIB
    assert category(report, "Thread")["reserved_bytes"] >= 64 * MIB  # the compiler's own thread
    assert None not in [thread["stack_resident_bytes"] for thread in report["threads"]]


def test_input_that_the_program_holds_is_in_its_java_heap(image, tmp_path):
    with Process(image, *FLAGS) as target:
        target.popen.stdin.write(b" " * MIB)
        with attach(tmp_path, target) as tracker:
            before, rss = settled_snapshot(tracker, target.pid)
            target.popen.stdin.write(b" " * 64 * MIB)
            wait_for(lambda: not bytes_in(target.popen.stdin), "the input to be read")
            wait_for(lambda: is_at_rest(target.pid), "the last array to be filled")
            report, later_rss = settled_snapshot(tracker, target.pid)
    growth = later_rss - rss
    assert growth >= 60 * MIB
    assert resident(report, "Java Heap") - resident(before, "Java Heap") == pytest.approx(
        growth, rel=0.05)


def test_a_launched_image_has_the_peak_that_its_collector_logged(image, tmp_path):
    log = tmp_path / "gc.log"
    with log.open("w") as errors, Tracker(tmp_path, "-i", "100ms", "--", image, "-XX:+PrintGC",
                                          *FLAGS, stderr=errors) as tracker:
        tracker.popen.communicate(SOURCE.encode())
        report = tracker.final()
    fullest = max(float(size) * {"K": KIB, "M": MIB}[unit]
                  for size, unit in re.findall(r"([\d.]+)([KM])->", log.read_text()))
    heap = category(report, "Java Heap")
    print(f"peak {heap['peak_committed_bytes'] / MIB:.1f} MiB, logged {fullest / MIB:.1f} MiB")
    # While it copies, the collector holds the survivors twice. Only scans see a heap of chunks.
    share_seen = 1 if heap["reserved_bytes"] > GIB else 0.5
    assert share_seen * fullest <= heap["peak_committed_bytes"] <= 2 * fullest
    assert heap["resident_bytes"] <= heap["peak_resident_bytes"] <= heap["peak_committed_bytes"]
    assert figure(report, "Thread", "peak_committed_bytes") >= 64 * MIB
    assert not [finding for finding in report["findings"] if finding["bytes"] > MIB]


def test_malloc_counts_by_module_where_libc_is_dynamic(tmp_path):
    report = launch(tmp_path, BUILD / "runtimes/closure-20200101.0.0/compiler", *FLAGS, input="f()")
    assert report["target"]["allocator"] == "glibc"
    assert category(report, "compiler")["malloc"]["allocated_count"] > 0
    assert category(report, "libz")["malloc"]["allocated_bytes"] >= 32 * KIB
