"""A launched command behaves as it does alone, and the report says what that has cost."""

import json
import subprocess
import sys

import pytest

from harness import Process, Tracker, attach, build, category, environment, nmtbpf, wait_for
from puppets import breakpoints_in, live, proc_bytes, sites_under, started, sum_of

LINKING = {"dynamic": [], "static": ["-static", "-DSTATIC"],
           "stripped": ["-static", "-s", "-DSTATIC"]}
each_following = pytest.mark.parametrize("options", [[], ["--follow"]], ids=["alone", "follow"])


def program(linking="dynamic"):
    return build("as_alone.c", *LINKING[linking])


def run(folder, *command, options=(), **run_options):
    """The command's result under nmtbpf, and the report."""
    path = folder / "report.json"
    done = nmtbpf("-q", "--json", path, *options, "--", *command, **run_options)
    return done, json.loads(path.read_text())


def assert_ok(done):
    assert (done.returncode, done.stdout) == (0, "OK\n"), done.stderr


def left_by_hold(report):
    return sum_of(sites_under(report, "hold"), "live_bytes")


@each_following
@pytest.mark.parametrize("name", ["ignore_signals", "look_for_tracer", "fail_to_exec"])
@pytest.mark.parametrize("linking", ["dynamic", "static"])
def test_no_tracer_is_noticed_and_nothing_is_missed(tmp_path, linking, name, options):
    done, report = run(tmp_path, program(linking), name, options=options)
    assert_ok(done)
    assert report["complete"] and left_by_hold(report) == 77
    assert not any("not held" in warning for warning in report["warnings"])
    assert all(child["complete"] and child["target"]["from_start"] for child in report["children"])


def test_holding_the_main_thread_sends_no_ignored_signal_to_another(tmp_path):
    done, report = run(tmp_path, program(), "ignore_signals_while_loading")
    assert_ok(done)
    assert report["complete"] and left_by_hold(report) == 77


def test_a_program_without_symbols_is_let_go_once_ptrace_disturbs_it(tmp_path):
    done, report = run(tmp_path, program("stripped"), "ignore_signals")
    assert_ok(done)
    assert any("ptrace was disturbing" in warning for warning in report["warnings"])


@each_following
@pytest.mark.parametrize("leaks", [False, True], ids=["clean", "leaky"])
def test_a_sanitizer_build_gives_its_own_verdict(tmp_path, leaks, options):
    source, binary = tmp_path / "checked.c", tmp_path / "checked"
    source.write_text("#include <stdlib.h>\nvoid *volatile p;\n"
                      f"int main(void) {{ p = malloc(9); {'p = 0' if leaks else 'free(p)'}; }}")
    subprocess.run(["gcc", "-fsanitize=address", source, "-o", binary], check=True)
    alone = subprocess.run([binary], capture_output=True, text=True, env=environment())
    done, report = run(tmp_path, binary, options=options)
    assert done.returncode == alone.returncode == int(leaks), done.stderr
    assert ("detected memory leaks" in done.stderr) == leaks and "fatal error" not in done.stderr
    assert any("libasan has a malloc of its own" in warning for warning in report["warnings"])


TRACERS = {
    "strace": (["strace", "-e", "trace=write", "-o", "/dev/stdout"], 'write(1, "OK\\n", 3'),
    # exit is in no file that gdb has read at the start, so it must see the loader at work.
    "gdb": (["gdb", "-nx", "--readnever", "-batch", "-ex", "set breakpoint pending on",
             "-ex", "break exit",
             "-ex", "run", "-ex", "continue", "--args"], "Breakpoint 1, "),
}


@each_following
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_tracer_that_the_command_starts_works(tmp_path, tracer, options):
    command, evidence = TRACERS[tracer]
    done, report = run(tmp_path, "sh", "-c", '"$@"; true', "sh", *command, program(),
                       "nothing", options=options)
    assert done.returncode == 0 and evidence in done.stdout, done.stdout + done.stderr
    assert "OK\n" in done.stdout
    if options:
        assert "child_not_tracked" in report["losses"]
        assert any("a tracer of its own" in warning for warning in report["warnings"])
        assert tracer in [child["target"]["program"] for child in report["children"]]


def assert_code_was_replaced(report):
    assert "code_replaced" in report["losses"]
    assert any("replaced the code" in warning for warning in report["warnings"])


def test_a_launched_program_may_move_its_code(tmp_path):
    done, report = run(tmp_path, program("static"), "move_code", input="x")
    assert_ok(done)
    assert_code_was_replaced(report)
    assert not report["target"]["allocator_traced"]


def test_an_attached_program_may_move_its_code(tmp_path):
    with Process(program("static"), "move_code") as target, attach(tmp_path, target) as tracker:
        assert target.ask("") == "OK" and target.wait() == 0
        assert_code_was_replaced(tracker.final())


def test_node_may_move_its_code_to_large_pages(tmp_path):
    script = ("let sum = 0; for (let i = 0; i < 1e4; i++) sum += /a+/.test('a' + i);"
              "console.log(sum == 1e4 ? 'OK' : sum)")
    done, _ = run(tmp_path, "node", "--use-largepages=on", "-e", script)
    assert_ok(done)


def test_a_child_that_no_gate_announced_is_tracked_late_and_says_so(tmp_path):
    with Tracker(tmp_path, "--follow", "--", program(), "fork_without_libc") as tracker:
        wait_for(lambda: tracker.snapshot()["children"], "the child to be tracked")
        assert tracker.ask("") == "OK"
        (child,) = tracker.final()["children"]
    assert "fork_gap" in child["losses"] and not child["target"]["from_start"]


def test_a_command_that_a_signal_ends_says_how_old_its_figures_are(tmp_path):
    done, report = run(tmp_path, sys.executable, "-c", "import os; os.kill(os.getpid(), 15)")
    assert done.returncode == 128 + 15 and report["target"]["signal"] == 15
    assert any("not held as it ended" in warning for warning in report["warnings"])


def test_every_one_of_many_libraries_is_known_before_it_runs(tmp_path):
    """Enough of them that the loader stops reading all mappings for each."""
    source, count = tmp_path / "plugin.c", 400
    source.write_text("#include <stdlib.h>\nvoid *volatile p;\n"
                      "__attribute__((constructor)) static void f(void) { p = malloc(123); }")
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", tmp_path / "base.so"], check=True)
    for number in range(count):
        (tmp_path / f"lib{number}.so").write_bytes((tmp_path / "base.so").read_bytes())
    script = f"import ctypes\nfor n in range({count}): ctypes.CDLL(f'{tmp_path}/lib{{n}}.so')"
    done, report = run(tmp_path, sys.executable, "-S", "-c", script)
    assert done.returncode == 0 and report["complete"], report["losses"]
    assert {live(category(report, f"lib{number}")) for number in range(count)} == {(123, 1)}


def mappings_of(pid):
    return {line.split(maxsplit=5)[-1].strip() for line in open(f"/proc/{pid}/maps") if "/" in line
            or "[" in line}


def test_an_attach_changes_what_the_manual_says(tmp_path):
    """Breakpoints in a dozen or so private pages of code, and one mapping."""
    with started(build("lifecycle.c")) as target:
        target.ask("hold 1 1")
        before, dirty = mappings_of(target.pid), proc_bytes(target.pid, "status", "RssAnon")
        with attach(tmp_path, target) as tracker:
            target.ask("hold 1 1")
            assert breakpoints_in(target.pid) > 0
            assert mappings_of(target.pid) - before <= {"[uprobes]"}
            assert 0 < proc_bytes(target.pid, "status", "RssAnon") - dirty <= 20 * 4096
            tracker.stop()
        assert breakpoints_in(target.pid) == 0
