"""What a refresh costs on a target with many mappings and many descriptors.

The figure is the processor time of all of nmtbpf's threads from SIGUSR1 to the saved JSON. That is
a refresh with nothing left out by pacing. Half of the descriptors are sockets, and half memfds.
"""

import resource
import tempfile
import time
from contextlib import suppress

from harness import KIB, attach, build
from puppets import started
from results import Results
from rigs import thread_ms

FEW, MANY = 10_000, 60_000
SPARE_DESCRIPTORS = 100
PACED_SECONDS = 10


def allowed_descriptors():
    """Root may raise its limit, unless it lacks CAP_SYS_RESOURCE."""
    wanted = MANY + SPARE_DESCRIPTORS
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < wanted:
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, wanted))
    return min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], wanted) - SPARE_DESCRIPTORS


def refresh_ms(tracker):
    before = thread_ms(tracker.pid).total()
    tracker.snapshot()
    return thread_ms(tracker.pid).total() - before


def fill(target, mappings, descriptors):
    target.ask(f"map {mappings}")
    target.ask(f"pairs {descriptors // 4} 0")
    for i in range(descriptors // 2):
        target.ask(f"hold 1 {4 * KIB} 0 0 name {i}")


def measure(folder, mappings, descriptors):
    """The least of seven."""
    with started(build("holdings.c")) as target:
        fill(target, mappings, descriptors)
        with attach(folder, target, "-i", "1h") as tracker:
            outside = tracker.snapshot()["outside_rss"]
            assert outside["socket_count"] + outside["held_file_count"] == descriptors
            return min(refresh_ms(tracker) for _ in range(7))


def paced_percent(folder, mappings, descriptors):
    with started(build("holdings.c")) as target:
        fill(target, mappings, descriptors)
        with attach(folder, target, "-i", "200ms") as tracker:
            tracker.snapshot()
            before = thread_ms(tracker.pid).total()
            time.sleep(PACED_SECONDS)
            return (thread_ms(tracker.pid).total() - before) / PACED_SECONDS / 10


def main():
    results, most = Results("Mappings and descriptors"), allowed_descriptors()
    with tempfile.TemporaryDirectory() as folder:
        few, many = measure(folder, FEW, FEW), measure(folder, MANY, most)
        results.at_most(f"a refresh, {FEW:,} mappings and {FEW:,} descriptors", few, 100, "ms")
        results.show(f"a refresh, {MANY:,} mappings and {most:,} descriptors", many, "ms")
        results.at_most("  time for each mapping, against the fewer",
                        many / MANY / (few / FEW), 1.3, "x")
        few, many = measure(folder, 0, FEW), measure(folder, 0, most)
        results.show(f"a refresh, {FEW:,} descriptors alone", few, "ms")
        results.at_most(f"  time for each of {most:,}, against the fewer",
                        many / most / (few / FEW), 1.3, "x")
        results.at_most(f"five refreshes a second, {FEW:,} of each, as paced",
                        paced_percent(folder, FEW, FEW), 10, "%")
    results.finish()


if __name__ == "__main__":
    main()
