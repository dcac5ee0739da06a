"""The kernel's tables start small. Nothing is lost as they grow, even if nmtbpf is not running."""

import re
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from harness import KIB, Process, attach, build, wait_for
from puppets import attached, live, sites_under, started, sum_of

FIRST_TABLE = 1 << 16


def block_tables(tracker):
    """What each hash map of blocks can hold. That of large blocks is smaller than any."""
    sizes = []
    for info in Path(f"/proc/{tracker.pid}/fdinfo").iterdir():
        with suppress(OSError):
            sizes += map(int, re.findall(
                r"map_type:\t1\nkey_size:\t16\nvalue_size:\t24\nmax_entries:\t(\d+)",
                info.read_text()))
    return sorted(size for size in sizes if size >= FIRST_TABLE // 2)


@contextmanager
def stalled(tracker):
    """As a cgroup's throttling would. SIGSTOP cannot be caught, so the probes stay."""
    tracker.suspend(signal.SIGSTOP)
    yield
    tracker.popen.send_signal(signal.SIGCONT)


def test_tables_are_added_while_threads_fill_them(tmp_path):
    each = 20000
    with attached(tmp_path, build("allocs.c")) as (target, tracker):
        assert block_tables(tracker) == [FIRST_TABLE]
        threads = int(target.ask(f"threads {each}"))
        wait_for(lambda: len(block_tables(tracker)) > 1, "another table")
        assert sum(block_tables(tracker)) < 3 * threads * each
        report = tracker.stop()
    sites = sites_under(report, "allocate_then_free_others")
    assert sum_of(sites, "allocated_count") == threads * each
    assert sum_of(sites, "live_bytes") == sum(range(100, 100 + threads)) * each // 2
    assert report["complete"] and report["losses"] == {}


@pytest.mark.parametrize("at_first", [90000, 150000], ids=["a table is added", "all spill"])
def test_the_limit_is_exact_wherever_the_blocks_are(tmp_path, at_first):
    limit, too_many = 160000, 1234
    with attached(tmp_path, build("allocs.c"), "--max-blocks", limit) as (target, tracker):
        with stalled(tracker):
            target.ask(f"hold {at_first} 10")
        report = tracker.snapshot()
        assert live(report["total"]) == (10 * at_first, at_first) and report["complete"]
        if limit - at_first >= FIRST_TABLE:
            wait_for(lambda: len(block_tables(tracker)) == 2, "another table")
        target.ask(f"hold {limit - at_first + too_many} 10")
        assert live(tracker.snapshot()["total"]) == (10 * limit, limit)
        target.ask("release")
        report = tracker.stop()
    assert live(report["total"]) == (0, 0) and report["losses"] == {"block_table_full": too_many}


def test_a_missed_free_is_noticed_in_whichever_table(tmp_path):
    count = 80000
    with started(build("allocs.c")) as target, attach(tmp_path, target, process_group=0) as tracker:
        with stalled(tracker):
            target.ask(f"hold {count} 10")
        wait_for(lambda: len(block_tables(tracker)) == 2, "another table")
        tracker.suspend(signal.SIGTSTP)  # which removes the probes
        target.ask("release")
        tracker.popen.send_signal(signal.SIGCONT)
        assert tracker.snapshot()["losses"] == {"suspended": 1}
        target.ask(f"hold {count} 12")  # at the same addresses
        report = tracker.stop()
    assert live(report["total"]) == (12 * count, count) and report["losses"]["free_missed"] == count


def test_large_blocks_that_spill_have_their_pages_measured(tmp_path):
    count, size = 12000, 100 * KIB
    with attached(tmp_path, build("allocs.c")) as (target, tracker):
        target.ask(f"hold {count} {size}")
        report = tracker.stop()
    sites = sites_under(report, "hold")
    assert sum_of(sites, "live_bytes") == count * size and report["complete"]
    # On a slow host the last walk may be one from before.
    assert [text for text in report["warnings"] if "during the walk" not in text] == []
    # Only their headers were written.
    assert sum_of(sites, "resident_bytes") <= count * 8 * KIB


def test_sites_that_spill_keep_their_stacks_and_are_found_again(tmp_path):
    paths = 34000
    with Process(build("many_stacks.c")) as target:
        target.ask("0")
        with attach(tmp_path, target) as tracker:
            with stalled(tracker):
                target.ask(paths)
                target.ask(paths)
            report = tracker.stop()
    sites = sites_under(report, "turn_")
    assert len(sites) == paths and {site["live_count"] for site in sites} == {2}
    assert {site["stack"] for site in sites} == {"complete"} and report["complete"]
