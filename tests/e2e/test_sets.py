"""Attaching to several processes: a list, a family, a cgroup and a unit."""

import itertools
import json
import os
import re
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from broods import brood, living, processes
from cgroups import MOUNT, is_removed, limited_cgroup, move_to
from harness import GIB, KIB, MIB, NMTBPF, Process, Tracker, build, nmtbpf, wait_for
from puppets import breakpoints_in, each_probe_path, live, sites_under, started, sum_of
from report_schema import validate
from servers import children, gunicorn, in_cgroup, nginx, postgres, rollup

LOST = 10 * 12345
EXACT = ("--mode", "exact")


def follow(folder, master, *options, **process_options):
    return Tracker(folder, *options, "--follow", "-p", master.pid, **process_options)


def report_when(tracker, condition, what):
    return wait_for(lambda: condition(report := tracker.snapshot()) and report, what)


def report_of(tracker, pids):
    return report_when(tracker, lambda report: living(report) == set(pids), f"{pids} to be tracked")


def assert_calls_count(tracker, pid):
    os.kill(pid, signal.SIGUSR1)
    report_when(tracker, lambda report: LOST == sum_of(
        sites_under(processes(report)[pid], "lose_blocks"), "live_bytes"), f"the blocks of {pid}")


def warning(report, words):
    return next((text for text in report["warnings"] if words in text), "")


def status(pid, field):
    return re.search(rf"^{field}:\s+(\S+)", Path(f"/proc/{pid}/status").read_text(), re.M)[1]


def test_a_list_is_tracked_without_its_children_until_the_last_has_ended(tmp_path):
    program = build("lifecycle.c")
    with started(program) as first, started(program) as second, \
            Tracker(tmp_path, *EXACT, "-p", f"{first.pid},{second.pid},{first.pid}") as tracker:
        first.ask("hold 3 100")
        child = int(second.ask("fork"))
        wait_for(lambda: not breakpoints_in(child), "the child to be cleaned")
        first.popen.kill()
        report_of(tracker, [second.pid])
        second.ask("hold 2 1000")
        second.popen.stdin.close()
        report = tracker.final()
    assert live(report["total"]) == (300, 3) and report["target"]["signal"] == signal.SIGKILL
    assert [live(each["total"]) for each in report["children"]] == [(2500, 3)]
    assert report["complete"]


@each_probe_path
def test_descendants_are_tracked_whenever_they_come_and_whatever_they_run(tmp_path, path):
    with brood() as master:
        old = int(master.ask("idle 0"))
        with follow(tmp_path, master, *EXACT, env=path) as tracker:
            assert living(tracker.snapshot()) == {master.pid, old}
            began = time.monotonic()
            new = int(master.ask("idle 0"))
            report = report_of(tracker, [master.pid, old, new])
            unseen = processes(report)[new]["target"]["unseen_ms"]
            assert 0 < unseen <= 1000 * (time.monotonic() - began)
            assert processes(report)[old]["target"]["unseen_ms"] is None
            assert report["set"]["longest_unseen_ms"] == unseen
            assert warning(report, "1 new process got probes")
            assert_calls_count(tracker, old)
            assert_calls_count(tracker, new)
            assert {status(pid, "TracerPid") for pid in living(report)} == {"0"}

            os.kill(new, signal.SIGUSR2)
            report_when(tracker, lambda report: (each := processes(report).get(new)) and
                        each["target"]["command"] == "brood anew" and each["target"]["allocator"],
                        "the new program")
            assert_calls_count(tracker, new)

            # Its heir's parent has gone within microseconds, and so has the master by then.
            master.popen.kill()
            os.kill(old, signal.SIGHUP)
            report = report_when(tracker, lambda report: len(now := living(report)) == 2
                                 and not now & {old, master.pid}, "the heir")
            heir, = living(report) - {new}
            assert os.getpgid(heir) == master.pid
            assert_calls_count(tracker, heir)
            os.killpg(master.pid, signal.SIGKILL)
            report = tracker.final()
    validate(report)
    assert not living(report)
    assert report["set"]["born_count"] + report["set"]["missed_count"] == 3
    assert json.loads(nmtbpf("report", tracker.path, "--json", "-").stdout)["set"] == report["set"]


def test_a_crowd_of_newborns_all_get_probes_in_the_end(tmp_path):
    with brood() as master, follow(tmp_path, master, *EXACT) as tracker:
        master.ask("busy 12 0")
        report = report_of(tracker, [master.pid, *children(master.pid)])
    assert report["complete"] and report["set"]["born_count"] == 12


def test_what_cannot_be_tracked_is_listed_and_the_rest_go_on(tmp_path):
    small = build("pause_32.c", "-m32", "-nostdlib", "-static")
    with started(build("lifecycle.c")) as target, Process(small) as odd:
        with Tracker(tmp_path, "-p", f"{odd.pid},{target.pid},2147483647") as tracker:
            target.ask("hold 1 100")
            report = tracker.stop()
        refused = nmtbpf("-p", f"{odd.pid},2147483647")
    reasons = {each["pid"]: each["reason"] for each in report["set"]["untracked"]}
    assert "32-bit" in reasons.pop(odd.pid) and "no such process" in reasons.pop(2147483647)
    assert not reasons and report["losses"] == {"child_not_tracked": 2}
    assert "32-bit" in warning(report, f"pause_32 (pid {odd.pid}) is not tracked")
    assert report["target"]["pid"] == target.pid and live(report["total"])[1] >= 1
    assert refused.returncode == 1 and "32-bit" in refused.stderr


def test_past_the_most_processes_the_largest_are_tracked(tmp_path):
    with brood() as master:
        tiny, large, small, middle = (int(master.ask(f"idle {n * MIB}")) for n in (1, 16, 4, 8))
        with follow(tmp_path, master, "--max-processes", 3) as tracker:
            report = tracker.snapshot()
            assert living(report) == {master.pid, large, middle}
            assert [each["pid"] for each in report["set"]["untracked"]] == [small, tiny]
            assert "leave out 2 more" in warning(report, "only the largest 3")
            assert not report["complete"]
            os.kill(tiny, signal.SIGALRM)
            report_of(tracker, [master.pid, large, tiny])
            os.kill(large, signal.SIGKILL)
            report_of(tracker, [master.pid, middle, tiny])


def test_a_cgroup_is_tracked_through_moves_and_a_restart(tmp_path):
    with limited_cgroup(GIB, "-set") as top, limited_cgroup(GIB, "-inner", top) as inner, \
            limited_cgroup(GIB, "-other") as other, ExitStack() as stack:
        tracker = stack.enter_context(Tracker(tmp_path, *EXACT, "--cgroup", top))
        with brood(inner) as first, brood(other) as stranger:
            report_of(tracker, [first.pid])
            guest = int(stranger.ask("idle 0"))
            move_to(top, guest)
            report_of(tracker, [first.pid, guest])
            assert_calls_count(tracker, guest)
            move_to(other, guest)
            report_of(tracker, [first.pid])
            wait_for(lambda: not breakpoints_in(guest), "its probes to go")
        report_of(tracker, [])
        with brood(inner) as second:
            worker = int(second.ask("idle 0"))
            report_of(tracker, [second.pid, worker])
            assert_calls_count(tracker, worker)
            assert tracker.stop()["set"]["cgroup"] == str(top)


def test_nmtbpf_leaves_itself_out_of_its_own_cgroup(tmp_path):
    with limited_cgroup(GIB, "-own") as cgroup, brood(cgroup) as master:
        path = re.search(rf":(/.*{cgroup.name})", Path(f"/proc/{master.pid}/cgroup").read_text())[1]
        done = subprocess.run(in_cgroup(cgroup, NMTBPF, "--cgroup", path, "-d", "500ms", "--json",
                                        "-"), capture_output=True, check=True)
    report = json.loads(done.stdout)
    assert set(processes(report)) == {master.pid} and report["complete"]


@contextmanager
def folder_made(path):
    path.mkdir()
    try:
        yield path
    finally:
        wait_for(lambda: is_removed(path), "the cgroup to empty")


def test_a_unit_is_found_in_slices_and_outlasts_its_cgroup(tmp_path):
    hierarchy = MOUNT / "systemd" if (MOUNT / "systemd").exists() else MOUNT
    name = f"nmtbpf_test_{os.getpid()}"
    with folder_made(hierarchy / f"{name}.slice") as slice_, ExitStack() as stack:
        unit = slice_ / f"{name}.service"
        with folder_made(slice_ / "guest.scope") as guest, folder_made(guest / unit.name):
            done = nmtbpf("--unit", name)
            assert done.returncode == 1 and f"{unit.name} is not running" in done.stderr
        with folder_made(unit), nginx(cgroup=unit) as server:
            tracker = stack.enter_context(Tracker(tmp_path, "--unit", name))
            report = tracker.snapshot()
            assert living(report) == set(server.family()) and report["target"]["pid"] == server.pid
        report_of(tracker, [])
        with folder_made(unit), nginx(cgroup=unit) as server:
            report_of(tracker, server.family())
            old = set(server.workers())
            server.popen.send_signal(signal.SIGHUP)
            wait_for(lambda: len(new := set(server.workers())) == 2 and not new & old, "a reload")
            assert server.get() in living(report_of(tracker, server.family()))


def test_a_cgroup_that_stays_empty_ends_the_run():
    with limited_cgroup(GIB, "-empty") as cgroup:
        done = nmtbpf("--cgroup", cgroup)
    assert done.returncode == 1 and f"no process was in {cgroup}" in done.stderr


def test_workers_that_die_as_they_are_joined_are_not_said_to_lack_an_allocator(tmp_path):
    with brood() as master, follow(tmp_path, master, *EXACT) as tracker:
        seen, lives_ms = {}, itertools.cycle((5, 10, 20, 40, 80))

        def recycle():
            master.ask(f"recycle 16 4 {next(lives_ms)}")
            seen.update(processes(tracker.snapshot()))
            return len(seen) > 32

        wait_for(recycle, "workers to be reported")
    assert [pid for pid, each in seen.items() if warning(each, "no allocator")] == []


def test_recycled_gunicorn_workers_each_show_their_leak(tmp_path):
    size, requests = 77_777, 10
    with gunicorn("--max-requests", requests, workers=1) as server, \
            follow(tmp_path, server, *EXACT) as tracker:
        workers = []
        for _ in range(3):
            workers += wait_for(lambda: set(server.workers()) - set(workers), "a new worker")
            report_of(tracker, [server.pid, workers[-1]])
            assert {server.get(f"/leak/{size}") for _ in range(requests)} == {workers[-1]}
        report = report_when(tracker, lambda report: set(workers) <= set(processes(report)) -
                             living(report), "their last reports")
    for pid in workers:
        worker = processes(report)[pid]
        assert worker["target"]["exit_code"] == 0
        assert requests * size in [site["live_bytes"] for site in sites_under(worker, "leak")]


@pytest.fixture(name="server", scope="module")
def postgres_server():
    with postgres() as server:
        yield server


def test_a_plain_attach_names_the_children_that_grow(tmp_path, server):
    with server.session() as idle, server.session() as growing, \
            Tracker(tmp_path, "-i", "100ms", "-p", server.pid) as tracker:
        hint = warning(tracker.snapshot(), "--follow")
        assert re.fullmatch(r"the process has \d+ children, not tracked here; --follow tracks them",
                            hint)

        def grow(names=iter(range(1_000_000))):
            growing.ask(f"set grown.n{next(names)} = '{'x' * 50_000}'; select 1;")
            return warning(tracker.snapshot(), "growing")

        hint = wait_for(grow, "the growth to be seen")
        assert f"postgres (pid {growing.backend}) by" in hint and "--follow" in hint
        assert str(idle.backend) not in hint


def test_postgresql_backends_are_tracked_from_their_connection(tmp_path, server):
    with follow(tmp_path, server, *EXACT) as tracker, server.session() as session:
        report_when(tracker, lambda report: session.backend in living(report), "the backend")
        session.ask("select set_config('grown.once', repeat('x', 3000000), false) is null;")
        report = tracker.snapshot()
        assert living(report) >= {server.pid, session.backend} and len(living(report)) >= 6
    kept = sites_under(processes(report)[session.backend], "set_config_option")
    assert 3_000_001 in [site["live_bytes"] for site in kept]


@pytest.mark.parametrize("start", [lambda: gunicorn("--preload", workers=3, table=100_000),
                                   lambda: nginx(workers=3), postgres],
                         ids=["gunicorn", "nginx", "postgres"])
def test_attaching_copies_no_page_but_those_with_probes(tmp_path, start):
    """Pss also moves with whoever else maps the same files, so this takes its anonymous part."""
    def shares(pid):
        code = re.findall(r"^\S+ r-xp (?:.*\n)+?Anonymous: +(\d+)",
                          Path(f"/proc/{pid}/smaps").read_text(), re.M)
        return rollup([pid], "Pss_Anon") + rollup([pid], "Pss_Shmem"), KIB * sum(map(int, code))

    with start() as server:
        pids = server.family()
        before, _ = map(sum, zip(*map(shares, pids)))
        with follow(tmp_path, server) as tracker:
            report_when(tracker, lambda report: all(
                each["heaps"] for pid, each in processes(report).items() if pid in pids), "walks")
            during, probed = map(sum, zip(*map(shares, pids)))
            tracker.stop()
        after, _ = map(sum, zip(*map(shares, pids)))
    assert probed <= len(pids) * 128 * KIB
    assert max(during - probed, after) <= before * 1.01 + len(pids) * 16 * KIB


def test_one_budget_holds_all_and_leaves_the_quiet_exact(tmp_path):
    with brood() as master:
        quiet = int(master.ask("idle 0"))
        master.ask("busy 12 1")
        with follow(tmp_path, master, "--max-overhead", 0.5) as tracker:
            busy = set(children(master.pid)) - {quiet}
            report = report_when(tracker, lambda report: living(report) >= busy and sum(
                processes(report)[pid]["estimated"] for pid in busy) >= 9, "bursts")
    assert not report["estimated"] and not processes(report)[quiet]["estimated"]
