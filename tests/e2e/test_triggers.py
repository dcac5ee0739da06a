"""--trigger, on real processes."""

import itertools
import re
import subprocess

import pytest

from cgroups import limited_cgroup
from harness import MIB, NMTBPF, TIMEOUT, Process, Tracker, build, load, nmtbpf, wait_for
from report_schema import validate
from servers import in_cgroup


class Triggered(Tracker):
    def __init__(self, folder, *args):
        self.log, self.recording = folder / "log", folder / "recording"
        with open(self.log, "w") as log:
            super().__init__(folder, "-i", "50ms", "--record", self.recording, *args, stderr=log)

    def said(self):
        return re.findall(r"^nmtbpf: trigger (.*) at \S+Z: (.*); saved a snapshot in .*recording$",
                          self.log.read_text(), re.M)

    def snapshots(self):
        reports = map(load, sorted(self.recording.glob("*.json.gz")))
        return [report for report in reports if report["trigger"]]

    def see(self, is_met):
        """Waits until refreshes have had such a size."""
        def has_lasted():
            sizes = self.snapshot()["history"]["resident_bytes"][-3:]
            return len(sizes) == 3 and all(map(is_met, sizes))

        wait_for(has_lasted, "three refreshes")


def held(report):
    return next(each["bytes"] for each in report["objects"]["holders"] if each["path"] == "held")


def test_a_size_fires_once_until_it_has_cleared(tmp_path):
    with Process(build("watched.c")) as target:
        target.ask("")
        with Triggered(tmp_path, "-p", target.pid, "--trigger", "resident>40MiB",
                       "--trigger", "resident > 1 GiB") as tracker:
            target.ask("hold 50")
            wait_for(tracker.said, "the trigger")
            target.ask("hold 70")
            tracker.see(lambda size: size > 70 * MIB)
            target.ask("hold 0")
            tracker.see(lambda size: size < 10 * MIB)
            assert len(tracker.said()) == 1
            target.ask("hold 45")
            wait_for(lambda: len(tracker.said()) == 2, "the trigger again")
            assert tracker.stop()["trigger"] is None
    snapshots = tracker.snapshots()
    assert [each["trigger"] for each in snapshots] == ["resident>40MiB"] * 2
    for snapshot, most in zip(snapshots, (51, 46)):
        validate(snapshot)
        assert 35 * MIB < held(snapshot) < most * MIB
    assert "resident>40MiB" in nmtbpf("report", tracker.recording).stdout


def test_a_family_fires_on_its_sum_and_on_its_room(tmp_path):
    with limited_cgroup(100 * MIB) as cgroup, \
            Process(*in_cgroup(cgroup, build("watched.c"))) as first, \
            Process(*in_cgroup(cgroup, build("watched.c"))) as second:
        first.ask("hold 20")
        second.ask("hold 30")
        with Triggered(tmp_path, "--cgroup", cgroup, "--max-overhead", "100",
                       "--trigger", "resident>45MiB", "--trigger", "room<30%") as tracker:
            wait_for(tracker.said, "the sum")
            second.ask("hold 60")
            wait_for(lambda: len(tracker.said()) == 2, "the room")
            tracker.stop()
    assert [each[0] for each in tracker.said()] == ["resident>45MiB", "room<30%"]
    by_sum, by_room = tracker.snapshots()
    assert by_sum["family"]["total"]["pss_bytes"] > 50 * MIB
    (largest,) = (each for each in (by_room, *by_room["children"])
                  if each["target"]["pid"] == second.pid)
    assert held(largest) > 45 * MIB


def test_without_a_recording_growth_prints_a_launched_commands_summary(tmp_path):
    log = tmp_path / "log"
    with open(log, "w") as stderr, \
            Process(NMTBPF, "-i", "50ms", "--trigger", "growth>2MiB/s", "--", build("watched.c"),
                    stderr=stderr) as tool:
        sizes = itertools.count(10, 10)
        wait_for(lambda: tool.ask(f"hold {next(sizes) % 200}")
                 and "; took a snapshot" in log.read_text(), "the trigger")
    assert re.search(r"triggered by growth>2MiB/s.*: growth is [\d.]+ MB/s", log.read_text(), re.S)


@pytest.mark.parametrize("options, words", [
    ("--trigger resident>2GiB", "the shell takes what follows > for a file"),
    ("--trigger 'resident>2'", "with its unit, such as 'resident>2GiB'"),
    ("--trigger 'rss>2GiB'", "such as 'resident>2GiB', 'room<10%' or 'growth>5MiB/s'"),
    ("--trigger 'room<10%' -q", "add --record DIR")])
def test_mistakes_are_refused(tmp_path, options, words):
    done = subprocess.run(f"{NMTBPF} {options} -- touch ran", shell=True, cwd=tmp_path,
                          stderr=subprocess.PIPE, text=True, timeout=TIMEOUT)
    assert done.returncode == 2 and words in done.stderr and not (tmp_path / "ran").exists()


def test_limits_on_a_running_process_warn_of_their_mode(tmp_path):
    config = tmp_path / "limits.ini"
    config.write_text("[total]\nresident_peak = 300 MiB\n")
    with Process(build("watched.c")) as target:
        target.ask("")
        options = ["-p", target.pid, "-q", "-d", "100ms", "--config", config]
        warning = nmtbpf(*options).stderr
        assert re.fullmatch("nmtbpf: warning: .*--mode auto.*--trigger.*\n", warning)
        done = nmtbpf(*options, "--mode", "auto", "--trigger", "resident>300MiB",
                      "--record", tmp_path / "recording")
        assert (done.returncode, done.stderr) == (0, "")
