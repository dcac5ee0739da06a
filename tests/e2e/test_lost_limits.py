"""The limits malloc_lost and malloc_lost_count, and what a launch says of lost blocks."""

import json
import re
import subprocess

import pytest

import made_reports as made
from harness import ROOT, TIMEOUT, Process, Tracker, build, functions, launch, nmtbpf, wait_for
from report_schema import validate

NONE_LOST = "[total]\nmalloc_lost = 0\n"
LIST_BYTES, LIST_NODES = 4000, 100


def gated(folder, *command, status, config=NONE_LOST, options=(), **more):
    path = made.save(folder, "limits.ini", config)
    return launch(folder, *command, options=["--config", path, *options], status=status, **more)


def lost_by_function(report):
    return {functions(site)[0]: (site["lost_bytes"], site["lost_count"])
            for site in report["sites"] if site["lost_count"]}


@pytest.mark.parametrize("acts", ["", "keep hold-in-thread exit", "_exit", "exit-from-handler"])
def test_what_a_variable_or_a_register_holds_is_not_lost(tmp_path, acts):
    report = gated(tmp_path, build("loses.c"), *acts.split(), status=0)
    assert report["total"]["malloc"]["lost_count"] == 0
    assert (report["total"]["malloc"]["live_count"] > 0) == bool(acts)


@pytest.mark.parametrize("first", [[], ["hold-in-thread"]])
def test_dead_frames_and_ended_threads_keep_nothing_alive(tmp_path, first):
    report = gated(tmp_path, build("loses.c"), *first, "keep", "lose-list", "lose-in-thread",
                   "lose-from-frame", status=3)
    validate(report)
    assert lost_by_function(report) == {"add_nodes": (LIST_BYTES, LIST_NODES),
                                        "lose_in_thread": (555, 1), "lose_from_frame": (77, 1)}
    [limit] = report["check"]["limits"]
    assert (limit["actual"], limit["site_figure"]) == (LIST_BYTES + 555 + 77, "lost_bytes")
    assert re.fullmatch(r"add_nodes \(loses.c:\d+\) < lose_list < main", limit["sites"][0]["where"])


def test_a_saved_run_is_checked_with_other_limits_and_suppressions(tmp_path):
    gated(tmp_path, build("loses.c"), "keep", "lose-list", "lose-from-frame", status=3)

    def check(config):
        return nmtbpf("check", tmp_path / "launched.json", "--config",
                      made.save(tmp_path, "other.ini", config))

    assert check("[total]\nmalloc_lost_count = 101\n").returncode == 0
    assert check("[total]\nmalloc_lost_count = 100\n").returncode == 3
    done = check("[total]\nmalloc_lost = 77\n[suppress]\nfunction = add_nodes\n")
    assert done.returncode == 0 and "not counting 3.9 KB ignored" in done.stdout
    assert check("[category loses]\nmalloc_lost = 4076\n").returncode == 3


def test_a_child_answers_for_its_own_blocks(tmp_path):
    report = gated(tmp_path, build("loses.c"), "lose-from-frame", "lose-in-child", status=3,
                   options=["--follow"])
    assert lost_by_function(report) == {"lose_from_frame": (77, 1)}
    assert lost_by_function(report["children"][0]) == {"add_nodes": (LIST_BYTES, LIST_NODES)}


def test_only_programs_with_such_a_limit_are_inspected(tmp_path):
    config = "[total]\nmalloc_peak = 1 GiB\n[program loses]\nmalloc_lost = 0\n"
    report = gated(tmp_path, "env", "-i", "bash", "-c", f"{build('loses.c')} keep; :", status=0,
                   config=config, options=["--follow"])
    assert [each["total"]["malloc"]["lost_count"] for each in (report, *report["children"])] \
        == [None, 0]


@pytest.mark.parametrize("acts, status, reason", [
    ("keep die", 128 + 9, "a signal ended the process"),
    ("hide", 4, "may be lost: they are pointed to in an unaligned, inverted or compressed form"),
])
def test_what_cannot_be_told_never_passes(tmp_path, acts, status, reason):
    check = gated(tmp_path, build("loses.c"), *acts.split(), status=status)["check"]
    assert check["status"] == "inconclusive" and reason in check["limits"][0]["reason"]


def test_a_heap_that_cannot_be_walked_never_passes(tmp_path):
    program = build("loses.c", "-static", compiler="musl-gcc")
    report = gated(tmp_path, program, "lose-list", status=4)
    assert any("lost blocks could not be looked for" in line for line in report["warnings"])


@pytest.mark.parametrize("target, reason", [({"from_start": True}, "give --config"),
                                            ({}, "use `nmtbpf inspect`")])
def test_a_run_that_did_not_look_never_passes(tmp_path, target, reason):
    report = made.report(made.site("app", 100, "main"), target=target)
    done = nmtbpf("check", made.save(tmp_path, "run.json", report), "--config",
                  made.save(tmp_path, "limits.ini", NONE_LOST))
    assert done.returncode == 4 and reason in done.stdout


def test_detail_tells_what_is_lost_from_what_is_left():
    text = nmtbpf("--detail", "--", build("loses.c"), "keep", "lose-many").stderr
    assert re.search(r"\(malloc=1563KB #40000, .*\(lost=1563KB #40000\)", text)
    assert re.search(r"  Lost:   1.5 MB of it: no pointer leads there\n", text)
    assert "kept_middle [loses]" in text and "Unreachable:" not in text and "hunter2" not in text


@pytest.mark.parametrize("options", [[], ["--preview"]])
def test_tracking_shows_the_targets_data_only_on_request(tmp_path, options):
    with Process(build("loses.c"), "keep", "wait") as target:
        target.read_line()
        with Tracker(tmp_path, "-i", "100ms", *options, "-p", target.pid) as tracker:
            report = wait_for(lambda: (now := tracker.snapshot())["objects"] and now, "objects")
    assert ("hunter2" in json.dumps(report)) == bool(options)


# Where a half-overwritten pointer leads depends on the addresses, so these are always the same.
BARE = ["setarch", "-R", "env", "-i", "PATH=/usr/bin:/bin", "PERL_HASH_SEED=0"]
TEXT = ROOT / "README.md"
LEAKY = [["sort", TEXT], ["shuf", "-n1", TEXT], ["expr", "abc", ":", "a.*"], ["tsort", "/dev/null"],
         ["perl", "-e", "1"]]


@pytest.mark.parametrize("command", LEAKY, ids=lambda command: command[0])
def test_real_programs_lose_what_valgrind_says(tmp_path, command):
    said = subprocess.run([*BARE, "valgrind", "--leak-check=summary", *command],
                          capture_output=True, text=True, timeout=TIMEOUT).stderr
    figures = re.findall(r"(?:definitely|indirectly) lost: ([\d,]+) bytes", said)
    expected = sum(int(figure.replace(",", "")) for figure in figures)
    assert expected > 0, said
    report = gated(tmp_path, *BARE, *command, status=3)
    assert report["total"]["malloc"]["lost_bytes"] == pytest.approx(expected, rel=0.02)
