"""What only arm64 has: signed return addresses, a link register, and other rules for probes."""

import re

import pytest

from harness import attach, build, functions, launch, nmtbpf
from puppets import allocated, sites_under, started
from stacks import SHAPES, SQL, malloc_sites, site_holding

pytestmark = pytest.mark.arm64


def placements(target, module):
    """For each function, the offset of its entry probe and whether all its probes are emulated."""
    found = re.findall(rf"probe +{module}: (\w+)\+(\d+) (emulated|stepped)",
                       nmtbpf("doctor", "-p", target.pid).stdout)
    return {name: (int(offset), how) for name, offset, how in found}


def test_probes_fit_each_kind_of_prologue(tmp_path):
    with started(build("prologues_aarch64.c")) as target:
        assert placements(target, "prologues_aarch64") == {
            "tc_malloc": (16, "emulated"), "tc_valloc": (20, "emulated"),
            "tc_new_nothrow": (0, "emulated"), "tc_malloc_skip_new_handler": (8, "emulated"),
            "tc_pvalloc": (12, "stepped"), "tc_new": (0, "stepped"), "tc_newarray": (0, "stepped")}
        with attach(tmp_path, target) as tracker:
            # The second time, each stack is recognised instead of walked.
            count = int(target.ask("call_each 1000"))
            target.ask("call_each 1000")
            report = tracker.stop()
    assert allocated(report["total"]) == (2 * sum(range(1000, 1000 + count)), 2 * count)
    assert sites_under(report, "main") == malloc_sites(report)
    assert {site["stack"] for site in malloc_sites(report)} == {"complete"} and report["complete"]


def test_glibcs_malloc_and_free_are_not_stepped():
    with started(build("allocs.c")) as target:
        placed = placements(target, "libc")
    assert placed["malloc"][1] == placed["free"][1] == "emulated"


@pytest.mark.parametrize("flags", [
    ["-mbranch-protection=standard"],
    ["-march=armv8.3-a", "-mbranch-protection=pac-ret+leaf+b-key", "-fno-omit-frame-pointer"],
    ["-mbranch-protection=standard", "-fno-omit-frame-pointer", "-g0", "-fno-unwind-tables",
     "-fno-asynchronous-unwind-tables"],
], ids=["signed", "b-key", "signed-without-tables"])
def test_signed_return_addresses_are_unwound(tmp_path, flags):
    report = launch(tmp_path, build("stack_shapes.c", *flags))
    own = {name for names in SHAPES.values() for name in names}
    for size, expected in SHAPES.items():
        site = site_holding(report, size)
        assert [name for name in functions(site) if name in own] == expected
        assert site["stack"] == "complete", functions(site)


@pytest.mark.parametrize("command", [
    ["sqlite3", ":memory:", SQL], ["python3", "-S", "-c", "import json, decimal"],
], ids=["sqlite3", "python3"])
def test_stripped_programs_have_whole_stacks(tmp_path, command):
    report = launch(tmp_path, *command, options=["--depth", 256])
    total = allocated(report["total"])[0]
    whole = sum(site["allocated_bytes"] for site in malloc_sites(report)
                if site["stack"] == "complete")
    print(f"{whole} of {total} bytes have a whole stack")
    assert whole >= 0.99 * total > 500_000 and report["complete"]
