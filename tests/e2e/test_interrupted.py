"""Calls that do not nest: under signal handlers, in preempted fibres, and left by a jump."""

import mmap

import pytest

from harness import build, functions, nmtbpf
from puppets import attached, each_probe_path, launched

PAGE = mmap.PAGESIZE
TICKS = 500


@pytest.fixture(name="program")
def interrupted_program():
    return build("interrupted.c")


def made_by(report, kind, function):
    """The count and bytes of what `function` itself has asked for, and the bytes that are live."""
    sites = [site for site in report["sites"]
             if site["kind"] == kind and function in functions(site)[:2]]
    return tuple(sum(site[field] for site in sites)
                 for field in ("allocated_count", "allocated_bytes", "live_bytes"))


def check_rounds(report, rounds):
    assert made_by(report, "malloc", "one_round") == (2 * rounds, 300 * rounds, 0)
    assert made_by(report, "mmap", "one_round") == (rounds, PAGE * rounds, 0)
    assert not any("tc_realloc" in functions(site)[:2] for site in report["sites"])
    assert report["complete"], report["losses"]


def check_handler(report):
    assert made_by(report, "mmap", "on_timer") == (TICKS, TICKS * PAGE, TICKS * PAGE)
    assert made_by(report, "malloc", "on_timer") == (TICKS, TICKS * 7, TICKS * 7)


each_stack = pytest.mark.parametrize("stack", [-1, 0, 1], ids=["below", "same", "above"])


@each_stack
def test_a_handler_allocates_and_maps_inside_any_call(tmp_path, program, stack):
    with attached(tmp_path, program) as (target, tracker):
        rounds = int(target.ask(f"handle {TICKS} {stack} 0"))
        report = tracker.stop()
    check_handler(report)
    check_rounds(report, rounds)


@each_stack
def test_a_handler_maps_inside_glibcs_malloc(tmp_path, program, stack):
    with attached(tmp_path, program) as (target, tracker):
        rounds = int(target.ask(f"handle {TICKS} {stack} 1"))
        report = tracker.stop()
    check_handler(report)
    assert made_by(report, "malloc", "round_in_libc") == (rounds, 50 * rounds, 0)
    assert report["complete"], report["losses"]


def test_a_handlers_pages_are_its_own_in_a_launched_program(tmp_path, program):
    with launched(tmp_path, "--", program) as tracker:
        tracker.ask(f"handle {TICKS} 0 1")
        report = tracker.snapshot()
    check_handler(report)
    assert report["complete"], report["losses"]
    assert sum(site["resident_bytes"] for site in report["sites"]
               if site["kind"] == "mmap" and "on_timer" in functions(site)) == TICKS * PAGE


@pytest.mark.parametrize("threads", [1, 2], ids=["same-thread", "another-thread"])
@each_probe_path
def test_a_preempted_fibre_ends_its_call_later(tmp_path, program, threads, path):
    with attached(tmp_path, program, "--depth", 2, env=path) as (target, tracker):
        rounds = int(target.ask(f"switch_fibres {TICKS} {threads}"))
        check_rounds(tracker.stop(), rounds)


@pytest.mark.parametrize("same_place", [0, 1], ids=["next-call-elsewhere", "next-call-there"])
def test_a_call_that_a_handler_jumps_out_of_is_a_loss(tmp_path, program, same_place):
    with attached(tmp_path, program) as (target, tracker):
        target.ask(f"jump_out 20 {same_place}")
        report = tracker.stop()
    assert made_by(report, "malloc", "jump_out") == (20, 600, 600)
    assert report["losses"] == {"return_missed": 20} and not report["complete"]


def test_an_exit_that_cannot_be_found_is_a_loss_when_it_is_taken(tmp_path, program):
    with attached(tmp_path, program) as (target, tracker):
        assert "tc_valloc has exits that cannot be found" in nmtbpf("doctor", "-p",
                                                                    target.pid).stdout
        target.ask("escape 5 1")
        assert tracker.snapshot()["complete"]
        target.ask("escape 3 0")
        target.ask("escape 5 1")
        report = tracker.stop()
    assert made_by(report, "malloc", "escape") == (10, 400, 400)
    assert report["losses"] == {"return_missed": 3} and not report["complete"]
