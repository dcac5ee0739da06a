"""What the end-to-end tests and the benchmarks share: building targets and driving nmtbpf."""

import gzip
import hashlib
import json
import os
import re
import select
import signal
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
# Each of pytest's workers builds for itself, so that none runs what another is writing.
BUILT = BUILD / "targets" / os.environ.get("PYTEST_XDIST_WORKER", "")
TARGETS = ROOT / "tests" / "targets"
NMTBPF = Path(os.environ.get("NMTBPF", BUILD / "nmtbpf"))
TIMEOUT = int(os.environ.get("NMTBPF_TEST_TIMEOUT", 120))
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def wait_for(condition, what, timeout=TIMEOUT):
    """Polls until `condition` gives a true value, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.005)
    return value


def build(source, *flags, name=None, compiler=None):
    """Compiles tests/targets/SOURCE, optimised and without frame pointers. Returns its path."""
    source = TARGETS / source
    compiler = compiler or ("g++" if source.suffix == ".cpp" else "gcc")
    command = [compiler, "-O2", "-g", "-fomit-frame-pointer", "-D_GNU_SOURCE", "-pthread",
               "-Wall", "-Wextra", "-Werror", str(source), *map(str, flags)]
    inputs = [source, *sorted(TARGETS.glob("*.h"))]
    digest = hashlib.sha256(repr(command).encode() + b"".join(p.read_bytes() for p in inputs))
    program = BUILT / digest.hexdigest()[:16] / (name or source.stem)
    if not program.exists():
        program.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([*command, "-o", str(program)], check=True)
    return program


def environment(extra=None):
    """The environment less sudo's marks, so that `sudo make test` launches targets as root too,
    and less any server of debug files."""
    clean = {name: value for name, value in os.environ.items()
             if not name.startswith(("SUDO_", "DEBUGINFOD_"))}
    return {**clean, **(extra or {})}


def run(*command, **options):
    """What another program prints. It must succeed."""
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True,
                          **{"timeout": TIMEOUT, **options}).stdout


def nmtbpf(*args, env=None, **options):
    """Runs nmtbpf to its end."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run([NMTBPF, *map(str, args)], capture_output=True, text=True,
                          timeout=TIMEOUT, env=environment(env), **options)


def output(*args, remark="", **options):
    """What a run prints that must succeed, with nothing on stderr but the pattern `remark`."""
    done = nmtbpf(*args, **options)
    assert done.returncode == 0 and re.fullmatch(remark, done.stderr), done.stderr
    return done.stdout


def ask(*args, **options):
    return json.loads(output(*args, "--json", "-", **options))


def load(path):
    data = path.read_bytes()
    return json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)


def launch(folder, *command, options=(), status=0, **run_options):
    """Tracks a command from its start to its exit, and returns the report."""
    path = Path(folder) / "launched.json"
    done = nmtbpf("-q", "--json", path, *options, "--", *command, **run_options)
    assert done.returncode == status, done.stderr
    return json.loads(path.read_text())


def category(report, name):
    found = [entry for entry in report["categories"] if entry["name"] == name]
    assert found, f"no {name} among {[entry['name'] for entry in report['categories']]}"
    return found[0]


def figure(report, name, *path):
    """0 for a category that is not listed."""
    value = next((entry for entry in report["categories"] if entry["name"] == name), 0)
    for key in path:
        value = value and value[key]
    return value


def resident(report, name):
    return figure(report, name, "resident_bytes")


def functions(site):
    """The names in a site's stack, innermost first; "" where there is none."""
    return [frame["function"] or "" for frame in site["frames"]]


class Process:
    """A child that is ended, by its id, when the `with` block is left."""

    def __init__(self, *command, env=None, **options):
        options.setdefault("stdin", subprocess.PIPE)
        options.setdefault("stdout", subprocess.PIPE)
        self.popen = subprocess.Popen(list(map(str, command)), bufsize=0, env=environment(env),
                                      **options)
        self.pid = self.popen.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.popen.kill()
        self.popen.__exit__(None, None, None)

    def read_line(self):
        assert select.select([self.popen.stdout], [], [], TIMEOUT)[0], "the target says nothing"
        line = self.popen.stdout.readline()
        assert line, "the target closed its output"
        return line.decode().rstrip("\n")

    def ask(self, line):
        """Sends one line, and returns the line that answers it."""
        self.popen.stdin.write(f"{line}\n".encode())
        return self.read_line()

    def wait(self):
        return self.popen.wait(TIMEOUT)


class Tracker(Process):
    """A running nmtbpf whose probes are live. `args` end in `-p PID` or in `-- COMMAND`."""

    def __init__(self, folder, *args, program=NMTBPF, **options):
        self.path = Path(folder) / f"report-{time.monotonic_ns()}.json"
        ready = self.path.with_suffix(".ready")
        super().__init__(program, "-q", "--json", self.path, "--save-every", "24h",
                         "--ready-file", ready, *args, **options)
        wait_for(lambda: ready.exists() or self.popen.poll() is not None, "nmtbpf to be ready")
        assert ready.exists(), f"nmtbpf exited with {self.popen.returncode}"
        # A recording begins with a save, which `snapshot` must not take for its own.
        wait_for(lambda: "--record" not in args or self.path.exists()
                 or self.popen.poll() is not None, "the first snapshot")

    def snapshot(self):
        """A report of this moment."""
        self.path.unlink(missing_ok=True)
        self.popen.send_signal(signal.SIGUSR1)
        wait_for(lambda: self.path.exists() or self.popen.poll() is not None, "a report")
        return json.loads(self.path.read_text())

    def latest(self):
        """The report that was saved last, or None."""
        assert self.popen.poll() is None
        return json.loads(self.path.read_text()) if self.path.exists() else None

    def final(self, status=0):
        """The report that nmtbpf leaves when it ends."""
        assert self.wait() == status
        return json.loads(self.path.read_text())

    def suspend(self, stop):
        """Needs process_group=0, as a shell gives it: an orphaned group is not stopped."""
        self.popen.send_signal(stop)
        assert os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED).si_status == stop

    def stop(self):
        self.popen.send_signal(signal.SIGINT)
        return self.final()


def attach(folder, target, *options, **process_options):
    """Tracks every call of a running Process."""
    return Tracker(folder, "--mode", "exact", *options, "-p", target.pid, **process_options)
