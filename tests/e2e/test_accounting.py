"""Each row of the ledger, against a program that plants a known amount there."""

from pathlib import Path

import pytest

from harness import KIB, MIB, attach, build, category, resident
from planted import look, look_late, near, plant
from puppets import launched, proc_bytes, sites_under, started

BEFORE, FREE, OVERHEAD, UNTRACKED = (
    f"Malloc {row}" for row in ("Before Attach", "Free", "Overhead", "Untracked"))
STACK = 8 * MIB


@pytest.fixture(name="target")
def planted_target():
    with started(build("planted.c")) as target:
        yield target


@pytest.mark.parametrize("mode", ["exact", "maps", "burst"])
def test_earlier_memory_of_every_kind_lands_in_its_row(tmp_path, target, mode):
    empty = look_late(tmp_path, target, mode)
    (tmp_path / "data").write_bytes(b"x" * (3 * MIB))
    plant(target, "map_file", tmp_path / "data")
    plant(target, "map_shared", 5 * MIB)
    plant(target, "map_code", 7 * MIB)
    plant(target, "use_variables", 9 * MIB)
    plant(target, "map_private", 11 * MIB)
    plant(target, "start_thread", STACK, 6 * MIB, 4 * KIB)
    first = plant(target, "allocate", 2048, 8 * KIB)
    plant(target, "release", first, 512, 2)
    report = look_late(tmp_path, target, mode)
    planted = {"Mapped Files": 3, "Shared Memory": 5, "Code": 7, "Program Images": 9, "Unknown": 11,
               "Thread": 6, FREE: 4, BEFORE if mode == "exact" else UNTRACKED: 12}
    for name in {*planted, *(row["name"] for row in report["categories"])}:
        grown = resident(report, name) - resident(empty, name)
        assert grown == near(planted.get(name, 0) * MIB, 512 * KIB), name


def test_a_leak_from_before_the_attach_is_named_so_and_can_be_freed(tmp_path, target):
    first = plant(target, "allocate", 50 * KIB, KIB)
    with attach(tmp_path, target) as tracker:
        report = look(tracker, target.pid)
        assert report["categories"][0]["name"] == BEFORE
        assert resident(report, BEFORE) == pytest.approx(50 * MIB, rel=0.01)
        before = resident(report, BEFORE)

        plant(target, "allocate", 20 * KIB, KIB)
        report = look(tracker, target.pid)
        assert resident(report, "planted") == 20 * MIB
        assert resident(report, BEFORE) == near(before, 16 * KIB)

        plant(target, "release", first, 30 * KIB, 1)
        report = look(tracker, target.pid)
    assert resident(report, BEFORE) == pytest.approx(20 * MIB, rel=0.01)
    assert resident(report, FREE) == pytest.approx(30 * MIB, rel=0.03)
    assert resident(report, UNTRACKED) == 0


def test_headers_and_padding_are_overhead(tmp_path):
    count = 100_000
    with launched(tmp_path, "--", build("planted.c")) as tracker:
        # glibc gives 48 bytes for 25.
        plant(tracker, "allocate", count, 25)
        report = look(tracker, tracker.snapshot()["target"]["pid"])
    assert resident(report, "planted") == 25 * count
    assert resident(report, OVERHEAD) == near(23 * count, 16 * KIB)
    assert resident(report, BEFORE) == 0 and resident(report, FREE) < 256 * KIB


def test_an_untouched_large_block_is_not_resident(tmp_path, target):
    plant(target, "allocate", 1, 200 * MIB, 10 * MIB)
    with attach(tmp_path, target) as tracker:
        plant(target, "allocate", 1, 300 * MIB, 20 * MIB)
        report = look(tracker, target.pid)
    for name, size, touched in (BEFORE, 200, 10), ("planted", 300, 20):
        assert category(report, name)["committed_bytes"] == near(size * MIB)
        assert resident(report, name) == near(touched * MIB, 2 * MIB)


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_untouched_small_blocks_take_nothing_from_other_rows(tmp_path, compiler):
    with started(build("planted.c", compiler=compiler)) as target:
        plant(target, "allocate", 60000, 1000)
        with attach(tmp_path, target) as tracker:
            before = look(tracker, target.pid)
            plant(target, "allocate", 1800, 32 * KIB, 1)
            report = look(tracker, target.pid)
    grown = report["total"]["resident_bytes"] - before["total"]["resident_bytes"]
    (site,) = sites_under(report, "allocate")
    assert 7 * MIB < grown < 20 * MIB
    assert site["resident_bytes"] == resident(report, "planted")
    if compiler == "gcc":
        assert resident(report, "planted") == near(grown)
        assert resident(report, BEFORE) == near(resident(before, BEFORE), 16 * KIB)
    else:  # whose padding has pages of its own
        assert 0 < resident(report, "planted") <= grown
        assert resident(report, UNTRACKED) >= resident(before, UNTRACKED)


def test_growth_that_was_not_traced_is_never_before_attach(tmp_path, target):
    with attach(tmp_path, target, "--max-blocks", 1000) as tracker:
        plant(target, "allocate", 20 * KIB, KIB)
        report = look(tracker, target.pid)
    assert not report["complete"] and resident(report, BEFORE) == 0
    assert resident(report, UNTRACKED) + resident(report, "planted") == near(20 * MIB)


@pytest.mark.parametrize("compiler, flags", [("gcc", []), ("gcc", ["-static", "-s"]),
                                             ("musl-gcc", [])], ids=["glibc", "static", "musl"])
@pytest.mark.parametrize("guard", [4 * KIB, 0])
def test_stacks_from_before_the_attach(tmp_path, compiler, flags, guard):
    with started(build("planted.c", *flags, compiler=compiler)) as target:
        # Where stacks merge with their neighbours, only glibc's are found, so this one is above.
        plant(target, "map_shared", 16 * MIB)
        for _ in range(4):
            plant(target, "start_thread", STACK, 2 * MIB, guard)
        plant(target, "map_guarded", STACK, 3 * MIB)
        report = look_late(tmp_path, target)
    assert category(report, "Thread")["committed_bytes"] == near(4 * STACK, 512 * KIB)
    assert resident(report, "Thread") == near(8 * MIB)
    assert resident(report, "Unknown") == near(3 * MIB)


def test_executable_stacks_are_no_code(tmp_path):
    with started(build("planted.c", "-z", "execstack")) as target:
        plant(target, "start_thread", STACK, 4 * MIB, 4 * KIB)
        plant(target, "map_shared", MIB)
        plant(target, "map_code", 2 * MIB)
        with attach(tmp_path, target) as tracker:
            plant(target, "start_thread", STACK, 4 * MIB, 4 * KIB)
            report = look(tracker, target.pid)
            assert not Path(f"/tmp/perf-{target.pid}.map").exists()
    assert resident(report, "Thread") == near(8 * MIB) and resident(report, "Code") == 2 * MIB


JEMALLOC = ["-Wl,--whole-archive", "-l:libjemalloc_pic.a", "-Wl,--no-whole-archive",
            "-lstdc++", "-lm"]


@pytest.mark.parametrize("compiler, flags", [
    ("musl-gcc", []), ("musl-gcc", ["-static", "-s"]), ("gcc", [*JEMALLOC, "-s"])],
    ids=["musl", "static musl", "linked jemalloc"])
def test_the_earlier_memory_of_other_allocators(tmp_path, compiler, flags):
    with started(build("planted.c", *flags, compiler=compiler)) as target:
        plant(target, "allocate", 8 * KIB, KIB)
        plant(target, "map_private", 10 * MIB)
        plant(target, "allocate", 3, 4 * MIB)
        report = look_late(tmp_path, target)
    assert 20 * MIB <= resident(report, UNTRACKED) < 24 * MIB
    assert resident(report, "Unknown") == near(10 * MIB)


def test_stacks_that_glibc_keeps_for_later_threads(tmp_path, target):
    for _ in range(3):
        plant(target, "start_thread", STACK, MIB, 4 * KIB)
    plant(target, "end_threads")
    assert category(look_late(tmp_path, target), "Thread")["committed_bytes"] == near(3 * STACK)


def test_unknown_lists_its_largest_regions(tmp_path, target):
    starts = []
    for size in 4, 12, 8:
        starts.append(plant(target, "map_private", size * MIB))
        plant(target, "map_shared", 4 * MIB)
    regions = look_late(tmp_path, target)["unknown_regions"][:3]
    for region, (start, size) in zip(regions, [(starts[1], 12), (starts[2], 8), (starts[0], 4)]):
        assert int(region["start"], 16) <= start < int(region["end"], 16)
        assert (region["resident_bytes"], region["permissions"]) == (near(size * MIB), "rw-p")


def test_a_static_program_has_its_mappings_from_the_tracepoint(tmp_path):
    with started(build("planted.c", "-static", "-s")) as target, \
            attach(tmp_path, target) as tracker:
        plant(target, "map_private", 12 * MIB)
        plant(target, "map_shared", 3 * MIB)
        plant(target, "allocate", 5 * KIB, KIB)
        report = look(tracker, target.pid)
    assert resident(report, "planted") == 12 * MIB
    assert resident(report, "Shared Memory") == 3 * MIB
    assert resident(report, UNTRACKED) == near(5 * MIB)


def test_a_stripped_static_malloc_keeps_its_large_blocks(tmp_path):
    with started(build("planted.c", "-static", "-s")) as target, \
            attach(tmp_path, target) as tracker:
        plant(target, "allocate", 3, 4 * MIB)
        report = look(tracker, target.pid)
    assert resident(report, UNTRACKED) == near(12 * MIB)
    assert resident(report, "planted") == 0


def test_huge_pages(tmp_path, target):
    with attach(tmp_path, target) as tracker:
        plant(target, "map_huge", 16 * MIB)
        report = look(tracker, target.pid)
        huge = proc_bytes(target.pid, "smaps_rollup", "AnonHugePages")
    assert huge, "this test needs transparent huge pages: `madvise` or `always`"
    assert category(report, "planted")["huge_page_bytes"] == near(huge)
    assert report["total"]["huge_page_bytes"] >= huge
