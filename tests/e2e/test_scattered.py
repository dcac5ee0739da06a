"""Every row and every site is right, against a seeded program that plants in all of them at once.
SCATTERED_FIRST and SCATTERED_COUNT choose the seeds, and SCATTERED_ALLOCATORS their mallocs."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import KIB, MIB, attach, build, figure, functions, resident
from planted import look, plant
from puppets import launched, started

FIRST = int(os.environ.get("SCATTERED_FIRST", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("SCATTERED_COUNT", 4)))
FREE, OVERHEAD = "Malloc Free", "Malloc Overhead"
# In the order of the target's enums.
ROWS = ["Malloc Before Attach", OVERHEAD, "Unknown", "Thread", "Code", "Program Images",
        "Mapped Files", "Shared Memory"]
MODULES = ["scattered", "libone", "libtwo"]
SITES = [(module, f"take_{site}") for module in MODULES
         for site in ("small", "medium", "large", "mapping")]
LIBRARIES = {"glibc": [], "jemalloc": ["-l:libjemalloc.so.2"], "mimalloc": ["-lmimalloc"],
             "tcmalloc": ["-ltcmalloc_minimal"]}
# Taken in turn, as is a launch by every fifth seed.
ALLOCATORS = os.environ.get("SCATTERED_ALLOCATORS", " ".join(LIBRARIES)).split()
# A listing reads the whole table, which in a guest takes longer than a report waits.
OPTIONS = ["--no-perf-map", "--max-blocks", 1 << 16]


def program(allocator):
    libraries = [build("scattered.c", "-shared", "-fPIC", f"-DCALLS={name}_calls",
                       name=f"lib{name}.so") for name in ("one", "two")]
    return build("scattered.c", *LIBRARIES[allocator], *libraries)


def truth_of(target):
    return {name: plant(target, "truth", index) for index, name in enumerate(ROWS + SITES)}


def plant_and_look(folder, seed, allocator):
    with open(folder / "data", "wb") as file:
        file.truncate(8 * MIB)
    command = [program(allocator), seed, folder / "data"]
    is_launch = seed % 5 == 3
    with ExitStack() as stack:
        if is_launch:
            target = tracker = stack.enter_context(launched(folder, *OPTIONS, "--", *command))
            pid = tracker.snapshot()["target"]["pid"]
        else:
            target = stack.enter_context(started(*command))
            pid = target.pid
        plant(target, "plant", int(is_launch))
        if not is_launch:
            tracker = stack.enter_context(attach(folder, target, *OPTIONS))
        # The next report then rests on a listing and a ceiling of its own, or on older ones.
        if seed % 3:
            tracker.snapshot()
        plant(target, "plant", 1)
        # The kernel makes huge pages, and an allocator returns memory, in their own time.
        while True:
            truth, report = truth_of(target), look(tracker, pid)
            if truth == truth_of(target):
                return truth, report


def compare(truth, report, allocator):
    """For each row and site: what the report has, its margin, and the truth."""
    rows = {name: truth[name] for name in ROWS}
    rows.update({name: sum(truth[site] for site in SITES if site[0] == name) for name in MODULES})
    rows[FREE] = report["total"]["resident_bytes"] - sum(rows.values())
    found = {name: (resident(report, name), figure(report, name, "resident_margin_bytes"),
                    rows.get(name, 0))
             for name in {*rows, *(row["name"] for row in report["categories"])}}
    if allocator != "glibc":  # the program cannot tell the others' own structures from free space
        found[FREE] = tuple(map(sum, zip(found[FREE], found.pop(OVERHEAD))))
    for module, function in SITES:
        sites = [site for site in report["sites"]
                 if site["category"] == module and functions(site)[:1] == [function]]
        found[f"{function} in {module}"] = (
            sum(site["resident_bytes"] for site in sites),
            sum(site["resident_margin_bytes"] for site in sites), truth[module, function])
    return found


def check_seed(folder, seed):
    allocator = ALLOCATORS[seed % len(ALLOCATORS)]
    truth, report = plant_and_look(folder, seed, allocator)
    assert report["complete"] and report["heaps"], (report["losses"], report["warnings"])
    found = compare(truth, report, allocator)
    shares = {name: abs(shown - true) / max(true / 50, 256 * KIB, margin)
              for name, (shown, margin, true) in found.items()}
    print(f"seed {seed}, {allocator}: {max(shares.values()):.0%} of the allowance at worst, "
          f"{sum(margin > 0 for _, margin, _ in found.values())} estimates")
    assert not {name: found[name] for name, share in shares.items() if share > 1}
    return report


@pytest.mark.parametrize("seed", SEEDS)
def test_every_row_is_its_own(tmp_path, seed):
    check_seed(tmp_path, seed)


@pytest.mark.guest
@pytest.mark.parametrize("seed", SEEDS)
def test_with_huge_pages_everywhere(tmp_path, seed):
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    before = setting.read_text().split("[")[1].split("]")[0]
    setting.write_text("always")
    try:
        assert check_seed(tmp_path, seed)["total"]["huge_page_bytes"] > 0
    finally:
        setting.write_text(before)
