"""A pid namespace with a /proc of its own, so that `top` sees only what a test has started."""

import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

from harness import NMTBPF, TIMEOUT, Process, build, environment, wait_for

UNSHARE = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


class Namespace(ExitStack):
    """Pids are those inside, and `proc` is its /proc. All that is in it ends with it."""

    def __init__(self):
        super().__init__()
        # A shell reaps the orphans while it waits.
        self.outer = Process(*UNSHARE, "sh", "-c", "echo; sleep infinity; :")
        self.outer.read_line()
        self.init = int(Path(f"/proc/{self.outer.pid}/task/{self.outer.pid}/children").read_text())
        self.enter = ["nsenter", "--target", str(self.init), "--pid", "--mount", "--wd=."]
        self.proc = Path(f"/proc/{self.init}/root/proc")

    def __exit__(self, *details):
        self.outer.__exit__()
        super().__exit__(*details)
        wait_for(lambda: is_gone(self.init), "the namespace to end")

    def start(self, *command, cgroup=None, **options):
        """nsenter stays outside, and outside the cgroup."""
        join = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', cgroup] if cgroup else []
        return self.enter_context(Process(*self.enter, *join, *command, **options))

    def appetite(self, *args, under=(), cgroup=None):
        """Returns its pid."""
        return int(self.start(*under, build("appetites.c"), *args, cgroup=cgroup).read_line())

    def run(self, *command, **options):
        return subprocess.run([*self.enter, *map(str, command)], capture_output=True, text=True,
                              timeout=TIMEOUT, env=environment(), stdin=subprocess.DEVNULL,
                              **options)

    def kill(self, name, pid):
        self.run("sh", "-c", f"kill -{name} {pid}", check=True)

    def top(self, *args, under=(), program=NMTBPF):
        """The JSON, and the text."""
        done = self.run(*under, program, "top", "--json", "-", *args)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.stderr

    def status(self, pid):
        lines = (self.proc / str(pid) / "status").read_text(errors="replace").split("\n")
        return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}

    def pids_of(self, start):
        """Of the processes whose command lines start so."""
        def command(folder):
            try:
                return (folder / "cmdline").read_bytes().replace(b"\0", b" ")
            except OSError:
                return b""

        return [int(folder.name) for folder in self.proc.glob("[0-9]*")
                if command(folder).startswith(start.encode())]
