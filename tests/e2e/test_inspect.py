"""What an inspection finds: types, holders and lost blocks, against the programs' own accounts."""

import os
import re
import subprocess

import pytest

from cgroups import limited_cgroup, move_to
from harness import BUILD, MIB, NMTBPF, TIMEOUT, Process, build, run
from heaps import segment
from hoards import (ALLOCATORS, counts, hoard, holder, inspect, restless, share_rightly_held,
                    true_bytes)
from puppets import proc_bytes, started

FIRST_SEED = int(os.environ.get("HOARD_FIRST", 0))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("HOARD_COUNT", 1)))
STEPS = 60000
BUSY = ("shuffle 5000", "copy 5000", "relay 1", "prepend 5000", "cache 5000", "spawn 50")
LIBCXX = BUILD / "runtimes" / "libcxx"
each_allocator = pytest.mark.parametrize("allocator", ALLOCATORS)


def assert_types_are_exact(target, objects):
    truth, found = target.truth["types"], counts(objects["types"])
    assert {name: found.get(name) for name in truth} == truth


def type_under(objects, path, name):
    return next(entry for entry in holder(objects, path)["types"] if entry["name"] == name)


@each_allocator
@pytest.mark.parametrize("seed", SEEDS)
def test_mixed_containers_with_stale_pointers(allocator, seed):
    with hoard(seed * len(ALLOCATORS) + list(ALLOCATORS).index(allocator), STEPS,
               allocator) as target:
        report = inspect(target)
    objects = report["objects"]
    assert_types_are_exact(target, objects)
    assert share_rightly_held(target, objects) >= 0.97
    assert objects["unreachable"]["count"] == 0
    assert sum(entry["bytes"] for entry in objects["types"]) \
        == sum(heap["used_bytes"] for heap in report["heaps"])


def test_a_stale_pointer_does_not_take_blocks_that_have_only_pointers_inside():
    with started(build("paged.c", "-Wl,-z,now")) as target:
        assert holder(inspect(target)["objects"], "cache")["count"] == 503


def test_chains_name_members_where_there_is_dwarf():
    with hoard(1, STEPS) as target:
        objects = inspect(target)["objects"]
    assert type_under(objects, "sessions", "std::vector buffer")["chain"] \
        == ["std::unordered_map/set node.second", "Session.history"]
    assert type_under(objects, "app->items", "320 B")["chain"][-1] == "Item.text"
    assert type_under(objects, "table", "304 B")["hint"] == "Row"
    assert [holder(objects, path)["kind"] for path in ("server.log", "scratch")] \
        == ["global", "thread"]


def test_a_stripped_program_keeps_its_classes_and_has_globals_by_offset(tmp_path):
    program = build("hoard.cpp")
    run("strip", "-o", tmp_path / "bare", program)
    symbols = {name: int(value, 16)
               for value, _, name in re.findall(r"^(\w+) (\w) (\S+)$", run("nm", program), re.M)}
    with hoard(2, STEPS, program=tmp_path / "bare") as target:
        objects = inspect(target)["objects"]
    assert_types_are_exact(target, objects)
    truth = true_bytes(target)
    assert holder(objects, f"bare+{symbols['sessions']:#x}")["bytes"] \
        == pytest.approx(truth["sessions"], rel=0.01)
    tables = [entry for entry in objects["holders"] if entry["path"].startswith("bare+")
              and counts(entry["types"]).get("304 B")]
    assert tables[0]["bytes"] == pytest.approx(truth["table"], rel=0.03)


@pytest.mark.parametrize("compiler, flags", [
    ("g++", ["-O1", "-g0", "-fno-rtti", "-no-pie", "-static-libstdc++"]),
    pytest.param("clang++", ["-O1", "-std=c++17", "-fsized-deallocation", "-nostdinc++",
                             "-nostdlib++", f"-isystem{LIBCXX}/include/c++/v1", f"-L{LIBCXX}/lib",
                             f"-Wl,-rpath,{LIBCXX}/lib", "-lc++", "-lc++abi"],
                 marks=pytest.mark.runtimes)])
def test_other_builds(compiler, flags):
    with hoard(3, STEPS, program=build("hoard.cpp", *flags, compiler=compiler)) as target:
        objects = inspect(target)["objects"]
    assert_types_are_exact(target, objects)
    assert holder(objects, "sessions")["bytes"] \
        == pytest.approx(true_bytes(target)["sessions"], rel=0.01)
    assert objects["unreachable"]["count"] == 0


def test_c_has_sizes_hints_and_members_and_no_containers():
    with Process(build("records.c"), env={"LD_PRELOAD": ALLOCATORS["jemalloc"]}) as target:
        target.read_line()
        objects = inspect(target)["objects"]
    assert not [name for name in counts(objects["types"]) if name.startswith("std::")]
    assert {(entry["name"], entry["count"], entry["hint"], entry["chain"][-1])
            for entry in holder(objects, "books->accounts")["types"]} \
        == {("448 B", 5000, "zeros", "struct account.totals"),
            ("224 B", 5000, "text", "struct account.text"),
            ("48 B", 5000, "struct account", "struct account.next")}
    assert holder(objects, "scraps")["count"] == 5000


def test_a_pool_is_not_named_after_its_first_object():
    with restless("pool 100") as target:
        objects = inspect(target)["objects"]
    assert "Card" not in counts(objects["types"])
    assert holder(objects, "pools")["count"] == 101


def test_the_blocks_of_a_segment_are_its_own(tmp_path):
    with segment("file", tmp_path / "shared", 16 * MIB) as target:
        target.do("fill", 1000, 56)
        objects = inspect(target)["objects"]
    assert holder(objects, f"segment {tmp_path / 'shared'}")["count"] > 500
    assert objects["held_bytes"] == objects["bytes"]


def assert_family_is_lost(lost):
    assert counts(lost["types"]) \
        == {"Family": 1, "std::map/set node": 1000, "Orphan": 1000, "Token": 1000}
    assert [(entry["name"], entry["count"]) for entry in lost["roots"]] \
        == [("Family", 1), ("Token", 1000)]


@each_allocator
def test_lost_structures_are_found_with_their_roots(allocator):
    with restless("lose 1000", allocator=allocator) as target:
        assert_family_is_lost(inspect(target)["objects"]["unreachable"])


def test_lost_blocks_are_told_from_moving_ones():
    with restless("lose 2000", "shuffle 5000", "cache 5000") as target:
        lost = inspect(target)["objects"]["unreachable"]
    assert counts(lost["types"]).keys() <= {"Family", "std::map/set node", "Orphan", "Token"}
    assert counts(lost["types"])["Token"] == 2000
    # On a machine that is too busy for enough passes, the one family stays uncertain.
    assert lost["count"] + lost["uncertain_count"] >= 6001


@each_allocator
def test_a_busy_program_has_lost_nothing(allocator):
    with restless(*BUSY, allocator=allocator) as target:
        seen = [inspect(target)["objects"]
                for _ in range(int(os.environ.get("BUSY_INSPECTIONS", 3)))]
    assert [objects["unreachable"]["types"] for objects in seen] == [[]] * len(seen)
    # A link that is read before it has been filled in breaks the list, in about one of fifty.
    whole = [entry for objects in seen for entry in objects["holders"]
             if entry["path"] == "journal->newest" and entry["count"] >= 5000]
    assert len(whole) >= len(seen) // 2


@pytest.mark.parametrize("command, path", [("register 1", "thread"), ("epoll 50", "epoll's"),
                                           ("tagged 50", "disguised")])
def test_pointers_outside_plain_memory_hold_their_blocks(command, path):
    with restless(command) as target:
        objects = inspect(target)["objects"]
    assert [(entry["path"].split()[0], counts(entry["types"])["Hidden"])
            for entry in objects["holders"] if "Hidden" in counts(entry["types"])] \
        == [(path, int(command.split()[1]))]


@pytest.mark.parametrize("form", ["unaligned", "inverted", "shifted", "compressed"])
def test_hidden_pointers_make_their_blocks_uncertain(form):
    with restless(f"{form} 100", "lose 1000") as target:
        lost = inspect(target)["objects"]["unreachable"]
    assert_family_is_lost(lost)
    assert lost["uncertain_count"] == 100 and "compressed" in lost["note"]


def test_compressed_pointers_count_however_small_they_are():
    with restless("compressed 100", is_low=True) as target:
        lost = inspect(target)["objects"]["unreachable"]
    assert lost["types"] == [] and lost["uncertain_count"] >= 90


def test_a_run_of_ids_is_not_taken_for_compressed_pointers():
    with restless("lose 1000", "number 100000") as target:
        assert_family_is_lost(inspect(target)["objects"]["unreachable"])


def test_a_heap_too_large_for_the_cgroup_is_refused_and_nobody_is_killed():
    def enter():
        move_to(cgroup, os.getpid())

    with limited_cgroup(160 * MIB) as cgroup, Process(build("restless.cpp"),
                                                      preexec_fn=enter) as target:
        target.read_line()
        target.ask("prepend 3500000")
        assert proc_bytes(target.pid, "status", "RssAnon") > 100 * MIB
        done = subprocess.run([NMTBPF, "inspect", "-p", str(target.pid)], preexec_fn=enter,
                              capture_output=True, text=True, timeout=TIMEOUT)
        assert target.ask("count 0") == "0"
    assert done.returncode == 1 and "too many blocks" in done.stderr
