"""`nmtbpf inspect` as a command: its outputs, its privacy, and how it ends."""

import json
import os
import pty
import select
import signal

import pytest

from harness import NMTBPF, TIMEOUT, Process, build, nmtbpf
from report_schema import validate

NODE_BYTES = 48


def waiting(*acts):
    target = Process(build("loses.c"), *acts, "wait")
    target.read_line()
    return target


def inspect(target, *options):
    done = nmtbpf("inspect", "-p", target.pid, *options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_saved_inspection_is_shown_again_as_it_was(tmp_path):
    with waiting("keep", "lose-many") as target:
        text = inspect(target, "--json", tmp_path / "saved.json")
    saved = json.loads((tmp_path / "saved.json").read_text())
    validate(saved)
    assert saved.keys() == {"format", "version", "taken_at", "warnings", "findings", "heaps",
                            "objects"}
    assert saved["objects"]["unreachable"]["count"] == 40000
    assert [(each["kind"], each["bytes"]) for each in saved["findings"]] \
        == [("unreachable", 40000 * NODE_BYTES)]
    assert "kept_list [loses]" in text and "\nVerdict: lost memory\n  Size:   1.8 MB\n" in text
    assert text.partition("\n")[2] == nmtbpf("report", tmp_path / "saved.json").stdout


def test_a_small_loss_is_listed_and_is_no_finding():
    with waiting("keep", "lose-list") as target:
        text = inspect(target)
    assert "Verdict: kept_middle holds the most" in text and "Unreachable:" not in text
    assert "Lost:   4.7 KB in 100 blocks" in text


@pytest.mark.parametrize("options", [[], ["--preview"]])
def test_the_targets_data_is_shown_only_on_request_and_as_text(tmp_path, options):
    files = tmp_path / "saved.json", tmp_path / "page.html"
    with waiting("keep", "lose-list") as target:
        text = inspect(target, "--detail", "--json", files[0], "--html", files[1], *options)
    for output in text, *(path.read_text() for path in files):
        assert ("hunter2" in output) == bool(options)
        assert "\033" not in output
    assert "hunter2 <b>" not in files[1].read_text()


def test_two_inspections_tell_which_holder_grew(tmp_path):
    files = tmp_path / "old.json", tmp_path / "new.json"
    with waiting("keep", "wait", "keep") as target:
        inspect(target, "--json", files[0])
        target.ask("")
        inspect(target, "--json", files[1])
    holders = json.loads(nmtbpf("diff", *files, "--json", "-").stdout)["objects"]["holders"]
    assert [(each["path"], each["bytes"]["change"]) for each in holders
            if each["bytes"]["change"]] == [("kept_list", 100 * NODE_BYTES)]


def test_a_long_inspection_shows_progress_and_ends_at_ctrl_c(tmp_path):
    screen, terminal = pty.openpty()
    with waiting("keep-many") as target, \
            Process("env", "--default-signal=INT", NMTBPF, "inspect", "-p", target.pid,
                    "--json", tmp_path / "saved.json", stderr=terminal) as tool:
        # However fast the machine is, half a second then passes in mid-work.
        while not select.select([screen], [], [], 0.02)[0]:
            tool.popen.send_signal(signal.SIGSTOP)
            select.select([screen], [], [], 0.2)
            tool.popen.send_signal(signal.SIGCONT)
            assert tool.popen.poll() is None
        tool.popen.send_signal(signal.SIGINT)
        assert tool.popen.wait(TIMEOUT) == -signal.SIGINT
        assert b"% of " in os.read(screen, 4096)
        assert target.popen.poll() is None and not list(tmp_path.iterdir())
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize("words, status, message", [
    ("", 2, "use: nmtbpf inspect -p PID"),
    ("1234", 2, "use: nmtbpf inspect -p PID"),
    ("-p 2147483647", 1, "2147483647"),
    ("-p 2147483647 --mode exact", 2, "does not apply to inspect"),
])
def test_a_mistake_gets_its_cure(words, status, message):
    done = nmtbpf("inspect", *words.split())
    assert (done.returncode, done.stdout) == (status, "") and message in done.stderr
