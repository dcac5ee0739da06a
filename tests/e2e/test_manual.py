"""The man page and the completions are in step with the program, and the systemd unit runs it."""

import json
import os
import re
import shlex
import subprocess

import pytest

from cgroups import unit_cgroup
from harness import NMTBPF, ROOT, TIMEOUT, Process, build, nmtbpf, wait_for
from servers import in_cgroup
from terminal import PROMPT, Terminal

PACKAGING = ROOT / "packaging"
HELP = nmtbpf("--help").stdout
# From each long name to its letter and its argument, which may be empty.
OPTIONS = {name: (letter, argument) for letter, name, argument in
           re.findall(r"^  (?:(-\w),|   ) (--[a-z-]+)(?: ([A-Z\[]\S*))?", HELP, re.M)}
COMMANDS = set(re.findall(r"^  nmtbpf ([a-z]+)", HELP, re.M))


def options_of(command, folder):
    """Those that the program itself takes. The files and the process do not exist."""
    operands = {"report": "a", "diff": "a b", "check": "a", "limits": "a", "heap": "a",
                "inspect": "-p 2147483647", "doctor": "", "top": "--json no/folder"}[command]
    values = {"TIME": "1s", "MODE": "maps", "UNIT": "KB", "MOMENT": "end", "PID": 2**31 - 1,
              "SIZE": "1GiB", "": None}

    def applies(name, argument):
        is_operand = name == "--pid" and command in ("heap", "inspect")
        words = [command, *([] if is_operand else operands.split())]
        words += ["--config", "c"] if command == "check" and name != "--config" else []
        words += filter(None, [name, values.get(argument, "1")])
        return f"{name} does not apply" not in nmtbpf(*words, cwd=folder).stderr

    return {name for name, (_, argument) in OPTIONS.items() if applies(name, argument)}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("empty")
    return {"": set(OPTIONS) - {"--png", "--from", "--to"},
            **{name: options_of(name, folder) for name in COMMANDS}}


def test_the_man_page_has_every_option_and_command(tmp_path):
    roff = subprocess.run(["scdoc"], input=(PACKAGING / "nmtbpf.1.scd").read_bytes(), check=True,
                          capture_output=True).stdout
    (tmp_path / "nmtbpf.1").write_bytes(roff)
    done = subprocess.run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", tmp_path / "nmtbpf.1"],
                          capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    sections = dict(re.findall(r"^([A-Z][A-Z ]+)\n(.*?)(?=^\S)", done.stdout, re.M | re.S))
    listed = re.findall(r"^ {7}(?:(-\w), )?(--[a-z-]+) ?(\S*)$", sections["OPTIONS"], re.M)
    assert len(OPTIONS) > 25
    assert {name: (letter, argument) for letter, name, argument in listed} == OPTIONS
    assert set(re.findall(r"^ {7}([a-z]+) ", sections["COMMANDS"], re.M)) == COMMANDS


class Shell(Terminal):
    """Tab is pressed for real, in a shell that has loaded the completion."""

    def __init__(self, folder, name):
        super().__init__(folder, width=200, height=100)
        self.count = 0
        completions = PACKAGING / "completions"
        if name == "zsh":
            self.run(f"exec env PS1='{PROMPT} ' zsh -f")
            self.run(f"fpath=({completions} $fpath); autoload compinit; compinit -uD; "
                     "bindkey -e; unsetopt list_ambiguous always_last_prompt auto_menu")
        else:
            self.run("bind 'set show-all-if-ambiguous on'; "
                     f". /usr/share/bash-completion/bash_completion; . {completions}/nmtbpf.bash")

    def complete(self, line):
        """All that is on the screen after the line and a Tab."""
        self.count += 1
        self.press("C-u")
        self.run(f"clear; echo ready $(({self.count}))")
        self.wait_for(f"ready {self.count}\n{PROMPT}")
        self.type(f"nmtbpf {line}\t@")
        return self.wait_for("@")


@pytest.fixture(scope="module", params=["bash", "zsh"])
def shell(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    (folder / "saved-run.json").touch()
    with Shell(folder, request.param) as opened:
        yield opened


def test_each_command_completes_its_own_options(shell, expected):
    assert expected["diff"] == {"--batch", "--detail", "--at", "--top", "--scale", "--json",
                                "--from", "--to", "--help", "--version"}
    for command, options in expected.items():
        assert set(re.findall(r"--[a-z][a-z-]*", shell.complete(f"{command} --"))) == options


def test_commands_and_values_are_completed(shell):
    assert COMMANDS <= set(shell.complete("").split())
    assert {"auto", "exact", "burst", "maps"} <= set(shell.complete("--mode ").split())
    for line, completed in [("--mode=bu", "--mode=burst"), ("--user nobod", "--user nobody"),
                            ("diff saved-run.json sa", "json saved-run.json"),
                            ("-q -- sha256su", "-- sha256sum"),
                            ("-- cat sa", "cat saved-run.json")]:
        assert f"{completed} @" in shell.complete(line)


def test_files_are_offered_to_the_options_that_take_one(shell):
    for name, (_, argument) in OPTIONS.items():
        if argument:
            screen = shell.complete(f"{'report ' * (name == '--png')}{name} sav")
            assert ("saved-run.json" in screen) == (argument == "FILE"), name


UNIT = PACKAGING / "systemd" / "nmtbpf@.service"


def test_systemd_finds_no_fault_with_the_unit(tmp_path):
    (tmp_path / "app.service").write_text("[Service]\nExecStart=/bin/true\n")
    done = subprocess.run(["systemd-analyze", "verify", "--man=no", "nmtbpf@app.service"],
                          env={**os.environ, "SYSTEMD_UNIT_PATH": f"{tmp_path}:{UNIT.parent}:"},
                          capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == 0 and "nmtbpf" not in done.stdout + done.stderr, done.stderr


def unit_words(key):
    line = re.search(rf"^{key}=(.*)", UNIT.read_text().replace("\\\n", " "), re.M)[1]
    return shlex.split(line.replace("$$", "$").replace("%i", "app"))


@pytest.mark.parametrize("track", ["unit", "main"])
def test_the_units_commands_track_the_service_and_keep_its_last_report(tmp_path, track):
    """The instance is an alias of the service, which has a second process."""
    with unit_cgroup(f"nmtbpf_{track}_{os.getpid()}") as unit, \
            Process(*in_cgroup(unit, build("watched.c"))) as target, \
            Process(*in_cgroup(unit, build("watched.c"))) as second:
        target.ask("")
        second.ask("")
        (tmp_path / "systemctl").write_text(
            '#!/bin/sh\ncase "$*" in\n'
            f'"show --value --property MainPID app.service") echo {target.pid} ;;\n'
            f'"show --value --property Id app.service") echo {unit.name} ;;\nesac\n')
        (tmp_path / "systemctl").chmod(0o755)
        env = {**dict(setting.split("=") for setting in unit_words("Environment")),
               "PATH": f"{tmp_path}:{NMTBPF.parent}:{os.environ['PATH']}", "LISTEN": "0",
               "OPTIONS": "--mode exact --ready-file ready",
               **({"TRACK": track} if track == "main" else {})}
        subprocess.run(unit_words("ExecStartPre"), cwd=tmp_path, check=True)
        kept = [f"+{name[4:].lower()}" for name in unit_words("CapabilityBoundingSet")]
        with Process("setpriv", "--no-new-privs", "--inh-caps=-all",
                     f"--bounding-set=-all,{','.join(kept)}", *unit_words("ExecStart"),
                     cwd=tmp_path, env=env) as tool:
            wait_for(lambda: (tmp_path / "ready").exists() or tool.popen.poll(), "nmtbpf")
            target.ask("big 1")
            second.ask("big 2")
            target.popen.kill()
            if track == "unit":
                target.wait()
                tool.popen.terminate()  # as systemd does
            assert tool.wait() == 0
    subprocess.run(unit_words("ExecStartPre"), cwd=tmp_path, check=True)
    report = json.loads((tmp_path / "previous.json").read_text())
    assert (report["target"]["signal"], report["total"]["malloc"]["live_bytes"]) == (9, 32768)
    assert [child["total"]["malloc"]["live_bytes"] for child in report["children"]] \
        == [65536] * (track == "unit")
