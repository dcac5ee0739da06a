"""What `nmtbpf top` costs on a terminal, in a pid namespace of 2,000 processes and 50 cgroups."""

import shlex
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from cgroups import limited_cgroup
from harness import GIB, NMTBPF
from namespace import Namespace
from results import Results
from terminal import Terminal

PROCESSES, CGROUPS = 2000, 50
# Long enough for each process to be studied again.
SETTLE_SECONDS, MEASURED_SECONDS = 5, 35


def processor_seconds(namespace, pid):
    """With the threads that have ended, which only stat counts."""
    fields = (namespace.proc / str(pid) / "stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / 100


def measure(busy):
    """Percent of a core, refreshes a second, seconds to the first screen, and MB."""
    with ExitStack() as stack:
        cgroups = [stack.enter_context(limited_cgroup(GIB, f"-{n}")) for n in range(CGROUPS)]
        namespace = stack.enter_context(Namespace())
        for cgroup in cgroups:
            namespace.appetite("crowd", PROCESSES // CGROUPS - 1, busy // CGROUPS, cgroup=cgroup)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        terminal = stack.enter_context(Terminal(folder, 160, 50))
        began = time.monotonic()
        terminal.run(shlex.join([*namespace.enter, str(NMTBPF), "top"]))
        terminal.wait_for("Processes (2,00")
        first_screen = time.monotonic() - began
        [pid] = namespace.pids_of(f"{NMTBPF} top")
        time.sleep(SETTLE_SECONDS)
        before, began, titles = processor_seconds(namespace, pid), time.monotonic(), set()
        while time.monotonic() < began + MEASURED_SECONDS:
            titles.add(terminal.screen().split("\n")[0])
            time.sleep(0.25)
        seconds = time.monotonic() - began
        return (100 * (processor_seconds(namespace, pid) - before) / seconds,
                (len(titles) - 1) / seconds, first_screen,
                int(namespace.status(pid)["VmRSS"].split()[0]) / 1024)


def main():
    results = Results(f"top, with {PROCESSES:,} processes in {CGROUPS} cgroups")
    for busy, least_refreshes in (100, 0.9), (1000, 0.5):
        percent, refreshes, first_screen, megabytes = measure(busy)
        results.at_most(f"{busy:,} of them change every second", percent, 2, "% core")
        results.at_least("  refreshes", refreshes, least_refreshes, "/s")
        results.show("  the first screen", first_screen, "s")
        results.show("  its own Rss", megabytes, "MB")
    results.finish()


if __name__ == "__main__":
    main()
