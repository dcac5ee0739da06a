"""Python's frames in stacks, against the interpreter's own tracebacks."""

import json
import re
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import TARGETS, attach, build, category, functions, launch, nmtbpf, run
from puppets import live, started
from python_heaps import DEBIANS_PYTHON, conda_python, each_version
from stacks import malloc_sites

PROGRAM = TARGETS / "python_frames.py"


@contextmanager
def tracked(folder, python, *options):
    with started(python, PROGRAM) as target, attach(folder, target, *options) as tracker:
        yield target, tracker


def script_frames(site):
    return [[frame["function"], frame["file"], frame["line"]] for frame in site["frames"]
            if not frame["module"]]


def site_of(report, size):
    (site,) = [site for site in malloc_sites(report) if site["live_bytes"] == size]
    return site


def assert_as_tracebacks(report, stacks):
    """Blocks of one traceback may have several sites, which differ in their native frames."""
    expected, seen = {}, {}
    for size, frames in stacks.items():
        expected[json.dumps(frames)] = expected.get(json.dumps(frames), 0) + int(size)
    for site in malloc_sites(report):
        if site["live_bytes"] >= 70000 and "hold" in functions(site):
            assert site["stack"] == "complete"
            key = json.dumps(script_frames(site))
            seen[key] = seen.get(key, 0) + site["live_bytes"]
    assert len(stacks) > 100 and seen == expected


def check_everywhere(folder, python):
    with tracked(folder, python, "--depth", 64) as (target, tracker):
        target.ask("everywhere()")
        stacks = json.loads(target.ask("stacks"))
        report = tracker.stop()
    assert_as_tracebacks(report, stacks)
    assert report["target"]["runtime"] == "cpython"
    # An emulated guest may not get through a walk so soon.
    assert [each for each in report["warnings"] if "its first walk" not in each] == []
    return report


@each_version
def test_frames_are_those_of_the_traceback(tmp_path, python):
    report = check_everywhere(tmp_path, python)
    # Native code lies between the frames that it lies between.
    order = [frame["module"] or frame["function"].split(".")[-1]
             for frame in site_of(report, 71006)["frames"]]
    assert order.index("<lambda>") < order.index("libc") < order.index("beneath_qsort")
    assert not any("python3" in name[:10] for name in order[order.index("hold"):])


def embedding_program(linking):
    config = sysconfig.get_config_var
    flags = [f"-lpython{config('LDVERSION')}"] if linking == "shared" else [
        "-s", "-no-pie", f"{config('LIBPL')}/{config('LIBRARY')}", "-lm", "-lz", "-lexpat",
        *(["-rdynamic"] if linking == "static" else [])]
    return build("embeds_python.c", f"-I{config('INCLUDEPY')}", *flags)


@pytest.mark.runtimes
@pytest.mark.parametrize("linking", ["shared", "static"])
def test_an_embedded_interpreter(tmp_path, linking):
    check_everywhere(tmp_path, embedding_program(linking))


def test_names_outlast_a_launched_program(tmp_path):
    report = launch(tmp_path, DEBIANS_PYTHON, PROGRAM, options=["--depth", 64], cwd=tmp_path,
                    input="everywhere(), json.dump(stacks, open('stacks.json', 'w'))\n")
    assert_as_tracebacks(report, json.loads((tmp_path / "stacks.json").read_text()))


def test_the_depth_counts_lines_and_not_the_interpreters_frames(tmp_path):
    with tracked(tmp_path, DEBIANS_PYTHON) as (target, tracker):
        target.ask("recurse(10, 70001), recurse(100, 70002), recurse(600, 70004)")
        report = tracker.stop()
    assert site_of(report, 70001)["stack"] == "complete"
    deep = site_of(report, 70002 + 70004)
    assert deep["stack"] == "truncated" and functions(deep)[-15:] == ["recurse"] * 15
    assert script_frames(deep)[0][0] == "hold"


@each_version
def test_rules_match_functions_and_modules(tmp_path, python):
    (tmp_path / "rules.ini").write_text(
        "[category Recursion]\nfunction = recurs?\n[category Shelves]\nfunction = __init__\n"
        "[category Loop]\nmodule = asyncio\n[category Main]\nfunction = nothing, ecurse\n"
        "module = python3.*x, lib, asyncio.queues\n")
    with tracked(tmp_path, python, "--config", tmp_path / "rules.ini", "--depth", 2) as (
            target, tracker):
        target.ask("recurse(50, 1 << 24), Shelf(1 << 25) and 0, asyncio.run(serve(1 << 26))")
        report = tracker.stop()
    assert [live(category(report, name))[0] >> 24
            for name in ["Recursion", "Shelves", "Loop", "Main"]] == [1, 2, 8, 0]
    assert [rule["matched"] for rule in report["rules"]] == [True] * 3 + [False] * 5


def test_the_main_script_is_a_module_by_its_files_name(tmp_path):
    (tmp_path / "rules.ini").write_text("[category Own]\nmodule = python_frames\n"
                                        "malloc_live = 1 MiB\n")
    done = nmtbpf("-q", "--config", tmp_path / "rules.ini", "--", DEBIANS_PYTHON, PROGRAM,
                  input="hold(1 << 24)\n")
    assert done.returncode == 3 and "hold (python_frames.py:" in done.stdout + done.stderr


def altered_python(folder, symbol, offset, value):
    """A copy of Debian's with other bytes in a variable."""
    image = bytearray(Path(DEBIANS_PYTHON).read_bytes())
    (address,) = re.findall(rf"(\w+) . {symbol}$", run("nm", "-D", DEBIANS_PYTHON), re.M)
    place = max((int(vaddr, 16), int(start, 16)) for start, vaddr in re.findall(
        r"LOAD +(\w+) (\w+)", run("readelf", "-lW", DEBIANS_PYTHON))
        if int(vaddr, 16) <= int(address, 16))
    at = int(address, 16) - place[0] + place[1] + offset
    image[at:at + len(value)] = value
    (folder / "python3").write_bytes(image)
    (folder / "python3").chmod(0o755)
    return folder / "python3"


@pytest.mark.parametrize("symbol, offset, value, warning", [
    ("Py_Version", 2, [99], "Python 3.99 is not among those that nmtbpf knows"),
    ("Py_Version", 2, [12], "this Python 3.12 is not laid out as its releases are"),
    ("PyCode_Type", 32, [200], "this Python 3.11 is not laid out as its releases are"),
])
def test_an_unknown_layout_gets_a_warning_and_native_frames(tmp_path, symbol, offset, value,
                                                            warning):
    with tracked(tmp_path, altered_python(tmp_path, symbol, offset, bytes(value))) as (
            target, tracker):
        target.ask("hold(70001)")
        report = tracker.stop()
    (said,) = report["warnings"]
    assert said.startswith(warning) and said.endswith("stacks have only native frames")
    site = site_of(report, 70001)
    assert "_PyEval_EvalFrameDefault" in functions(site) and not script_frames(site)


def test_threads_that_are_not_found_get_a_warning_and_native_frames(tmp_path):
    with tracked(tmp_path, DEBIANS_PYTHON) as (target, tracker):
        target.ask("disown_thread()")
        target.ask("[hold(size) for size in range(70000, 70100)] and 0")
        report = tracker.stop()
    assert any("some stacks have only native frames" in said for said in report["warnings"])
    assert not script_frames(site_of(report, sum(range(70000, 70100))))


@pytest.mark.parametrize("python", [DEBIANS_PYTHON, *(
    pytest.param(conda_python(version), marks=pytest.mark.runtimes)
    for version in ["3.12", "3.15"])], ids=["debian", "3.12", "3.15"])
def test_another_interpreter_of_the_same_thread(tmp_path, python):
    with started(python, TARGETS / "python_heap.py") as target, attach(tmp_path, target) as tracker:
        target.ask("fill(1, 2000)")
        target.ask("in_new_interpreter('def inner(): return bytes(700001)\\nkept = inner()')")
        target.ask("kept.append(bytes(800001))")
        report = tracker.stop()
    inner, outer = ([frame[0] for site in malloc_sites(report) for frame in script_frames(site)
                     if size <= site["live_bytes"] < size + 100] for size in (700001, 800001))
    assert inner[:2] == ["inner", "<module>"] and outer == ["<module>"] * 2
