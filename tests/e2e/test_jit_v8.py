"""V8's code and frames, against --perf-basic-prof and perf."""

import re

import pytest

from harness import MIB, Tracker, attach, functions
from jit_support import (NODES, OWN_PERF_MAP, SOURCES, assert_agreement, assert_hot_function_leads,
                         default_map, executable_anonymous_ranges, kinds, names_in, node, parse_map,
                         perf_record, perf_report, read_map, running, watch)

pytestmark = pytest.mark.parametrize("program", NODES)
COMPILED = re.compile(r"(JS|Function|LazyCompile|Script|Eval):o?[*+^]|RegExp")


def own_map(target, rounds):
    """Ends node, which flushes its map. Gives its compiled code as it was after so many rounds."""
    target.popen.stdin.close()
    target.wait()
    code = {}
    for start, entry in parse_map(default_map(target.pid)):
        if number_of(entry) == rounds:
            break
        if COMPILED.match(entry.name):
            code = {at: old for at, old in code.items()
                    if at + old.size <= start or at >= start + entry.size}
            code[start] = entry
    return code


def number_of(entry):
    """Which round of the target's `compile` made this code; None for any other."""
    found = re.search(r" made(\d+)\.js:|^RegExp.*\bp(\d+)\[", entry.name)
    return int(found[1] or found[2]) % 1000000 if found else None


def test_map_agrees_with_nodes_own(program, tmp_path):
    path = tmp_path / "ours.map"
    with running(*node(program, *OWN_PERF_MAP)) as target:
        target.ask("compile 200")
        with watch(tmp_path, target, "--perf-map", path, "-i", "1h") as tracker:
            first = read_map(path)
            target.ask("compile 200")
            report = tracker.snapshot()
            second = read_map(path)
            target.ask("compile 1")
        earlier, later = own_map(target, 200), own_map(target, 400)
    assert len(earlier) >= 600 and len(later) >= 1200
    assert_agreement(first, earlier, "before the attach")
    assert_agreement(second, later, "after the attach")
    assert report["jit"]["runtime"] == "v8"
    for kind in ("baseline", "optimized", "regexp"):
        assert kinds(report)[kind]["entries"] >= 400
    assert sum(kind["code_bytes"] for name, kind in kinds(report).items() if name != "stub") == \
        pytest.approx(sum(entry.size for entry in later.values()), rel=0.02)


def test_probes_name_code_that_no_scan_saw(program, tmp_path):
    path = tmp_path / "ours.map"
    with running(*node(program, *OWN_PERF_MAP)) as target:
        target.ask("compile 1")
        with watch(tmp_path, target, "--perf-map", path, "-i", "1h") as tracker:
            target.ask("compile 49")
            target.ask("spin 300")
            theirs = {at: entry for at, entry in own_map(target, 50).items() if number_of(entry)}
            tracker.final()
    assert len(theirs) >= 3 * 49
    assert_agreement(read_map(path), theirs, "by probes alone")


def code_test(pid):
    """Tells machine code from bytecode by its address, which V8's log does not."""
    ranges = executable_anonymous_ranges(pid)
    return lambda address: any(address in addresses for addresses in ranges)


def logged_code(log, is_code):
    """Where V8's log last put each piece of code, and how often it moved any."""
    code, moves = {}, 0
    for fields in (line.split(",") for line in log.read_text(errors="replace").splitlines()):
        if fields[0] == "code-creation":
            code[int(fields[4], 16)] = (int(fields[5]), fields[1], ",".join(fields[6:]))
        elif fields[0] == "code-move" and int(fields[1], 16) in code:
            code[int(fields[2], 16)] = code.pop(int(fields[1], 16))
            moves += is_code(int(fields[2], 16))
    return code, moves


def test_moved_code_keeps_its_name_and_dead_code_is_not_counted(program, tmp_path):
    """--perf-basic-prof stops code from moving, so V8's log says where it went."""
    path, log = tmp_path / "ours.map", tmp_path / "v8.log"
    flags = ["--log-code", "--no-logfile-per-isolate", f"--logfile={log}", "--stress-compaction",
             "--no-flush-bytecode", "--no-compilation-cache", "--no-concurrent-sweeping"]
    with running(*node(program, *flags)) as target:
        target.ask("compile 40")
        with watch(tmp_path, target, "--perf-map", path, "-i", "1h") as tracker:
            target.ask("compile 40")
            before = tracker.snapshot()
            placed = {entry.name: start for start, entry in read_map(path).items()}
            target.ask("drop 4")
            target.ask("collect 4")
            after = tracker.snapshot()
            ours, is_code = read_map(path), code_test(target.pid)
        target.popen.stdin.close()
        target.wait()
    logged, moves = logged_code(log, is_code)
    assert moves > 50
    assert after["jit"]["entries"] < before["jit"]["entries"] - 60
    checked = moved = 0
    for start, (size, _, text) in logged.items():
        found = re.match(r"\S* made(\d+)\.js:\d+", text)
        if found and int(found[1]) % 4 == 0 and is_code(start) and "~" not in text:
            assert (ours[start].size, found[0] in ours[start].name) == (size, True)
            checked += 1
            moved += placed[ours[start].name] != start
    print(f"after moves: {checked} of {checked} agree; {moved} had moved")
    assert checked >= 40 and moved >= 10


def test_perf_names_the_hot_function(program, tmp_path):
    with running(*node(program)) as target:
        target.ask("compile 1")
        with watch(tmp_path, target) as tracker:
            data = perf_record(tmp_path, target.pid, lambda: target.ask("spin 1000"))
            tracker.stop()
        assert_hot_function_leads(perf_report(data), f"hotLoop {SOURCES}/jit_target.js:")


def script_frames(report, function):
    site, = [site for site in report["sites"]
             if site["live_bytes"] == 3 * MIB and function in functions(site)]
    return site["frames"][functions(site).index(function):]


def assert_leaks_are_named(report):
    lines = (SOURCES / "jit_target.js").read_text().splitlines()
    for function, callers in (("leakWhileInterpreted", ["leak"]),
                              ("leakWhileInlined", ["leakWhileCompiled", "leak"])):
        frame, *outer = script_frames(report, function)
        start = lines.index(f"function {function}(size)") + 1
        assert frame["file"] == str(SOURCES / "jit_target.js")
        assert start <= frame["line"] <= start + 2
        assert [caller["function"] for caller in outer[:len(callers)]] == callers
    assert script_frames(report, "leakWhileInlined")[0]["inlined"]


def test_a_function_that_leaks_native_memory_is_named(program, tmp_path):
    with running(*node(program)) as target:
        target.ask("compile 1")
        with attach(tmp_path, target) as tracker:
            target.ask(f"leak {3 * MIB}")
            assert_leaks_are_named(tracker.stop())


def test_a_launched_node_is_followed_from_its_start(program, tmp_path):
    path = tmp_path / "ours.map"
    with Tracker(tmp_path, "--mode", "maps", "--perf-map", path, "--", *node(program)) as tracker:
        tracker.ask("compile 3")
        tracker.snapshot()
        tracker.popen.stdin.close()
        report = tracker.final()
    assert report["jit"]["runtime"] == "v8"
    assert any(re.search(r":\^plain0 made0\.js:1", name) for name in names_in(path))
