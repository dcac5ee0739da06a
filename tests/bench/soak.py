"""`make soak`: nmtbpf's own memory and descriptors over a long run on a busy, leaking service."""

import os
import statistics
import sys
import tempfile
import time

from busy import service
from harness import MIB, Tracker
from puppets import footprint
from stacks import leaks
from results import Results

SAMPLES = 100


def main():
    minutes = float(sys.argv[1])
    results = Results(f"A soak of {minutes:g} minutes")
    with service(100000, pace=1000000, leak_every=1000, map_every=10000) as target, \
            tempfile.TemporaryDirectory() as folder, \
            Tracker(folder, "--save-every", "10s", "--html", f"{folder}/page.html",
                    "-p", target.pid) as tracker:
        samples = []
        for _ in range(SAMPLES):
            time.sleep(60 * minutes / SAMPLES)
            samples.append((footprint(tracker.pid) / MIB,
                            len(os.listdir(f"/proc/{tracker.pid}/fd"))))
        report = tracker.stop()
    early, late = ([statistics.median(column) for column in zip(*part)]
                   for part in (samples[SAMPLES // 5:2 * SAMPLES // 5], samples[-SAMPLES // 5:]))
    results.show("bursts", report["bursts"])
    results.at_least("the planted leak is found",
                     [leak["function"] for leak in leaks(report)] == ["remember_session"], 1)
    results.show("daemon and maps, in the second fifth", early[0], "MB")
    results.at_most("daemon and maps, in the last fifth", late[0], early[0] + 2, "MB")
    results.at_most("descriptors, in the last fifth", late[1], early[1])
    results.finish()


main()
