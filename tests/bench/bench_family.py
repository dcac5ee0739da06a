"""A master with 200 workers: attaching, nmtbpf's memory, the throughput, and workers that come and
go. Arguments choose among attach, throughput and churn."""

import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from broods import brood, living
from harness import MIB, Tracker
from puppets import footprint
from results import Results

WORKERS = 200
ROUNDS, SETTLE_SECONDS, STRETCH_SECONDS = 3, 15, 10
CHURNED, CHURN_STEPS = 10_000, 5


def follow(folder, master, *options):
    return Tracker(folder, *options, "--follow", "-p", master.pid)


def cpu_seconds(pid):
    """With the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def unwind_bytes(pid):
    """What the kernel holds in the map whose entries are pages of rows."""
    maps = [dict(line.split(":\t", 1) for line in info.read_text().splitlines() if ":\t" in line)
            for info in Path(f"/proc/{pid}/fdinfo").iterdir() if int(info.name) < 64]
    return next(int(each["memlock"]) for each in maps if each.get("max_entries") == "8192"
                and int(each["value_size"]) > 3000)


def attach_to(folder, workers):
    with brood() as master:
        master.ask(f"busy {workers} 0")
        began = time.monotonic()
        with follow(folder, master) as tracker:
            ready, work = time.monotonic() - began, cpu_seconds(tracker.pid)
            time.sleep(5)
            assert len(living(tracker.snapshot())) == workers + 1
            sizes = footprint(tracker.pid), unwind_bytes(tracker.pid)
            began = time.monotonic()
            tracker.stop()
            return ready, work, time.monotonic() - began, *sizes


def measure_attach(results, folder):
    *_, one, tables_of_one = attach_to(folder, 1)
    rounds = [attach_to(folder, WORKERS) for _ in range(3)]
    ready, work, gone, many, tables = map(median, zip(*rounds))
    results.at_most(f"attach to {WORKERS} workers", ready, 3, "s")
    results.show("  of processor time", work, "s")
    results.show("detach", gone, "s")
    results.at_most("nmtbpf's memory for each", (many - one) / (WORKERS - 1) / MIB, 1, "MB")
    results.at_most("unwind tables, against those for one worker", tables / tables_of_one, 1.1, "x")


def throughput(master):
    before, began = int(master.ask("count")), time.monotonic()
    time.sleep(STRETCH_SECONDS)
    return (int(master.ask("count")) - before) / (time.monotonic() - began)


def measure_throughput(results, folder):
    """The workers keep every core busy, so nmtbpf's own work is lost to them too."""
    alone, tracked, own = [], [], []
    with brood() as master:
        master.ask(f"busy {WORKERS} {2 * os.cpu_count()}")
        for _ in range(ROUNDS):
            alone.append(throughput(master))
            with follow(folder, master) as tracker:
                time.sleep(SETTLE_SECONDS)
                before = cpu_seconds(tracker.pid)
                tracked.append(throughput(master))
                own.append((cpu_seconds(tracker.pid) - before) / STRETCH_SECONDS)
                tracker.stop()
        alone.append(throughput(master))
    kept = [2 * rate / (alone[i] + alone[i + 1]) for i, rate in enumerate(tracked)]
    results.show("requests a second, alone", median(alone))
    results.at_most("  spread between rounds, for the next to mean anything",
                    100 * (max(alone) - min(alone)) / median(alone), 6, "%")
    results.at_most("  lost while attached", 100 * (1 - median(kept)), 3, "%")
    results.at_most("nmtbpf's own work, of one core", 100 * median(own), 5, "%")


def measure_churn(results, folder):
    """Memory that is flat says little unless many of the workers have had probes."""
    for mode in ("exact", "auto"):
        with brood() as master, follow(folder, master, "--mode", mode) as tracker:
            sizes, before, began = [], cpu_seconds(tracker.pid), time.monotonic()
            for _ in range(CHURN_STEPS):
                master.ask(f"recycle {CHURNED // CHURN_STEPS} 40 200")
                sizes.append(footprint(tracker.pid))
            own = (cpu_seconds(tracker.pid) - before) / (time.monotonic() - began)
            seen = tracker.stop()["set"]
        assert seen["born_count"] + seen["missed_count"] == CHURNED
        results.at_least(f"{CHURNED} workers of 0.2 s, --mode {mode}: got probes",
                         seen["born_count"], CHURNED / 10 if mode == "exact" else 1)
        results.show("  nmtbpf's own work, of one core", 100 * own, "%")
        for step, size in enumerate(sizes, 1):
            results.show(f"  its memory after {step * CHURNED // CHURN_STEPS}", size / MIB, "MB")
        results.at_most("  against that after 4,000", sizes[-1] / sizes[1], 1.1, "x")


def main():
    results = Results("A family of processes")
    parts = {"attach": measure_attach, "throughput": measure_throughput, "churn": measure_churn}
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or parts:
            parts[name](results, folder)
    results.finish()


if __name__ == "__main__":
    main()
