"""The GDB JIT interface, qemu-user, and JITs that have no adapter."""

import os
import pwd
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import (BUILD, MIB, TIMEOUT, Process, Tracker, attach, build, category, functions,
                     launch, wait_for)
from jit_support import (SYSTEM_JDK, SYSTEM_NODE, assert_hot_function_leads, default_map,
                         executable_anonymous_ranges, java, kinds, lli, names_in, node, perf_record,
                         perf_report, qemu, read_map, running, watch)
from puppets import child_of, started


@pytest.mark.parametrize("command, runtime", [(lli, "gdb-jit"), (qemu, "qemu-user")])
def test_perf_names_the_hot_function(command, runtime, tmp_path):
    with running(*command()) as target:
        target.ask("spin 0")
        with watch(tmp_path, target) as tracker:
            data = perf_record(tmp_path, target.pid, lambda: target.ask("spin 1000"))
            assert tracker.stop()["jit"]["runtime"] == runtime
        assert_hot_function_leads(perf_report(data), "hot_loop")


def test_earlier_lli_functions_are_named_in_the_map_and_in_stacks(tmp_path):
    with running(*lli()) as target:
        target.ask("spin 0")
        with attach(tmp_path, target) as tracker:
            target.ask(f"leak {3 * MIB}")
            report = tracker.stop()
        ours = {entry.name: start for start, entry in read_map(default_map(target.pid)).items()}
    assert {"main", "hot_loop", "leak_block"} <= set(ours)
    assert kinds(report)["function"]["entries"] == len(ours)
    site, = [site for site in report["sites"] if site["live_bytes"] == 3 * MIB]
    assert functions(site)[:2] == ["leak_block", "main"]


def test_a_launched_lli_is_followed_from_its_start(tmp_path):
    path = tmp_path / "ours.map"
    launch(tmp_path, *lli(), input="spin 300\n", options=["--mode", "maps", "--perf-map", path])
    assert {"main", "hot_loop"} <= set(names_in(path))


def test_a_program_that_only_links_the_gdb_hook_has_no_jit(tmp_path):
    path = tmp_path / "ours.map"
    report = launch(tmp_path, lli()[0], "--version", options=["--mode", "maps", "--perf-map", path])
    assert report["jit"] is None and report["target"]["runtime"] is None
    assert not path.exists()


@pytest.fixture
def postgres():
    """A lone backend on its standard input, which opens no socket."""
    tools = sorted(Path("/usr/lib/postgresql").glob("*/bin"))[-1]
    user = pwd.getpwnam("nobody")
    as_user = {"user": user.pw_uid, "group": user.pw_gid, "cwd": "/"}
    folder = tempfile.mkdtemp()
    os.chown(folder, user.pw_uid, user.pw_gid)
    subprocess.run([tools / "initdb", "--no-sync", "--no-locale", "-D", folder], check=True,
                   capture_output=True, **as_user)
    with running(tools / "postgres", "--single", "-D", folder, "-c", "jit_debugging_support=on",
                 "-c", "jit_above_cost=0", "postgres", **as_user) as backend:
        backend.query = lambda text: query(backend, text)
        yield backend
        backend.popen.stdin.close()
        backend.wait()
    shutil.rmtree(folder)


def query(backend, text):
    backend.popen.stdin.write(f"{text}\nshow jit_provider\n".encode())
    while "llvmjit" not in backend.read_line():
        pass


def test_postgresql_expressions_are_named_and_counted_while_they_live(postgres, tmp_path):
    postgres.query("begin")
    with watch(tmp_path, postgres) as tracker:
        postgres.query("select 1")  # loads LLVM
        postgres.query("declare open cursor for select n * 2 from generate_series(1, 9) n")
        postgres.query("fetch open")
        wait_for(lambda: (report := tracker.snapshot())["jit"] and
                 kinds(report).get("function", {}).get("entries"), "LLVM's code to be found")
        named = {name for name in names_in(default_map(postgres.pid)) if "evalexpr_" in name}
        assert named

        postgres.query("commit")
        report = tracker.snapshot()
        assert report["jit"]["runtime"] == "gdb-jit" and "function" not in kinds(report)
        assert named <= set(names_in(default_map(postgres.pid)))


def symbols_of(program):
    lines = subprocess.run(["nm", program], capture_output=True, text=True, check=True).stdout
    return {(fields[2].split(".")[0], int(fields[0], 16))
            for fields in map(str.split, lines.splitlines()) if len(fields) == 3}


def test_qemu_blocks_agree_with_its_own_log(tmp_path):
    """The log gives each block's host address and guest pc; nm says what is at that pc."""
    guest, log = build("jit/hot_loop.c", "-static"), tmp_path / "qemu.log"
    with running("qemu-x86_64", "-d", "exec,nochain", "-D", log, guest) as target:
        target.ask("leak 1")
        with watch(tmp_path, target, "-i", "1h") as tracker:
            earlier = tracker.snapshot()["jit"]["entries"]
            target.ask("leak 1000000")
            assert kinds(tracker.snapshot())["block"]["entries"] > earlier
            target.popen.stdin.close()
            target.wait()
            # qemu drops all its code as it exits. Only probes can have seen the last blocks.
            assert "block" not in kinds(tracker.final())
        ours = read_map(default_map(target.pid))
    symbols = symbols_of(guest) | {("guest", 0)}
    blocks = dict(re.findall(r"^Trace \d+: 0x(\w+) \[\w+/(\w+)/", log.read_text(), re.M))
    assert len(blocks) > 500
    by_function = 0
    for host, pc in blocks.items():
        function, offset = re.fullmatch(r"(.+)[+_]0x(\w+)", ours[int(host, 16)].name).groups()
        assert (function, int(pc, 16) - int(offset, 16)) in symbols
        by_function += function != "guest"
    assert by_function > 0.9 * len(blocks)


@pytest.mark.parametrize("flags, name", [((), "echo_line+0x0"), (("-s",), "guest_0x8049007")])
def test_qemu_names_a_32_bit_guest_by_function_or_address(flags, name, tmp_path):
    guest = build("jit/guest32.S", "-m32", "-nostdlib", "-static", *flags)
    with running("qemu-i386", guest) as target:
        target.ask("hello")
        with watch(tmp_path, target) as tracker:
            tracker.stop()
        assert name in names_in(default_map(target.pid))


def executable_anonymous_bytes(pid):
    return sum(map(len, executable_anonymous_ranges(pid)))


LUA = "for _ in io.lines() do local s = 0 for i = 1, 1e5 do s = s + i end print(s) io.flush() end"


@pytest.mark.parametrize("command", [
    lambda: ["luajit", "-e", LUA], lambda: [build("jit/pcre2_jit.c", "-lpcre2-8")]
], ids=["luajit", "pcre2"])
def test_other_jits_are_counted_and_get_no_map(command, tmp_path):
    path = tmp_path / "ours.map"
    with Tracker(tmp_path, "--mode", "maps", "--perf-map", path, "--", *command()) as tracker:
        assert float(tracker.ask("a+b")) > 0
        report = tracker.snapshot()
        mapped = executable_anonymous_bytes(child_of(tracker.pid))
        tracker.popen.stdin.close()
        tracker.final()
    assert report["jit"]["runtime"] == "generic" and report["target"]["runtime"] is None
    assert report["jit"]["code_bytes"] == category(report, "Code")["committed_bytes"] == mapped > 0
    assert report["jit"]["perf_map"] is None and not path.exists() and report["warnings"] == []


def test_perf_still_shows_the_hot_addresses_of_code_without_names(tmp_path):
    with running("luajit", "-e", LUA.replace("1e5", "1e8")) as target:
        target.ask("")
        with watch(tmp_path, target) as tracker:
            data = perf_record(tmp_path, target.pid, lambda: target.ask(""))
            assert tracker.stop()["jit"]["code_bytes"] == executable_anonymous_bytes(target.pid)
        samples = perf_report(data)
    assert list(samples) == [None] and samples[None] > 300


@pytest.mark.parametrize("early", [True, False], ids=["before", "after"])
def test_code_that_is_mapped_twice_is_code(early, tmp_path):
    with started(build("jit/mapped_twice.c")) as target:
        early and target.ask("map")
        with attach(tmp_path, target) as tracker:
            early or target.ask("map")
            target.ask("leak 54321")
            report = tracker.stop()
        assert not default_map(target.pid).exists()
    assert category(report, "Code")["committed_bytes"] == 2 * report["jit"]["code_bytes"] == 2 * MIB
    assert category(report, "Shared Memory")["committed_bytes"] == MIB
    site, = [site for site in report["sites"] if site["live_bytes"] == 54321]
    assert functions(site)[:2] == ["JIT code of unknown origin", "leak"]


@pytest.mark.parametrize("flag, warning", [("-DLIKE_V8", "V8 99.1 is not a version"),
                                           ("-DLIKE_QEMU", "qemu-user 99.1.0 is not a version")])
def test_an_unknown_version_gets_a_warning_and_no_invented_names(flag, warning, tmp_path):
    with running(build("jit/future_runtime.c", flag)) as target:
        with watch(tmp_path, target) as tracker:
            target.ask("")
            report = tracker.stop()
        assert not default_map(target.pid).exists()
    assert (report["jit"]["runtime"], report["jit"]["code_bytes"]) == ("generic", 65536)
    assert any(warning in text for text in report["warnings"])


def test_a_process_without_a_jit_gets_no_map(tmp_path):
    with Process("cat") as target:
        target.ask("up")
        with watch(tmp_path, target) as tracker:
            assert tracker.stop()["jit"] is None
        assert not default_map(target.pid).exists()


@pytest.mark.parametrize("command, work", [
    (lambda: java(SYSTEM_JDK), "library 100"), (lambda: node(SYSTEM_NODE), "compile 20"),
    (lli, "spin 0"), (qemu, "spin 0"),
], ids=["hotspot", "v8", "gdb-jit", "qemu-user"])
def test_adapters_survive_damaged_memory(command, work):
    with running(*command()) as target:
        target.ask(work)
        done = subprocess.run([BUILD / "drivers/jit_damaged_scan", str(target.pid),
                               os.environ.get("DAMAGE_ROUNDS", "16")],
                              capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 0, done.stderr
    whole, fewest = map(int, done.stdout.split())
    assert fewest < whole
