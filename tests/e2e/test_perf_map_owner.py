"""A service that runs as another user can write its own perf map, in spite of nmtbpf's."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import build, wait_for
from jit_support import (OWN_PERF_MAP, SOURCES, SYSTEM_JDK, SYSTEM_NODE, assert_hot_function_leads,
                         default_map, java, java_classes, jcmd, names_in, node, parse_map,
                         perf_record, perf_report, running, watch)

NOBODY = 65534


def as_user(uid=NOBODY):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


@pytest.fixture
def public():
    """A folder that any user can read."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.mark.parametrize("during", [True, False], ids=["during", "after"])
def test_a_jvm_writes_its_own_map(during, public, tmp_path):
    classes = shutil.copytree(java_classes(), public / "classes")
    command = [classes if word == java_classes() else word for word in java(SYSTEM_JDK)]
    with running(*as_user(), *command, cwd=public) as target:
        target.ask("spin 0")
        path = default_map(target.pid)
        with watch(tmp_path, target, "-i", "1h") as tracker:
            assert (tracker.snapshot() if during else tracker.stop())["jit"]["perf_map"]
            ours = path.read_bytes()
            jcmd(SYSTEM_JDK, target.pid, "Compiler.perfmap")
            theirs = path.read_bytes()
            assert theirs.startswith(b"0x") and not ours.startswith(b"0x")
            if during:
                target.ask("spin 100")
                assert tracker.stop()["jit"]["perf_map"] is None
                assert path.read_bytes() == theirs


def test_perf_takes_our_map_and_a_later_node_replaces_it(public, tmp_path):
    script = shutil.copy(SOURCES / "jit_target.js", public)
    plain, profiled = (" ".join(map(str, [*node(SYSTEM_NODE, *flags)[:-1], script]))
                       for flags in ([], OWN_PERF_MAP))
    with running(*as_user(), *plain.split(), cwd=public) as target:
        target.ask("compile 1")
        path = default_map(target.pid)
        with watch(tmp_path, target) as tracker:
            data = perf_record(tmp_path, target.pid, lambda: target.ask("spin 1000"))
            tracker.stop()
        assert path.stat().st_uid == NOBODY
        assert_hot_function_leads(perf_report(data), "hotLoop")
        # The next process inherits the map, as it would with the same pid.
        with running(*as_user(), "sh", "-c", f"mv {path} /tmp/perf-$$.map && exec {profiled}",
                     cwd=public) as later:
            later.ask("compile 1")
            assert any(entry.name.startswith("Builtin:")
                       for _, entry in parse_map(default_map(later.pid)))


@pytest.mark.parametrize("plant", ["ln -s", "ln", "cp"])
def test_what_is_planted_in_its_place_is_not_written_to(plant, public, tmp_path):
    program = shutil.copy(build("jit/hot_loop.c"), public)
    victim = public / "victim"
    victim.write_text("precious")
    os.chown(victim, 4321, 4321)
    with running(*as_user(), "qemu-x86_64", program) as target:
        target.ask("spin 0")
        path = default_map(target.pid)
        planter = as_user(NOBODY if plant == "ln -s" else 4321)
        subprocess.run([*planter, *plant.split(), victim, path], check=True)
        with watch(tmp_path, target) as tracker:
            tracker.stop()
        assert "main+0x0" in names_in(path)
        assert (path.lstat().st_uid, path.lstat().st_nlink) == (NOBODY, 1)
    assert (victim.read_text(), victim.stat().st_uid) == ("precious", 4321)


def test_the_map_follows_a_server_that_changes_its_user(tmp_path):
    with running(*node(SYSTEM_NODE)[:-1], "-e", f"""process.stdin.on("data", line => {{
            if (line.includes("drop")) process.setuid({NOBODY}); console.log() }})""") as target:
        target.ask("")
        path = default_map(target.pid)
        with watch(tmp_path, target, "-i", "100ms"):
            wait_for(path.exists, "the map")
            assert path.stat().st_uid == 0
            target.ask("drop")
            wait_for(lambda: path.stat().st_uid == NOBODY, "the new owner")
