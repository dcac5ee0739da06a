"""A suite that really runs, through the pull requests that a team makes."""

import json
import re

import pytest

from harness import launch, nmtbpf
from made_reports import save
from report_schema import validate
from suites import CASES, check_out

CONFIG = """\
[total]
process = decode, test_*
new_programs = pass
malloc_live = 0
malloc_allocated_count = +2%

[suppress]
function = init_tables
"""


def track(folder, *changes, **contents):
    check_out(folder, *changes, **{"programs": ["test_api"], **contents})
    launch(folder, "make", "-s", "-j3", "check", options=["--follow"], cwd=folder)
    return folder / "launched.json"


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return track(tmp_path_factory.mktemp("ci") / "main")


@pytest.fixture
def check(tmp_path, baseline):
    def run(report, status, config=CONFIG):
        done = nmtbpf("check", report, "--config", save(tmp_path, "limits.ini", config),
                      "--baseline", baseline, "--json", tmp_path / "checked.json")
        assert done.returncode == status, done.stdout + done.stderr
        checked = json.loads((tmp_path / "checked.json").read_text())
        validate(checked)
        return done.stdout, checked["check"]
    return run


def test_more_calls_fail_in_another_folder_and_name_the_function(tmp_path, check):
    folder = tmp_path / "pull requests" / "7"
    said, verdict = check(track(folder, "MORE_CALLS"), 3)
    # Ten calls are within 2% of the largest case alone.
    failed = {limit["command"] for limit in verdict["limits"] if limit["status"] == "fail"}
    assert failed == {"./test_api cases/plain", *(f"{folder}/decode {folder}/cases/{name}"
                                                  for name in CASES if name != "large")}
    assert {limit["pairing"] for limit in verdict["limits"]} == {None, "own"}
    (cause,) = verdict["causes"]
    assert (cause["owner"]["function"], cause["new_call"]) == ("decode_header", True)
    assert re.search(r"^FAIL +decode_header \(ci_codec.c:\d+\) allocated 50 blocks more, in 5 t",
                     said, re.M)
    assert json.loads((folder / "launched.json").read_text())["target"]["directory"] == str(folder)


def test_a_removed_free_is_one_cause_with_its_tests(tmp_path, check):
    said, verdict = check(track(tmp_path / "leaky", "LEAK"), 3)
    (cause,) = verdict["causes"]
    assert (cause["owner"]["function"], cause["amount"]) == ("decode_number", 6 * 64)
    assert [(test["command"].rsplit("/", 1)[1], test["amount"]) for test in cause["tests"]] == [
        ("three", 192), ("two", 128), ("one", 64)]
    failure = said[said.index("FAIL"):said.index("Suppressed")]
    assert failure.count("FAIL") == 1 and "pid" not in failure
    assert all(test["command"] in failure for test in cause["tests"])


def test_ordinary_pull_requests_pass(tmp_path, check):
    cases = {**CASES, "huge": "word " * 5000}
    del cases["two"]
    report = track(tmp_path / "more", cases=cases, programs=["test_api", "test_added"])
    said, verdict = check(report, 0)
    assert "2 processes passed as new" in said and "cases/huge" in said
    assert [(entry["bytes"], entry["process_count"]) for entry in verdict["suppressions"]] == [
        (7 * 300, 7)]
    check(report, 3, CONFIG.replace("function = init_tables", ""))

    said, verdict = check(track(tmp_path / "fewer", "NO_TABLES", programs=[]), 0,
                          CONFIG.replace("decode, test_*", "decode*"))
    assert "warning: [suppress] function = init_tables (line 8) is unused" in said


def test_proposed_limits_pass_the_suite_and_catch_a_leak(tmp_path, baseline, check):
    again, leaky = track(tmp_path / "again"), track(tmp_path / "leaky", "LEAK", "MORE_CALLS")
    for options in [baseline, again], [again, "--baseline", baseline]:
        done = nmtbpf("limits", *options)
        assert done.returncode == 0, done.stderr
        assert "[program decode]" in done.stdout and "[program make]" not in done.stdout
        assert "warning" not in check(again, 0, done.stdout)[0]
        assert "decode_header" in check(leaky, 3, done.stdout)[0]
