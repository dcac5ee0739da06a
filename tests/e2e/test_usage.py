"""The command line itself. Nothing here gets as far as tracking."""

import re
import subprocess

import pytest

from harness import NMTBPF, ROOT, nmtbpf


def test_help_and_version():
    assert re.fullmatch(r"nmtbpf \d+\.\d+\.\d+\n", nmtbpf("--version").stdout)
    for args in (["--help"], ["-h"], ["help"], ["diff", "--help"]):
        done = nmtbpf(*args)
        assert (done.returncode, done.stderr) == (0, "")
        assert "nmtbpf -p PID" in done.stdout
        assert max(map(len, done.stdout.splitlines())) <= 80
    bare = nmtbpf()
    assert (bare.returncode, bare.stdout) == (2, "") and "Usage:" in bare.stderr


def test_the_manual_has_every_option():
    manual = (ROOT / "docs" / "usage.md").read_text()
    options = set(re.findall(r"--[a-z-]+", nmtbpf("--help").stdout))
    assert len(options) > 20
    assert [option for option in options if option not in manual] == []


@pytest.mark.parametrize("args, message", [
    ("--bogus", "unknown or ambiguous option '--bogus'"),
    ("-x", "unknown option '-x'"),
    ("-p", "--pid needs a PID"),
    ("-p abc", "--pid takes a number"),
    ("-p 0", "--pid takes a number"),
    ("-b", "nothing to track"),
    ("--", "nothing to track"),
    ("1234", "nmtbpf -p 1234"),
    ("ls -l", "nmtbpf -- ls"),
    ("-p 2147483647 -- true", "not both"),
    ("-p 2147483647 --user nobody", "needs a command to launch"),
    ("-p 2147483647,", "--pid takes a number"),
    ("-p 2147483647 --unit none", "only one of"),
    ("--cgroup none -- true", "only one of"),
    ("inspect -p 2147483646,2147483647", "give one pid"),
    ("-i 0 -- true", "--interval takes a time"),
    ("-d soon -- true", "--duration takes a time"),
    ("--scale PB -- true", "B, KB, MB or GB"),
    ("--mode fast -- true", "--mode takes"),
    ("--max-overhead 0 -- true", "from 0.1 to 100"),
    ("--max-overhead 1e1 -- true", "--max-overhead takes a percentage"),
    ("--max-overhead 2% -- true", "needs --mode auto or --mode burst; with limits or a launched"),
    ("--max-overhead 2 --mode maps -p 2147483647", "needs --mode auto or --mode burst"),
    ("--perf-map-instructions --no-perf-map -- true", "not both"),
    ("--listen 65536 -- true", "--listen takes a port"),
    ("--listen name.invalid:9000 -- true", "a numeric address"),
    ("--listen ::1:9000 -- true", "[::1]:9000"),
    ("--listen 127.0.0.1 -- true", "--listen takes a port"),
    ("--listen 0 --listen 0 -- true", "--listen is given twice"),
    ("report a --listen 0", "--listen does not apply to report"),
    ("--depth 257 -- true", "from 1 to 256"),
    ("--max-blocks 999999999999 -- true", "--max-blocks takes a number"),
    ("--detail=yes -- true", "--detail takes no value"),
    ("--json -- true", "--json needs a FILE"),
    ("--json= -- true", "an empty one"),
    ("--json - -- true", "stdout belongs to the launched command"),
    ("--json a --html a -- true", "two outputs"),
    ("--config a --config b -- true", "--config is given twice"),
    ("--config missing.ini -- true", "missing.ini: No such file"),
    ("--baseline old.json -- true", "--baseline needs --config"),
    ("--perf-map m --no-perf-map -- true", "not both"),
    ("--user no-such-user -- true", "no user 'no-such-user'"),
    ("report", "nmtbpf report FILE"),
    ("report a b", "unexpected 'b'"),
    ("report a -d 1", "--duration does not apply to report"),
    ("report a --json - --folded -", "two outputs"),
    ("diff a", "nmtbpf diff OLD NEW"),
    ("check a", "check needs --config"),
    ("heap", "-p PID | FILE"),
    ("heap a -p 2147483647", "-p PID | FILE"),
])
def test_bad_usage_names_the_cure(tmp_path, args, message):
    done = nmtbpf(*args.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("args", ["--config a --json ./a -- true", "report a --html a",
                                  "--config c --baseline a --json a -- true", "heap a --json a"])
def test_an_output_never_replaces_an_input(tmp_path, args):
    (tmp_path / "a").write_text("precious")
    done = nmtbpf(*args.split(), cwd=tmp_path)
    assert done.returncode == 2 and "would replace the input" in done.stderr
    assert (tmp_path / "a").read_text() == "precious"


def test_a_full_stdout_is_a_failure():
    with open("/dev/full", "w") as full:
        done = subprocess.run([NMTBPF, "--help"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "No space left" in done.stderr


def test_a_recording_that_is_missing_is_named(tmp_path):
    done = nmtbpf("diff", "absent", "--from", "-10m", cwd=tmp_path)
    assert done.returncode == 1 and "absent: No such file" in done.stderr
