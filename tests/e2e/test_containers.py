"""Namespaces around the target or around nmtbpf, and capabilities in place of root."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import (NMTBPF, TIMEOUT, Process, attach, build, category, functions, nmtbpf,
                     wait_for)
from puppets import PROBE_PATHS, child_of, live, sites_under, started

NOBODY = 65534
LEAST_CAPABILITIES = {"bpf", "perfmon", "sys_ptrace", "dac_read_search"}
CLASSIC = PROBE_PATHS["classic"]


@pytest.fixture(name="root")
def root_with_musl(tmp_path):
    """A container's files: a stripped program, and a libc that the host has under no such name."""
    root = tmp_path / "root"
    program = build("pairs.c", "-Wl,--build-id,--dynamic-linker=/loader/libc.so",
                    compiler="musl-gcc")
    (root / "loader").mkdir(parents=True)
    shutil.copy(next(Path("/lib").glob("ld-musl-*.so.1")), root / "loader" / "libc.so")
    shutil.copy(program, root / "server")
    return root


@contextmanager
def contained(root):
    """The puppet, as pid 1 of its own pid, mount and user namespaces. Its `pid` is the host's."""
    with started("unshare", "--user", "--map-root-user", "--pid", "--mount", "--fork",
                 "--kill-child", f"--root={root}", "/server") as target:
        target.pid = child_of(target.pid)
        yield target


def held_in(root, folder):
    with contained(root) as target, attach(folder, target) as tracker:
        target.ask("hold 10 24")
        return tracker.stop()


def test_a_target_in_its_own_namespaces_with_another_libc(tmp_path, root):
    report = held_in(root, tmp_path)
    assert report["target"]["allocator"] == "musl" and report["complete"]
    assert live(category(report, "server")) == (240, 10)
    assert functions(sites_under(report, "hold")[0])[:2] == ["hold", "serve"]


@pytest.mark.parametrize("place", ["inside", "absolute link", "relative link"])
def test_debug_files_are_found_in_the_container_and_never_through_a_link_out(tmp_path, root, place):
    debug = (root / "elsewhere" if place == "inside" else tmp_path / "on-the-host") / "server.debug"
    debug.parent.mkdir()
    subprocess.run(["objcopy", "--only-keep-debug", root / "server", debug], check=True)
    subprocess.run(["objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", root / "server"],
                   check=True)
    (root / "server.debug").symlink_to({"inside": "/elsewhere/server.debug", "absolute link": debug,
                                        "relative link": "../on-the-host/server.debug"}[place])
    report = held_in(root, tmp_path)
    assert live(report["total"]) == (240, 10)
    assert bool(sites_under(report, "hold")) == (place == "inside")


def test_an_output_may_go_into_a_container_but_follows_no_link_there(tmp_path, root):
    (root / "out").mkdir()
    (root / "planted").symlink_to(tmp_path)
    with contained(root) as target:
        def save(folder):
            return nmtbpf("-q", "-d", "10ms", "-p", target.pid,
                          "--json", f"/proc/{target.pid}/root/{folder}/saved.json")
        assert save("out").returncode == 0
        assert "symlink" in save("planted").stderr
    assert (root / "out" / "saved.json").exists() and not (tmp_path / "saved.json").exists()


def test_nmtbpf_inside_a_pid_namespace_gives_the_same_report_as_on_the_host(tmp_path):
    inside, ready = tmp_path / "inside.json", tmp_path / "ready"
    with started("unshare", "--pid", "--mount-proc", "--fork", "--kill-child",
                 build("lifecycle.c")) as target:
        target.pid = child_of(target.pid)
        with attach(tmp_path, target) as host, Process(
                "nsenter", "--target", target.pid, "--pid", "--mount", NMTBPF, "-q", "--mode",
                "exact", "--json", inside, "--ready-file", ready, "-p", 1) as guest:
            wait_for(ready.exists, "the nmtbpf in the namespace")
            target.ask("hold 30 100")
            target.ask("hold 2 300000")
            os.kill(child_of(guest.pid), 2)
            assert guest.wait() == 0
            reports = host.stop(), json.loads(inside.read_text())
    assert [report["target"]["pid"] for report in reports] == [target.pid, 1]
    assert live(reports[0]["total"]) == (603000, 32) and reports[1]["complete"]
    first, second = ([(site["category"], site["live_bytes"], functions(site))
                      for site in sites_under(report, "")] for report in reports)
    assert first == second
    first, second = ({entry["name"]: entry["malloc"] for entry in report["categories"]}
                     for report in reports)
    assert first == second


def test_a_launch_inside_a_pid_namespace(tmp_path):
    path = tmp_path / "report.json"
    subprocess.run(["unshare", "--pid", "--mount-proc", "--fork", NMTBPF, "-q", "--json", path,
                    "--", build("lifecycle.c")], input=b"hold 3 100\n", check=True, timeout=TIMEOUT)
    assert live(json.loads(path.read_text())["total"]) == (300, 3)


def test_the_proc_of_another_pid_namespace_is_refused():
    done = subprocess.run(["unshare", "--pid", "--fork", "sh", "-c", 'cat & "$0" -b -p $!', NMTBPF],
                          input="", capture_output=True, text=True, timeout=TIMEOUT, check=False)
    assert done.returncode == 1 and "--mount-proc" in done.stderr


@contextmanager
def without_root(capabilities, target, env=None):
    """nmtbpf as nobody, on a target of root's. Yields it and the folder of its files."""
    names = ",".join(f"+{name}" for name in capabilities)
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, NOBODY, NOBODY)
        with Process("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups",
                     f"--inh-caps={names}", f"--ambient-caps={names}",
                     f"--bounding-set=-all,{names}",
                     shutil.copy(NMTBPF, folder), "-q", "--mode", "exact", "--json", "report.json",
                     "--ready-file", "ready", "-p", target.pid, cwd=folder, env=env,
                     stderr=subprocess.PIPE) as tracker:
            wait_for(lambda: Path(folder, "ready").exists() or tracker.popen.poll(), "nmtbpf")
            yield tracker, Path(folder)


@pytest.mark.parametrize("env", [{}, CLASSIC], ids=["default", "classic"])
def test_the_documented_capabilities_suffice(env):
    more = set() if "multi-links" in nmtbpf("doctor", env=env).stdout else {"sys_admin"}
    with started(build("lifecycle.c")) as target, \
            without_root(LEAST_CAPABILITIES | more, target, env) as (tracker, folder):
        assert tracker.popen.poll() is None, tracker.popen.stderr.read()
        target.ask("hold 10 1000")
        tracker.popen.terminate()
        assert tracker.wait() == 0
        report = json.loads((folder / "report.json").read_text())
    assert sites_under(report, "hold")[0]["live_bytes"] == 10000
    assert report["complete"] and not report["warnings"]
    assert report["heaps"][0]["used_bytes"] > 10000


@pytest.mark.parametrize("missing", [*sorted(LEAST_CAPABILITIES), "sys_admin"])
def test_each_documented_capability_is_needed_and_named(missing):
    with started(build("lifecycle.c")) as target, \
            without_root(LEAST_CAPABILITIES - {missing}, target,
                         CLASSIC if missing == "sys_admin" else {}) as (tracker, _):
        assert tracker.popen.poll() == 1
        assert f"CAP_{missing.upper()}" in tracker.popen.stderr.read().decode()
