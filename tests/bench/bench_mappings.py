"""What a report costs on a target with many mappings, and how much of Rss a late attach explains.

The time is from SIGUSR1 to the saved JSON. That is a refresh with nothing left out by pacing:
smaps, the heap walk and the search for owners are all done anew.
"""

import signal
import tempfile
import time
from pathlib import Path

import services
from harness import KIB, MIB, attach, build, wait_for
from puppets import started
from results import Results

FEW, MANY = 10_000, 60_000
BYTES = 16 * KIB


def report_ms(tracker):
    tracker.path.unlink(missing_ok=True)
    began = time.monotonic()
    tracker.popen.send_signal(signal.SIGUSR1)
    wait_for(tracker.path.exists, "a report")
    return (time.monotonic() - began) * 1000


def smaps_ms(pid):
    began = time.monotonic()
    Path(f"/proc/{pid}/smaps").read_bytes()
    return (time.monotonic() - began) * 1000


def measure(folder, count, earlier):
    """The least of five, for a report and for merely reading smaps."""
    with started(build("many_mappings.c")) as target:
        target.ask(f"map {count if earlier else 0} {BYTES}")
        with attach(folder, target, "-i", "1h") as tracker:
            target.ask(f"map {0 if earlier else count} {BYTES}")
            assert tracker.snapshot()["total"]["reserved_bytes"] > count * BYTES
            return (min(report_ms(tracker) for _ in range(5)),
                    min(smaps_ms(target.pid) for _ in range(5)))


def refreshes(results, folder):
    for earlier in False, True:
        made = f"made {'before' if earlier else 'after'} the attach"
        (few, floor), (many, _) = measure(folder, FEW, earlier), measure(folder, MANY, earlier)
        results.at_most(f"{FEW:,} mappings {made}", few, 100, "ms")
        results.show("  reading smaps alone", floor, "ms")
        results.show(f"{MANY:,} mappings {made}", many, "ms")
        results.at_most("  time for each mapping, against the fewer",
                        many / MANY / (few / FEW), 1.3, "x")


def late_attach(results, folder):
    for name, service in (("node", services.node()), ("redis-server", services.redis(folder)),
                          ("python3", services.python()), ("Go", services.go())):
        with service as target, attach(folder, target, "--no-perf-map") as tracker:
            report, rss = services.settled_snapshot(tracker, target.pid)
        error, unknown = services.explained(report, rss)
        results.show(f"{name}, attached late: Rss", rss / MIB, "MB")
        results.at_most("  the categories' sum differs by", error * 100, 0.5, "%")
        results.at_most("  Unknown", unknown * 100, 5, "%")


def main():
    results = Results("The ledger")
    with tempfile.TemporaryDirectory() as folder:
        refreshes(results, Path(folder))
        late_attach(results, Path(folder))
    results.finish()


if __name__ == "__main__":
    main()
