"""Whom the findings on a Python program name."""

import linecache

import pytest

from growing_python import PythonService, running
from harness import MIB, TARGETS, Tracker, launch, nmtbpf, wait_for
from puppets import started
from python_heaps import DEBIANS_PYTHON, conda_python, each_version
from stacks import leaks

PROGRAM = TARGETS / "python_leaks.py"


def first_report(folder, python, steps, wanted):
    """The first report of the default mode that has a leak whose text has `wanted`."""
    with started(python, PROGRAM, "parse", *steps.split()) as target, Tracker(
            folder, "--save-every", "0.5s", "--interval", "0.5s", "-p", target.pid) as tracker:
        def found():
            report = tracker.latest()
            return report and any(wanted in each["text"] for each in leaks(report)) and report
        return wait_for(found, f"a finding with {wanted}")


def accused(report):
    """Each function of the program that is named, with the source of its line."""
    return {owner["function"]: linecache.getline(owner["file"], owner["line"]).strip()
            for finding in leaks(report) if (owner := finding["owner"]) and not owner["module"]}


@pytest.mark.parametrize("python, steps, line, beside", [
    (DEBIANS_PYTHON, "leak_compressors/10", "kept[number] = zlib.compressobj()",
     "through deflateInit2_ in libz"),
    pytest.param(DEBIANS_PYTHON, "leak_documents", "kept[number] = json.dumps(DOCUMENT)",
                 "through dumps at __init__.py:", marks=pytest.mark.runtimes),
    pytest.param(conda_python("libraries"), "scratch_array leak_in_numpy",
                 "total = numpy.empty(4096)", "through array_empty in _multiarray_umath,",
                 marks=pytest.mark.runtimes),
    pytest.param(conda_python("libraries"), "leak_in_ujson", 'ujson.loads("[" + "9" * 4000 + "]")',
                 "through JSONToObj in ujson,", marks=pytest.mark.runtimes),
], ids=["zlib", "json", "numpy", "ujson"])
def test_the_applications_line_leads(tmp_path, python, steps, line, beside):
    report = first_report(tmp_path, python, steps, beside)
    leak = steps.split()[-1].partition("/")[0]
    assert accused(report) == {leak: line}
    assert leaks(report)[0]["text"].startswith(f"{leak} at python_leaks.py:")


each_pymalloc = pytest.mark.parametrize("python", [
    pytest.param(DEBIANS_PYTHON, id="debian"),
    *(pytest.param(conda_python(version), id=version, marks=pytest.mark.runtimes)
      for version in ["3.9", "3.10", "3.12", "3.13", "3.14", "3.15"])])


@each_pymalloc
def test_the_line_that_makes_small_objects(tmp_path, python):
    report = first_report(tmp_path, python, "cache pair_up leak_sessions", "small objects")
    (finding,) = [each for each in leaks(report) if "small objects" in each["text"]]
    assert "for leak_sessions at python_leaks.py:" in finding["text"]
    # The dictionary that keeps them may have been enlarged often enough for a finding of its own.
    assert {line.split(" = ")[0] for line in accused(report).values()} - {"kept[number]"} \
        == {"self.items"}


@each_pymalloc
def test_who_had_a_block_before_is_not_blamed_for_its_next_instance(tmp_path, python):
    report = first_report(tmp_path, python, "hold_nodes leak_nodes", "small objects")
    assert accused(report) == {"leak_nodes": 'kept["last"] = Node(kept.get("last"))'}


def test_the_holder_is_named_among_a_million_objects(tmp_path):
    service = PythonService("attribute", "records", 3000, per_second=300, ballast=1_000_000)
    with running(service) as target, Tracker(
            tmp_path, "--save-every", "0.5s", "--interval", "0.5s", "-p", target.pid) as tracker:
        holders = wait_for(lambda: {each["holder"] for each in (tracker.latest() or {}).get(
            "findings", []) if each["holder"] and each["bytes"] > MIB}, "a holder")
    assert holders == {"__main__.registry.LEAK_entries"}


def test_an_arena_is_nobodys(tmp_path):
    report = launch(tmp_path, DEBIANS_PYTHON, "-c", "import os\n"
                    "def make(): return [str(n) for n in range(300000)]\n"
                    "kept = make(); os._exit(0)")
    arenas = [site for site in report["sites"]
              if site["kind"] == "mmap" and site["live_bytes"] >= 10 << 20]
    assert [[frame["module"] for frame in site["frames"]] for site in arenas] == [["python3.11"]]


def test_what_imports_leave_at_exit_is_no_leak(tmp_path):
    script = tmp_path / "job.py"
    script.write_text("import ctypes, decimal, ssl\n"
                      "def lose():\n    ctypes.CDLL(None).malloc(123456)\nlose()\n")
    report = launch(tmp_path, DEBIANS_PYTHON, script)
    assert accused(report) == {"lose": "ctypes.CDLL(None).malloc(123456)"}


@each_version
def test_the_interpreters_start_is_no_leak(tmp_path, python):
    """3.9 also keeps a frame of 520 bytes for the function that finds a codec."""
    report = launch(tmp_path, python, "-c", "import json; print(json.dumps([1]))")
    assert [each["text"] for each in leaks(report) if "getregentry" not in each["text"]] == []


def gate(folder, *options):
    (folder / "limits.ini").write_text("[total]\nmalloc_peak = 8 MiB\n")
    (folder / "job.py").write_text(
        "def fill(): return [bytes(400) for _ in range(30000)]\nfill()\n")
    return nmtbpf("-q", "--config", folder / "limits.ini", *options, folder / "job.py")


def test_a_limit_on_the_whole_heap(tmp_path):
    done = gate(tmp_path, "--", DEBIANS_PYTHON, "-S")
    assert done.returncode == 0 and "with --small-objects" in done.stdout + done.stderr
    done = gate(tmp_path, "--small-objects", "--", DEBIANS_PYTHON, "-S")
    assert done.returncode == 3 and "(job.py:1) < fill" in done.stdout + done.stderr


def test_an_interpreter_that_keeps_its_small_objects_does_not_pass(tmp_path):
    done = gate(tmp_path, "--small-objects", "--", DEBIANS_PYTHON, "-I")
    assert done.returncode == 4 and "small_objects_unseen" in done.stdout + done.stderr
