"""`nmtbpf top`, always in a pid namespace of the test's own."""

import json
import os
import re
import shlex
import shutil
import signal
import tempfile
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from cgroups import limited_cgroup
from harness import KIB, MIB, NMTBPF, build, wait_for
from namespace import Namespace
from report_schema import validate
from terminal import PROMPT, Terminal

HOSTILE = "\033]0;x\a\nVmRSS: 9"
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def by_pid(listing):
    return {process["pid"]: process for process in listing["processes"]}


def cgroup_of(listing, folder):
    [found] = [cgroup for cgroup in listing["cgroups"] if cgroup["path"].endswith(folder.name)]
    return found


def size(status, name):
    return int(status[name].split()[0]) * KIB


@pytest.fixture(scope="module")
def host():
    """One run of `top` on all kinds of process, which go on afterwards."""
    with ExitStack() as stack:
        cgroups = {name: stack.enter_context(limited_cgroup(limit * MIB, f"-{name}"))
                   for name, limit in [("pod", 600), ("saw", 64), ("cache", 32)]}
        inner = stack.enter_context(limited_cgroup(1000 * MIB, "-inner", cgroups["pod"]))
        # Not /tmp, which may be a tmpfs.
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))
        space = stack.enter_context(Namespace())
        pids = SimpleNamespace(
            holder=space.appetite("hold", 50, cgroup=cgroups["pod"]),
            headless=space.appetite("headless", 7),
            hostile=space.appetite("named", HOSTILE),
            leaker=space.appetite("leak", 2, cgroup=inner),
            limited=space.appetite("leak", 1, under=["prlimit", f"--as={300 * MIB}"]),
            saws=[space.appetite("saw", 20, seconds, cgroup=cgroups["saw"]) for seconds in (3, 30)],
            writer=space.appetite("cache", f"{folder}/file", 1, cgroup=cgroups["cache"]),
            zombie=space.appetite("zombie"))
        wait_for(lambda: all(space.status(pid)["State"].startswith("Z")
                             for pid in (pids.zombie, pids.headless)), "two main threads to exit")
        before = space.status(pids.holder)
        listing, text = space.top("-d", "12s")
        yield SimpleNamespace(space=space, pids=pids, listing=listing, text=text, before=before,
                              processes=by_pid(listing), inner=inner, **cgroups)


def test_the_figures_are_those_of_proc(host):
    validate(host.listing)
    status, holder = host.space.status(host.pids.holder), host.processes[host.pids.holder]
    assert holder == {
        **holder, "name": "appetites", "command": f"{build('appetites.c')} hold 50", "uid": 0,
        "user": "root", "problem": None, "resident_bytes": size(status, "VmRSS"),
        "anonymous_bytes": size(status, "RssAnon"), "swap_bytes": size(status, "VmSwap"),
        "trend": "steady", "bytes_per_second": 0, "time_to_limit_ms": None}
    assert holder["anonymous_bytes"] >= 50 * MIB
    assert 7 * MIB <= host.processes[host.pids.headless]["anonymous_bytes"] < 8 * MIB
    assert host.processes[host.pids.headless]["command"].endswith("headless 7")
    zombie = host.processes[host.pids.zombie]
    assert (zombie["problem"], zombie["resident_bytes"]) == ("has exited", None)
    assert zombie["parent_pid"] == int(host.space.status(host.pids.zombie)["PPid"])
    listed = {int(folder.name) for folder in host.space.proc.glob("[0-9]*")}
    assert [host.processes[pid]["name"] for pid in host.processes.keys() - listed] == ["nmtbpf"]
    assert listed <= host.processes.keys()
    # It was not so much as woken.
    assert {**status, "SigQ": ""} == {**host.before, "SigQ": ""}


def test_a_leak_has_its_rate_and_the_limit_that_comes_first(host):
    leaker, pod = host.processes[host.pids.leaker], cgroup_of(host.listing, host.pod)
    assert leaker["cgroup"] == cgroup_of(host.listing, host.inner)["path"]
    assert pod["process_count"] == 2
    assert pod["held_bytes"] == pytest.approx(leaker["anonymous_bytes"] + 50 * MIB, abs=3 * MIB)
    for entry in leaker, pod:
        assert entry["bytes_per_second"] == pytest.approx(2 * MIB, rel=0.15)
        assert entry["headroom"]["cgroup"] == pod["path"]
        assert entry["time_to_limit_ms"] == pytest.approx(
            (600 * MIB - pod["held_bytes"]) / (2 * MIB) * 1000, rel=0.15)
    limited = host.processes[host.pids.limited]
    assert limited["headroom"]["kind"] == "address_space"
    assert limited["time_to_limit_ms"] == pytest.approx(
        (300 * MIB - 66 * MIB - limited["anonymous_bytes"]) / MIB * 1000, rel=0.15)


def test_saws_and_cache_are_not_running_out(host):
    quick, slow = (host.processes[pid] for pid in host.pids.saws)
    assert (quick["trend"], slow["trend"]) == ("varies", "growing")
    cache = cgroup_of(host.listing, host.cache)
    assert cache["held_bytes"] < 3 * MIB < 10 * MIB < cache["charged_bytes"]
    for entry in quick, slow, cgroup_of(host.listing, host.saw), cache:
        assert entry["time_to_limit_ms"] is None


def test_the_text_has_a_line_for_each_and_no_control_character(host):
    assert host.processes[host.pids.hostile]["command"].endswith("named ?]0;x??VmRSS: 9")
    assert host.processes[host.pids.hostile]["resident_bytes"] > 100 * KIB
    assert not re.search(r"[^\n -~]", host.text)
    titles, *lines = host.text.split("\n\n")[-1].splitlines()
    rows = [dict(zip(titles.split(), line.split(None, len(titles.split()) - 1))) for line in lines]
    assert [int(row["PID"]) for row in rows] == list(host.processes)
    assert rows[0]["RSS"] == f"{host.listing['processes'][0]['resident_bytes'] / MIB:.1f}M"
    assert rows[-1]["COMMAND"] == "appetites (has exited)"


def test_what_cannot_be_read_or_followed_is_said():
    with Namespace() as space, tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        program, other = shutil.copy(NMTBPF, folder), space.appetite("crowd", 20, 0)
        listing, _ = space.top("-d", "10ms", under=["prlimit", "--nofile=70"])
        assert len(listing["processes"]) == 24 and "ulimit" in listing["warnings"][0]
        space.run("mount", "-o", "remount,hidepid=1", "/proc", check=True)
        listing, text = space.top("-d", "10ms", under=NOBODY, program=program)
        assert by_pid(listing)[other]["problem"] == "cannot be read: Operation not permitted"
        assert by_pid(listing)[other]["resident_bytes"] is None and "(cannot be read" in text
        assert listing["processes"][0]["user"] == "nobody"
        validate(listing)
        space.run("mount", "-o", "remount,hidepid=2", "/proc", check=True)
        listing, _ = space.top("-d", "10ms", under=NOBODY, program=program)
        assert len(listing["processes"]) == 1 and "sudo" in listing["warnings"][0]


def test_a_pid_that_is_used_again_has_no_past(tmp_path):
    path = tmp_path / "top.json"
    with Namespace() as space:
        old = space.appetite("leak", 4)
        tool = space.start(NMTBPF, "top", "-q", "-d", "1h", "--json", path)
        [top] = wait_for(lambda: space.pids_of(f"{NMTBPF} top"), "top")
        wait_for(lambda: int(space.status(top)["SigBlk"], 16), "top to take its signals")

        def look(sent="USR1"):
            path.unlink(missing_ok=True)
            space.kill(sent, top)
            wait_for(path.exists, "the file")
            return by_pid(json.loads(path.read_text()))

        wait_for(lambda: look()[old]["trend"] == "growing", "growth")
        space.kill("STOP", top)
        space.kill("KILL", old)
        wait_for(lambda: not (space.proc / str(old)).exists(), "its end")
        again = space.start("sh", "-c", f"echo {old - 1} > /proc/sys/kernel/ns_last_pid; "
                            f"{build('appetites.c')} hold 60 &")
        assert int(again.read_line()) == old
        space.kill("CONT", top)
        new = wait_for(lambda: (found := look()[old])["command"] and "hold" in found["command"]
                       and found, "the new process")
        assert (new["trend"], new["bytes_per_second"]) == (None, None)
        assert old in look("TERM")
        # nsenter has stopped with its child.
        wait_for(lambda: tool.popen.send_signal(signal.SIGCONT) or tool.popen.poll() is not None,
                 "its end")
        assert tool.wait() == 0


class Screen(Terminal):
    """A shell inside the namespace."""

    def __init__(self, space, folder, **size):
        super().__init__(folder, **size)
        self.run(shlex.join([*space.enter, "env", f"PS1=IN {PROMPT} ", "bash", "--norc"]))
        self.wait_for(f"\nIN {PROMPT}")

    def wait_for_selected(self, text):
        return self.wait_until(lambda screen: re.search(rf"^>.*{text}", screen, re.M), text)

    def is_given_back(self):
        self.wait_for_prompt()
        return (self.ask("alternate_on"), self.ask("mouse_any_flag")) == ("0", "0")


def order_of(screen):
    return [int(size) for size in re.findall(r"^[ >] +\d+ root.* hold (\d+)", screen, re.M)]


def test_sort_filter_tree_and_mouse(tmp_path):
    with limited_cgroup(200 * MIB) as cgroup, Namespace() as space, Screen(space, tmp_path) as top:
        for megabytes in 40, 60, 50:
            space.appetite("hold", megabytes, cgroup=cgroup)
        space.appetite("crowd", 2, 0)
        space.appetite("named", HOSTILE)
        top.start()
        assert order_of(top.wait_for("nmtbpf top", "hold 40", "named ?]0;x??")) == [60, 50, 40]
        top.click("hold 50")
        top.wait_for_selected("hold 50")
        top.click("RSS")
        top.wait_until(lambda screen: order_of(screen) == [40, 50, 60], "the smallest first")
        top.press("N")
        top.wait_until(lambda screen: order_of(screen) == [40, 60, 50], "the order of pids")
        top.mouse(65, 5, 10)
        top.wait_for_selected("hold 40")
        top.type("/CROWD\rt")
        assert "hold" not in top.wait_for("├ appetites crowd", "└ appetites crowd", "Esc Clear")
        top.press("Space")
        assert "├" not in top.wait_for_selected(r"\+ .*appetites crowd")
        top.click("Esc Clear")
        top.wait_for("hold 40")
        top.click("Cgroups")
        top.click(cgroup.name)
        top.wait_for_selected(rf" 3 .* 15\dM +200M .*{cgroup.name}")
        top.press("C-z")
        assert top.is_given_back()
        top.run("fg")
        top.click("q Quit")
        assert top.is_given_back()
        top.run("echo status $?")
        top.wait_for("status 0")
        assert "\033]0;x" not in top.log.read_text(errors="replace")


def test_enter_attaches_and_leaving_comes_back(tmp_path):
    with Namespace() as space, Screen(space, tmp_path, width=160) as top:
        pids = [space.appetite("hold", megabytes) for megabytes in (40, 50, 60)]
        top.start("top")
        top.wait_for("hold 40")
        top.type("/hold\rrj")
        for leave in "q", "C-c":
            top.wait_for_selected("hold 50")
            top.press("Enter")
            top.wait_for(f"nmtbpf  {pids[1]}  ", "CATEGORY")
            if leave == "q":
                top.press("C-z")
                assert top.is_given_back()
                top.run("fg")
                top.wait_for("CATEGORY")
            top.press(leave)
            assert order_of(top.wait_for("nmtbpf top", "Filter: hold")) == [40, 50, 60]
        top.press("p")
        top.wait_for("PAUSED")
        space.kill("TERM", pids[1])
        wait_for(lambda: not (space.proc / str(pids[1])).exists(), "its end")
        top.press("Enter")
        top.wait_for("That process has ended")
        top.press("j", "Enter")
        top.wait_for(f"nmtbpf  {pids[2]}  ", "CATEGORY")
        space.kill("TERM", *space.pids_of(f"{NMTBPF} top"))
        assert top.is_given_back() and not space.pids_of("nmtbpf")


def test_enter_on_a_cgroup_attaches_to_all_of_it(tmp_path):
    with limited_cgroup(200 * MIB, "-\033x") as cgroup, Namespace() as space, \
            Screen(space, tmp_path) as top:
        for megabytes in 10, 20:
            space.appetite("hold", megabytes, cgroup=cgroup)
        top.start("top")
        top.click("Cgroups")
        top.click("-?x")
        top.press("Enter")
        top.wait_for("Categories")
        top.press("q")
        top.wait_for_selected(r"-\?x")
        top.press("q")
        assert top.is_given_back()
        summary = top.screen("-S", "-", "-J")
        assert "hold 10" in summary and "hold 20" in summary


def test_a_refusal_to_attach_is_shown(tmp_path):
    with Namespace() as space, Screen(space, tmp_path) as top:
        space.appetite("zombie")
        top.start("top")
        top.click("(has exited)")
        top.press("Enter")
        top.wait_for("nmtbpf top", "has already exited")
        space.kill("ABRT", *space.pids_of(f"{NMTBPF} top"))
        assert top.is_given_back()
