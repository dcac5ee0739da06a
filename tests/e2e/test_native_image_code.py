"""The Java frames and the categories of native images, against what the images print themselves."""

import ctypes
import re
import signal
from pathlib import Path

import pytest

from harness import BUILD, Process, attach, category, figure, functions, launch, nmtbpf, run
from native_images import (FLAGS, OLDEST, SOURCE, WITH_TABLES, compile_until_output_blocks,
                           stripped_copy)

pytestmark = pytest.mark.runtimes
PRINTED_FRAME = re.compile(r"SP (\w+) IP (\w+) +(?:size=\d+|\[image code\]) +(\S+)\((.*)\)$", re.M)
WRITE = "1"


@pytest.fixture(scope="module", params=WITH_TABLES)
def image(request, tmp_path_factory):
    yield from stripped_copy(request.param, tmp_path_factory)


@pytest.fixture(scope="module")
def report(image):
    return launch(image.parent, image, *FLAGS, input=SOURCE, options=["--depth", "256"])


def printed_frames(image, log):
    """Sends SIGSEGV to a compiler that is writing. Returns (sp, address, function, place) of each
    frame that its handler prints."""
    with log.open("w") as errors, Process(image, *FLAGS, stderr=errors) as target:
        compile_until_output_blocks(target)
        folder = Path(f"/proc/{target.pid}")
        start = next(int(line.split("-")[0], 16)
                     for line in (folder / "maps").read_text().splitlines() if str(image) in line
                     and line.split()[2] == "00000000")
        writer, = [int(task.name) for task in (folder / "task").iterdir()
                   if (task / "syscall").read_text().split()[0] == WRITE]
        assert ctypes.CDLL(None).tgkill(target.pid, writer, signal.SIGSEGV) == 0
        target.wait()
    bias = start if "DYN" in run("readelf", "-h", image) else 0
    trace = re.search(r"Stacktrace for the failing thread.*?\n *\n", log.read_text(), re.S)[0]
    return [(int(sp, 16), int(ip, 16) - bias, function, place)
            for sp, ip, function, place in PRINTED_FRAME.findall(trace)]


def test_frames_agree_with_those_that_the_image_prints(image, tmp_path):
    printed = printed_frames(image, tmp_path / "log")
    calls = list(dict.fromkeys(frame[:2] for frame in printed))
    assert len(printed) > len(calls) > 15, "some are inlined"
    lines = run(BUILD / "drivers/resolve", image, "--sizes",
                input="".join(f"{address:x}\n" for _, address in calls)).splitlines()
    assert len(lines) == len(printed)
    callers = {sp: above for (sp, _), (above, _) in zip(calls, calls[1:])}
    for (sp, _, function, place), line in zip(printed, lines):
        _, name, file, number, size = line.split("\t")
        assert name == function
        assert place == f"{file}:{number}" or (
            number == "0" and place in (file, "Native Method", "Unknown Source"))
        assert sp not in callers or callers[sp] - sp == int(size)


def java_names(site):
    return [frame["function"] for frame in site["frames"]
            if (frame["file"] or "").endswith(".java")]


def test_nearly_all_calls_have_a_whole_stack_with_java_names(report):
    calls = sum(site["allocated_count"] for site in report["sites"])
    good = sum(site["allocated_count"] for site in report["sites"]
               if site["stack"] == "complete" and java_names(site))
    print(f"{good} of {calls} calls, at {len(report['sites'])} sites")
    assert calls > 50 and good >= 0.95 * calls
    assert not report["warnings"]
    assert any("com.google.javascript.jscomp.CommandLineRunner.main" in functions(site)
               for site in report["sites"])


def test_malloc_and_mappings_have_graalvms_categories(report):
    assert report["target"]["allocator"] in ("musl", "glibc")
    assert report["target"]["allocator_traced"]
    # One block for each thread that Java starts, which the thread frees.
    starts = [site for site in report["sites"]
              if any(name.endswith("PlatformThreads.prepareStart") for name in functions(site))]
    assert {site["category"] for site in starts} == {"Threading"}
    stacks = sum(site["allocated_count"] for site in report["sites"] if site["kind"] == "mmap"
                 and any(name.endswith(".doStartThread") for name in functions(site)))
    assert sum(site["allocated_count"] for site in starts) >= stacks > 0
    threading = category(report, "Threading")["malloc"]
    assert threading["allocated_bytes"] >= threading["peak_bytes"] > 0
    for site in report["sites"]:
        names = " ".join(functions(site))
        if site["kind"] == "malloc":
            assert (site["category"] == "Unsafe") == ("Unsafe.allocateMemory" in names), names
        elif re.search(r"allocate(Una|A)lignedChunk", names):
            assert site["category"] == "Java Heap"
    assert figure(report, "Java Heap", "peak_committed_bytes") > 0


def test_another_program_has_its_direct_buffers_and_zlib_apart(tmp_path):
    """atom is written in Scala, and has the compacting collector."""
    (tmp_path / "a.c").write_text("int main(void) { return 0; }\n")
    report = launch(tmp_path, BUILD / "runtimes/atom/atom", "-l", "c", "-o", tmp_path / "out",
                    tmp_path, options=["--depth", "256"])
    assert {site["stack"] for site in report["sites"]} == {"complete"}
    for name, method in [("Unsafe", "jdk.internal.misc.Unsafe.allocateMemory"),
                         ("libz", "java.util.zip.")]:
        sites = [site for site in report["sites"] if site["category"] == name]
        assert sites and all(method in " ".join(functions(site)) for site in sites)
        assert any((frame["file"] or "").endswith(".scala") and frame["line"]
                   for site in sites for frame in site["frames"])
    assert category(report, "GC")["malloc"]["live_bytes"] > 60000  # its stack for marking
    assert not {finding["category"] for finding in report["findings"]} & {"GC", "Threading", "JNI"}


def test_what_the_runtime_keeps_to_the_end_is_no_leak(report):
    assert category(report, "JNI")["malloc"]["live_count"] == 1
    assert not [finding["text"] for finding in report["findings"]
                if java_names(report["sites"][finding["site"]])]


def test_a_function_rule_sees_java_methods_and_beats_the_category(image, tmp_path):
    config = tmp_path / "rules.ini"
    config.write_text("[category Starting]\nfunction = java.lang.Thread.start\n")
    report = launch(tmp_path, image, *FLAGS, input="f()", options=["--config", config])
    ruled = [site for site in report["sites"] if "java.lang.Thread.start" in functions(site)]
    assert {site["category"] for site in ruled} == {"Starting"}
    assert any("prepareStart" in " ".join(functions(site)) for site in ruled)


def test_an_image_that_is_too_old_says_so(tmp_path):
    report = launch(tmp_path, BUILD / f"runtimes/closure-{OLDEST}/compiler", *FLAGS, input="f()")
    assert any("tables of methods are not understood" in text for text in report["warnings"])


def test_a_packed_image_is_named_as_such(tmp_path):
    packed = BUILD / "runtimes/closure-20250415.0.0/packed"
    reports = [launch(tmp_path, packed, *FLAGS, input="f()")]
    with Process(packed, *FLAGS) as target:
        compile_until_output_blocks(target)
        assert "packed with UPX" in nmtbpf("doctor", "-p", target.pid).stdout
        with attach(tmp_path, target) as tracker:
            reports.append(tracker.stop())
    for report in reports:
        assert any("packed with UPX" in text and "upx -d" in text for text in report["warnings"])
