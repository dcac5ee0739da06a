"""`make soak`: nmtbpf's own memory and descriptors over a long run on a busy, leaking service,
while it records in a folder that fills, and triggers fire as the leak passes each size."""

import gzip
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from busy import service
from harness import KIB, MIB, Tracker
from puppets import footprint, proc_bytes
from results import Results
from rigs import peak_footprint
from stacks import leaks

SAMPLES, SAVE_SECONDS = 100, 10
KEEP_BYTES = 400 * KIB
# At its full pace the service leaks 4.6 MB a minute.
TRIGGERS, TRIGGER_STEP_A_MINUTE = 8, 512 * KIB


def judge_recording(results, folder, minutes):
    files = list(folder.iterdir())
    triggers = {json.loads(gzip.decompress(path.read_bytes()))["trigger"] for path in files}
    results.show(f"snapshots kept, of about {60 * minutes / SAVE_SECONDS:.0f}", len(files))
    results.at_most("the recording", sum(path.stat().st_size for path in files) / MIB,
                    KEEP_BYTES / MIB, "MB")
    results.at_least("triggers whose snapshots it has", len(triggers - {None}), 2)


def main():
    minutes = float(sys.argv[1])
    results = Results(f"A soak of {minutes:g} minutes")
    with service(100000, pace=1000000, leak_every=1000, map_every=10000) as target, \
            tempfile.TemporaryDirectory() as folder:
        first, step = proc_bytes(target.pid, "status", "VmRSS"), minutes * TRIGGER_STEP_A_MINUTE
        triggers = [f"--trigger=resident>{(first + step * n) // KIB:.0f}KiB"
                    for n in range(1, TRIGGERS + 1)]
        with Tracker(folder, "--save-every", f"{SAVE_SECONDS}s", "--html", f"{folder}/page.html",
                     "--record", f"{folder}/recording", "--keep", KEEP_BYTES, *triggers,
                     "-p", target.pid) as tracker:
            samples = []
            for _ in range(SAMPLES):
                time.sleep(60 * minutes / SAMPLES)
                samples.append((footprint(tracker.pid) / MIB,
                                len(os.listdir(f"/proc/{tracker.pid}/fd"))))
            peak = sum(peak_footprint(tracker))
            report = tracker.stop()
        judge_recording(results, Path(folder) / "recording", minutes)
    fifths = [[statistics.median(column) for column in zip(*samples[start:start + SAMPLES // 5])]
              for start in range(0, SAMPLES, SAMPLES // 5)]
    results.show("bursts", report["bursts"])
    results.at_least("the planted leak is found",
                     [leak["function"] for leak in leaks(report)] == ["remember_session"], 1)
    for number, (megabytes, _) in enumerate(fifths[:-1], 1):
        results.show(f"daemon's own pages and maps, in fifth {number}", megabytes, "MB")
    results.at_most("  in the last", fifths[-1][0], fifths[1][0] + 2, "MB")
    results.show("daemon and maps at the peak, which is an inspection's", peak / MIB, "MB")
    results.at_most("descriptors, in the last fifth", fifths[-1][1], fifths[1][1])
    results.finish()


main()
