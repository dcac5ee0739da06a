"""`nmtbpf inspect` on CPython: objects by type, holders by name, and what is lost."""

import json
import os
import shutil
import struct
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager

import pytest

from harness import BUILD, KIB, TARGETS, TIMEOUT, nmtbpf
from puppets import started
from python_heaps import DEBIANS_PYTHON, conda_python, each_version
from report_schema import validate

UNIT = 114_600
PLACES = {
    "__main__.Service.registry": 2,
    "__main__.service.cache": 3,
    "__main__.service.queue": 200,
    "__main__.service.ordered": 5,
    "__main__.service.seen": 6,
    "__main__.service.slotted.big": 7,
    "__main__.closure.<closure>.hidden": 8,
    "__main__.with_defaults.<defaults>.seen": 9,
    "__main__.with_defaults.<defaults>.keyword": 10,
    "__main__.in_thread.<locals>.mine": 11,
    "__main__.in_coroutine.<locals>.awaited": 12,
    "__main__.memo": 13,
    "__main__.BY_KEY": 14 + 15,
    "elsewhere.defined": 17,
    "__main__.GENERATORS": 18,
    "__main__.deep": 50,
}


@contextmanager
def keeping(python, *expressions, env=None):
    with started(python, TARGETS / "python_objects.py", env=env) as target:
        for expression in expressions:
            target.ask(expression)
        yield target


def inspect(folder, target, *options):
    done = nmtbpf("inspect", "-p", target.pid, "--json", folder / "objects.json", *options)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "objects.json").read_text())


def by(key, entries):
    return {entry[key]: entry for entry in entries}


def units_of(report):
    return {holder["path"]: each["bytes"] // UNIT for holder in report["objects"]["holders"]
            for each in holder["types"]
            if each["name"] == "bytes" and each["bytes"] >= UNIT and "BUFFER" not in holder["path"]}


def check_holders(folder, python, env=None):
    with keeping(python, "scatter()", "mislead()", "remember(1000)", env=env) as target:
        report = inspect(folder, target)
    validate(report)
    assert report["warnings"] == [] and report["findings"] == []
    assert units_of(report) == PLACES
    assert report["objects"]["unreachable"]["bytes"] < 8 * KIB
    holders = by("path", report["objects"]["holders"])
    assert [(each["name"], each["count"], each["bytes"] >= 16 * UNIT)
            for each in holders["__main__.BUFFER"]["types"]] in (
        [("bytearray", 1, True)], [("bytes", 1, True), ("bytearray", 1, False)])  # from 3.15
    held = by("name", holders["__main__.S"]["types"])
    assert held["Session"]["count"] == 1000 and held["list"]["count"] == 2000
    assert held["tuple"]["count"] == held["float"]["count"] == 40000
    assert held["str"]["count"] == pytest.approx(42000, abs=50)
    # The items of a list of 40 are a block of their own.
    assert held["list"]["bytes"] > 1000 * (2 * 56 + 40 * 8)
    assert held["tuple"]["chain"][-2].endswith(".items")
    assert "hunter2" not in json.dumps(report)


@each_version
def test_each_object_is_under_the_name_that_holds_it(tmp_path, python):
    check_holders(tmp_path, python)


@pytest.mark.parametrize("allocator", ["malloc", "debug"])
def test_with_another_of_pythons_allocators(tmp_path, allocator):
    check_holders(tmp_path, DEBIANS_PYTHON, {"PYTHONMALLOC": allocator})


@each_version
def test_keys_are_named_only_in_a_preview(tmp_path, python):
    with keeping(python, "scatter()") as target:
        units = units_of(inspect(tmp_path, target, "--preview"))
    assert {path: count for path, count in units.items() if "BY_KEY" in path} \
        == {"__main__.BY_KEY['hunter2?']": 14, "__main__.BY_KEY[-7]": 15}


@each_version
@pytest.mark.parametrize("work", ["0", "churn()"], ids=["idle", "busy"])
def test_a_missing_decref_is_lost_and_a_cycle_is_not(tmp_path, python, work):
    with keeping(python, "litter(2000)", "forget(3000)", "gc.freeze(), gc.enable()",
                 work) as target:
        report = inspect(tmp_path, target)
    lost = report["objects"]["unreachable"]
    types = by("name", lost["types"])
    # A stale word may hide some, and a busy program leaves many.
    for name in "Forgotten", "Plain", "bytes":
        assert (2900 if work == "0" else 2400) <= types[name]["count"] <= 3000
    assert "Ring" not in types
    assert by("name", lost["roots"])["Plain"]["hint"] == "missing Py_DECREF"
    assert [each["kind"] for each in report["findings"]] == ["unreachable"]
    garbage = by("path", report["objects"]["holders"])["cycles that await gc.collect()"]
    assert by("name", garbage["types"])["Ring"]["count"] >= 1900


@each_version
def test_an_old_word_or_garbage_holds_no_forgotten_object(tmp_path, python):
    with keeping(python, "leave_traces(1000)") as target:
        objects = inspect(tmp_path, target)["objects"]
    held = Counter()
    for holder in objects["holders"]:
        held.update({each["name"]: each["count"] for each in holder["types"]})
    for name in "InEmptied", "InItems", "InGarbage":
        assert by("name", objects["types"])[name]["count"] == 1000
        # A word of a stack may still be the very address of an object.
        assert held[name] < 50, name


@each_version
def test_a_busy_program_has_nothing_lost(tmp_path, python):
    with keeping(python, "remember(300)", "churn()") as target:
        for _ in range(2):
            report = inspect(tmp_path, target)
            assert report["objects"]["unreachable"]["bytes"] < 8 * KIB
            held = by("path", report["objects"]["holders"])["__main__.S"]
            assert by("name", held["types"])["Session"]["count"] == 300


def count_both_ways(folder, target):
    """Python's own names for its types have no module."""
    report, ours = inspect(folder, target), Counter()
    for each in report["objects"]["types"]:
        ours[each["name"].rpartition(".")[2]] += each["count"]
    return report, ours, *map(Counter, json.loads(target.ask("census()")))


@pytest.mark.parametrize("python, use", [
    (DEBIANS_PYTHON, "use_xml"),
    *(pytest.param(conda_python("libraries"), use, marks=pytest.mark.runtimes) for use in
      ["use_ast", "use_numpy", "use_pandas", "use_flask", "use_pygments", "use_markdown"]),
], ids=lambda value: str(value).rpartition("/")[2])
def test_counts_are_the_interpreters_own(tmp_path, python, use):
    """It cannot count the strings and tuples that only C refers to, so for types that its collector
    does not always list, the two must agree on what the program's work has added."""
    with keeping(python, f"keep({use})", "census()", "keep(list)") as target:
        _, ours_before, _, reached_before = count_both_ways(tmp_path, target)
        target.ask(f"keep({use})")
        report, ours, listed, reached = count_both_ways(tmp_path, target)
    whole = {name: count for name, count in listed.items()
             if count >= 1000 and count == reached[name]}
    added = {name: count for name, count in (reached - reached_before).items() if count >= 1000}
    print(use, {name: (ours[name], count) for name, count in whole.items()},
          {name: (ours[name] - ours_before[name], count) for name, count in added.items()},
          report["objects"]["unreachable"]["bytes"], file=sys.stderr)
    assert whole and added
    assert {name: ours[name] for name in whole} == pytest.approx(whole, rel=0.01)
    assert {name: ours[name] - ours_before[name] for name in added} \
        == pytest.approx(added, rel=0.01)
    assert report["objects"]["holders"][0]["path"].startswith("__main__.KEPT")
    assert report["objects"]["unreachable"]["bytes"] < 32 * KIB


@pytest.mark.runtimes
def test_an_arrays_buffer_counts_under_it_and_not_under_a_view(tmp_path):
    with keeping(conda_python("libraries"), "exec('import numpy; VIEW = None; "
                 "GRID = numpy.ones((1000, 1000)); VIEW = GRID[:10]')") as target:
        holder = inspect(tmp_path, target)["objects"]["holders"][0]
    assert holder["path"] == "__main__.GRID"
    array = holder["types"][0]
    assert (array["name"], array["count"], array["bytes"] // 100_000) == ("numpy.ndarray", 1, 80)


def test_an_unknown_version_gets_a_warning_and_sizes(tmp_path):
    python = tmp_path / "python3"
    shutil.copy(DEBIANS_PYTHON, python)
    python.write_bytes(python.read_bytes().replace(struct.pack("Q", sys.hexversion),
                                                   struct.pack("Q", 0x036300f0)))
    with keeping(python, "remember(100)", env={"PYTHONHOME": "/usr"}) as target:
        report = inspect(tmp_path, target)
    assert [each for each in report["warnings"] if "Python 3.99" in each and "by size" in each]
    assert all(each["name"].endswith("B") for each in report["objects"]["types"][:20])
    assert report["findings"] == []


@each_version
def test_an_inspection_survives_damaged_objects(python):
    with keeping(python, "scatter()", "mislead()", "remember(100)") as target:
        done = subprocess.run([BUILD / "drivers/damaged_inspection", str(target.pid),
                               os.environ.get("DAMAGE_ROUNDS", "4")],
                              capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 0, done.stderr
    whole, fewest, most = map(int, done.stdout.split())
    # One round may hit the word that leads to all types.
    assert fewest < whole and most > 0
