"""Limits on programs that really run."""

import json
import re
import shutil

import pytest

from harness import MIB, Process, attach, build, category, launch, nmtbpf
from made_reports import save
from profiles import pprof_top
from report_schema import validate


@pytest.fixture(scope="module")
def job():
    return build("ci_job.c")


@pytest.fixture
def gate(tmp_path):
    """Launches a command under a config. Returns what nmtbpf said, and the report."""
    def run(config, status, *command, options=()):
        path = tmp_path / "gated.json"
        done = nmtbpf("-q", "--config", save(tmp_path, "limits.ini", config), "--json", path,
                      *options, "--", *command)
        assert done.returncode == status, done.stderr
        return done.stderr, json.loads(path.read_text())
    return run


def test_a_peak_is_not_a_total(gate, job):
    twice = (job, f"peak={90 * MIB}", f"peak={90 * MIB}")
    said, report = gate("[total]\nmalloc_peak = 100 MB\n", 0, *twice)
    assert (said, report["check"]["status"]) == ("", "pass")
    said, report = gate("[total]\nmalloc_allocated = 100 MB\n", 3, *twice)
    assert "over by 80.0 MB" in said and "use_briefly (ci_job.c:" in said
    assert report["check"]["status"] == "fail"
    validate(report)


@pytest.mark.parametrize("flags", [[], ["-s"], ["-static-libstdc++"], ["-ljemalloc"]], ids=str)
def test_cpp_without_leaks_leaves_nothing(gate, flags):
    program, config = build("ci_tidy.cpp", *flags), "[total]\nmalloc_live = 0\n"
    _, report = gate(config, 0, program)
    assert report["total"]["malloc"]["live_bytes"] > 0, "the runtime keeps blocks of its own"
    said, report = gate(config, 3, program, "leak")
    assert report["check"]["limits"][0]["actual"] == 32 + 501
    assert "lose_string()" in said or "-s" in flags


def test_twenty_runs_give_the_same_figures(tmp_path):
    def figures():
        report = launch(tmp_path, build("ci_tidy.cpp"), "leak")
        for usage in (report["total"], *report["categories"]):
            usage["malloc"].pop("peak_at_ms", None)
        return report["total"]["malloc"], {entry["name"]: entry["malloc"]
                                           for entry in report["categories"]
                                           if entry["malloc"]["allocated_count"]}

    first = figures()
    assert first[0]["allocated_count"] > 300
    for _ in range(19):
        assert figures() == first


def test_growth_is_traced_to_its_site_across_a_rebuild(tmp_path, gate, job):
    rebuilt = build("ci_job.c", "-DPADDING=500")
    old = save(tmp_path, "old.json", launch(tmp_path, job, f"leak={8 * MIB}", f"parse={MIB}"))
    config, options = "[total]\nmalloc_live = +5%, 64 KiB\n", ["--baseline", old]
    gate(config, 0, rebuilt, f"leak={8 * MIB}", f"parse={MIB + 400_000}", options=options)
    said, _ = gate(config, 3, rebuilt, f"leak={8 * MIB}", f"parse={2 * MIB}", options=options)
    assert "2.0 MB (+1.0 MB, +100.0%)  parse_input" in said and "forget_block" not in said
    changes = nmtbpf("diff", old, tmp_path / "gated.json").stdout
    assert re.search(r"parse_input.*\n +\(malloc=2048KB \+1024KB #1\)", changes)
    assert "forget_block" not in changes


def test_rules_are_judged_the_same_during_and_after_a_run(tmp_path, gate, job):
    config = "[category Parser]\nfunction = parse_*\nmalloc_peak = 1 MB\n"
    said, report = gate(config, 3, job, f"parse={MIB + 1}", f"leak={5 * MIB}")
    assert category(report, "Parser")["malloc"]["peak_bytes"] == MIB + 1
    later = nmtbpf("check", tmp_path / "gated.json", "--config", tmp_path / "limits.ini")
    assert (later.returncode, later.stdout) == (3, said)
    gate(config, 0, job, f"parse={MIB}", f"leak={5 * MIB}")
    gate(config, 0, job, f"leak={5 * MIB}")


@pytest.mark.parametrize("rule", ["function = prase_*", "module = libnone", "thread = nobody"])
def test_a_pattern_that_matches_nothing_stops_a_build(tmp_path, gate, job, rule):
    said, report = gate(f"[category A]\n{rule}\nmalloc_peak = 1 GB\n", 2, job, "leak=1", "exit=9")
    assert f"limits.ini:2: '{rule}' matches no" in said and report["check"] is None
    _, report = gate(f"[category A]\n{rule}\n", 0, job, "leak=1")
    assert any(rule in warning for warning in report["warnings"])


def test_the_commands_own_failure_comes_before_the_verdict(gate, job):
    _, report = gate("[total]\nmalloc_live = 0\n", 9, job, "leak=1", "exit=9")
    assert report["check"]["status"] == "fail"
    _, report = gate("[total]\nmalloc_live = 0\n", 3, job, "exit=3")
    assert report["check"]["status"] == "pass"


def test_blind_runs_do_not_pass(gate, job):
    config = "[total]\nmalloc_peak = 1 GB\n"
    assert "--mode maps" in gate(config, 4, job, options=["--mode", "maps"])[0]
    assert "lost" in gate(config, 4, job, *["leak=8"] * 5000, options=["--max-blocks", 1000])[0]
    gate(config, 4, build("ci_job.c", "-static", "-s"), "leak=1")


def test_limits_hold_on_an_attached_process(tmp_path, job):
    config = save(tmp_path, "limits.ini", "[total]\nmalloc_live = 1 KB\n")
    for size, status in ((1024, 0), (1025, 3)):
        with Process(job, "wait", f"leak={size}", "wait") as target:
            target.read_line()
            with attach(tmp_path, target, "--config", config) as tracker:
                target.ask("")
                tracker.popen.terminate()
                assert tracker.final(status)["check"]["limits"][0]["actual"] == size


def test_make_check(tmp_path, gate, job):
    for name in ("test_a", "test_b", "helper"):
        shutil.copy(job, tmp_path / name)
    save(tmp_path, "Makefile", "check: a b\n\t./helper leak=999\n"
         "a:\n\t./test_a peak=5000 threads\n"
         "b:\n\tcd . && env A=1 ./test_b peak=7000 $(MORE) && true\n")
    config = "[total]\nprocess = test_*\nmalloc_live = 0\n"
    make = ["make", "-s", "-j2", "-C", tmp_path, "check"]
    _, report = gate(config, 0, *make, options=["--follow"])
    validate(report)
    assert sorted(limit["program"] for limit in report["check"]["limits"]) == ["test_a", "test_b"]
    peaks = {child["target"]["program"]: child["total"]["malloc"]["peak_bytes"]
             for child in report["children"]}
    assert (peaks["test_a"], peaks["test_b"], peaks["helper"]) == (5000, 7000, 999)
    said, _ = gate(config, 3, *make, "MORE=leak=24", options=["--follow"])
    assert re.search(r"FAIL +test_b .*\n.*24 against 0", said) and "forget_block" in said
    assert "--follow" in gate(config, 2, *make)[0]


def test_exports_of_a_real_program_add_up(tmp_path):
    report = launch(tmp_path, "sqlite3", ":memory:", "select count(*) from generate_series(1, 99)",
                    options=["--pprof", tmp_path / "p.pb.gz", "--folded", tmp_path / "p.folded"])
    total = report["total"]["malloc"]
    assert pprof_top(tmp_path / "p.pb.gz", "inuse_space")[0] == total["live_bytes"] > 0
    assert pprof_top(tmp_path / "p.pb.gz", "alloc_objects")[0] == total["allocated_count"]
    assert sum(int(line.rsplit(" ", 1)[1])
               for line in (tmp_path / "p.folded").read_text().splitlines()) == total["live_bytes"]
    validate(report)
    assert json.loads(nmtbpf("report", tmp_path / "launched.json", "--json", "-").stdout) == report
