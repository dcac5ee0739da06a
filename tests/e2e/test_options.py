"""The options of attaching and launching, and what a launched command keeps."""

import json
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import MIB, NMTBPF, TIMEOUT, Process, Tracker, build, environment, nmtbpf, wait_for
from report_schema import validate

HEADING = "Native Memory Tracking:"


@pytest.fixture(scope="module")
def job():
    return build("ci_job.c")


@pytest.fixture
def target(job):
    """Leaks 3 MiB when it is sent a line, and exits at the next."""
    with Process(job, "wait", f"leak={3 * MIB}", "wait") as process:
        process.read_line()
        yield process


def read_until(process, text):
    while text not in (line := process.read_line()):
        pass
    return line


def test_a_summary_each_interval_and_one_at_the_exit(target):
    with Process(NMTBPF, "-p", target.pid, "-b", "-i", "50ms", "--scale", "MB", "--detail") as tool:
        read_until(tool, HEADING)
        read_until(tool, HEADING)
        target.ask("")
        read_until(tool, "malloc: 3MB #1")
        read_until(tool, "forget_block at ci_job.c")
        target.popen.stdin.close()
        read_until(tool, "exited with 0")
        read_until(tool, "malloc: 3MB #1")
        assert tool.wait() == 0


def test_duration_detaches_and_quiet_says_nothing(tmp_path, target):
    done = nmtbpf("-p", target.pid, "-q", "-d", "200ms", "--json", tmp_path / "a.json")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    report = json.loads((tmp_path / "a.json").read_text())
    validate(report)
    assert report["duration_ms"] >= 200 and not report["target"]["exited"]
    assert target.ask("") == "waiting"


def test_json_on_stdout_is_alone_and_written_once(target):
    done = nmtbpf("-p", target.pid, "-d", "300ms", "-i", "50ms", "--save-every", "50ms",
                  "--json", "-")
    assert json.loads(done.stdout)["target"]["pid"] == target.pid
    assert HEADING in done.stderr


def test_saved_files_outlive_nmtbpf(tmp_path, target):
    def saved_bytes():
        return json.loads(tracker.path.read_text())["total"]["malloc"]["live_bytes"]

    with Tracker(tmp_path, "--save-every", "50ms", "-p", target.pid) as tracker:
        target.ask("")
        wait_for(lambda: tracker.path.exists() and saved_bytes() == 3 * MIB, "a save")
    assert saved_bytes() == 3 * MIB


def test_sigusr1_writes_every_output(tmp_path, target):
    with Tracker(tmp_path, "--folded", "-", "-p", target.pid) as tracker:
        assert not tracker.path.exists()
        target.ask("")
        assert tracker.snapshot()["total"]["malloc"]["live_bytes"] == 3 * MIB
        assert tracker.read_line().endswith(f";main;forget_block {3 * MIB}")


def test_a_closed_pipe_ends_the_run_and_keeps_the_report(tmp_path, target):
    with Process(NMTBPF, "-p", target.pid, "-i", "20ms", "--json", tmp_path / "a.json") as tool:
        tool.read_line()
        tool.popen.stdout.close()
        assert tool.wait() == 0
    assert json.loads((tmp_path / "a.json").read_text())["complete"]


@pytest.mark.parametrize("option", ["--json", "--pprof", "--folded", "--html", "--ready-file"])
def test_an_unwritable_output_is_found_before_tracking(tmp_path, target, option):
    path = tmp_path / "missing" / "file"
    done = nmtbpf(option, path, "--", "touch", tmp_path / "ran")
    assert done.returncode == 125 and f"cannot write {path}" in done.stderr
    assert not (tmp_path / "ran").exists()
    assert nmtbpf(option, path, "-p", target.pid).returncode == 1


def test_an_output_that_fails_at_the_end_spares_the_others(tmp_path, job):
    done = nmtbpf("--json", "/dev/full", "--folded", tmp_path / "f", "--", job, "leak=5", "exit=7")
    assert done.returncode == 125 and "No space left" in done.stderr and HEADING in done.stderr
    assert (tmp_path / "f").read_text().endswith("forget_block 5\n")


def test_a_stale_ready_file_is_removed(tmp_path):
    (tmp_path / "ready").touch()
    assert nmtbpf("--ready-file", tmp_path / "ready", "-p", 2**31 - 1).returncode == 1
    assert not (tmp_path / "ready").exists()


def test_a_command_keeps_its_streams_and_arguments():
    done = nmtbpf("--", "sh", "-c", 'cat; echo "$1" >&2', "sh", "--json", input="one\ntwo\n")
    assert (done.returncode, done.stdout) == (0, "one\ntwo\n")
    assert done.stderr.startswith("--json\n") and done.stderr.count(HEADING) == 1


def test_a_command_inherits_what_nmtbpf_got_and_no_more(tmp_path):
    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        os.close(0)

    def run(*command):
        return subprocess.run(command, preexec_fn=prepare, env=environment(), timeout=TIMEOUT,
                              check=True, stdout=subprocess.PIPE).stdout

    tracked = [NMTBPF, "-q", "--json", tmp_path / "a.json", "--ready-file", tmp_path / "r", "--"]
    for command in (["grep", "-E", "^(Sig(Blk|Ign)|Umask)", "/proc/self/status"],
                    ["ls", "/proc/self/fd"], ["env"], ["cat", "/proc/self/limits"]):
        assert run(*tracked, *command) == run(*command)


@pytest.mark.parametrize("command, status", [
    (["sh", "-c", "exit 42"], 42), (["sh", "-c", "kill -SEGV $$"], 128 + signal.SIGSEGV),
    (["sh", "-c", "kill -KILL $$"], 128 + signal.SIGKILL),
    (["no-such-command"], 127), (["/etc/passwd"], 126)])
def test_a_commands_status_is_passed_on(tmp_path, command, status):
    done = nmtbpf("--", *command, cwd=tmp_path)
    assert done.returncode == status
    assert (command[0] if status in (126, 127) else HEADING) in done.stderr


def test_sigterm_reaches_a_launched_command(tmp_path, job):
    with Tracker(tmp_path, "--", job, "leak=100", "wait") as tracker:
        tracker.read_line()
        tracker.popen.terminate()
        report = tracker.final(128 + signal.SIGTERM)
    assert (report["target"]["signal"], report["total"]["malloc"]["live_bytes"]) == (15, 100)


@pytest.fixture
def open_folder():
    """Unlike tmp_path, any user can reach it."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o777)
    yield folder
    shutil.rmtree(folder)


def test_sudos_user_runs_the_command_and_owns_the_outputs(open_folder):
    user = pwd.getpwnam("nobody")
    sudo = {"SUDO_UID": str(user.pw_uid), "SUDO_GID": str(user.pw_gid), "SUDO_USER": "nobody"}
    outputs = ["--json", "j", "--pprof", "p", "--folded", "f", "--html", "h", "--ready-file", "r"]

    def identity(*options):
        return nmtbpf("-q", *options, "--", "id", env=sudo, cwd=open_folder).stdout

    def account(name):
        return subprocess.check_output(["id", name], text=True)

    assert identity(*outputs) == account("nobody")
    assert {path.name: (path.stat().st_uid, path.stat().st_gid) for path in open_folder.iterdir()
            } == dict.fromkeys("jpfhr", (user.pw_uid, user.pw_gid))
    assert identity("--user", "daemon") == identity("--user", "1") == account("daemon")
    assert identity("--user", "root") == account("root")


def test_saved_reports_need_no_privileges(open_folder, job):
    assert nmtbpf("-q", "--json", open_folder / "a.json", "--", job, "leak=5").returncode == 0
    (open_folder / "limits.ini").write_text("[total]\nmalloc_live = 5\n")
    for args in ("report a.json --html a.html", "diff a.json a.json",
                 "check a.json --config limits.ini"):
        subprocess.run([shutil.copy(NMTBPF, open_folder), *args.split()], cwd=open_folder,
                       user="nobody", check=True, stdout=subprocess.DEVNULL, timeout=TIMEOUT)
