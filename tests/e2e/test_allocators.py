"""jemalloc, mimalloc, tcmalloc and musl, shared and linked in."""

import shutil
import subprocess

import pytest

from harness import build, launch, nmtbpf
from puppets import (allocated, attached, each_probe_path, launched, live, sites_under, started,
                     sum_of)
from return_probes import return_probe

LIBRARIES = {"jemalloc": "jemalloc", "mimalloc": "mimalloc", "tcmalloc": "tcmalloc_minimal"}
LINKS = {
    **{name: (name, ["-Wl,--no-as-needed", f"-l{library}"]) for name, library in LIBRARIES.items()},
    "jemalloc-linked-in": ("jemalloc", ["-l:libjemalloc_pic.a", "-lstdc++", "-lm"]),
    "tcmalloc-linked-in": ("tcmalloc", ["-l:libtcmalloc_minimal.a", "-lstdc++", "-lm"]),
}
each_link = pytest.mark.parametrize("allocator, flags", LINKS.values(), ids=LINKS)
each_link_and_glibc = pytest.mark.parametrize("allocator, flags", [*LINKS.values(), ("glibc", [])],
                                              ids=[*LINKS, "glibc"])


def check_family(tmp_path, program, allocator, path):
    with attached(tmp_path, program, env=path) as (target, tracker):
        target.ask("family")
        report = tracker.snapshot()
        assert report["target"]["allocator"] == allocator
        assert live(report["total"]) == (1023, 10)
        assert allocated(report["total"])[0] == 7023
        target.ask("release")
        target.ask("threads 2000")
        report = tracker.stop()
    assert sum_of(sites_under(report, "family"), "live_bytes") == 0
    assert sum_of(sites_under(report, "allocate_then_free_others"), "live_bytes") == 828 * 1000
    assert report["complete"] and not report["warnings"]


@each_link
@each_probe_path
def test_the_malloc_family(tmp_path, allocator, flags, path):
    check_family(tmp_path, build("allocs.c", *flags), allocator, path)


@pytest.mark.parametrize("flags", [[], ["-static"]], ids=["shared", "static"])
@each_probe_path
def test_musl(tmp_path, flags, path):
    check_family(tmp_path, build("allocs.c", *flags, compiler="musl-gcc"), "musl", path)


@each_probe_path
def test_static_glibc(tmp_path, path):
    check_family(tmp_path, build("allocs.c", "-static", "-Wl,--no-warnings"), "glibc", path)


@pytest.mark.alone
def test_exits_are_followed_beside_another_processs_return_probes(tmp_path):
    with started(build("allocs.c")) as other, return_probe(other.pid, "realloc"):
        check_family(tmp_path, build("allocs.c"), "glibc", {})


@pytest.mark.parametrize("function", ["malloc", "realloc", "reallocarray", "posix_memalign"])
@pytest.mark.alone
def test_another_tracer_replaces_the_targets_return_addresses(tmp_path, function):
    with attached(tmp_path, build("allocs.c")) as (target, tracker):
        with return_probe(target.pid, function) as count_returns:
            target.ask("family")
            assert count_returns() > 0
        report = tracker.stop()
    assert live(report["total"]) == (1023, 10) and allocated(report["total"])[0] == 7023
    assert sum_of(sites_under(report, "family"), "live_bytes") == 1023 and report["complete"]


def test_a_launch_under_musls_loader(tmp_path):
    report = launch(tmp_path, build("allocs.c", compiler="musl-gcc"), input="hold 3 100\n")
    assert live(report["total"]) == (300, 3) and report["complete"]


@pytest.mark.parametrize("prefix", ["je_", "_rjem_", "je_arrow_", "duckdb"])
def test_jemalloc_under_a_prefix(tmp_path, prefix):
    program = shutil.copy(build("own_api.c", *LINKS["jemalloc-linked-in"][1]), tmp_path)
    names = "malloc calloc realloc free mallocx rallocx xallocx dallocx sdallocx mallctl".split()
    subprocess.run(["objcopy", *(f"--redefine-sym={name}={prefix}{name}" for name in names),
                    program], check=True)
    with attached(tmp_path, program) as (target, tracker):
        left = int(target.ask("leave"))
        report = tracker.stop()
    assert live(report["total"])[0] == left and report["target"]["allocator"] == "jemalloc"


def test_a_stripped_jemalloc_gets_a_warning(tmp_path):
    program = build("own_api.c", *LINKS["jemalloc-linked-in"][1], "-s", "-Wl,--exclude-libs,ALL")
    assert any("jemalloc without symbols" in text for text in launch(tmp_path, program)["warnings"])


@each_link
def test_each_allocators_own_functions(tmp_path, allocator, flags):
    program = build("own_api.c", f"-D{allocator.upper()}", *flags)
    with attached(tmp_path, program) as (target, tracker):
        left = int(target.ask("leave"))
        report = tracker.stop()
    # mi_heap_new takes the heap's own record from mi_heap_malloc.
    own = sum_of(sites_under(report, "mi_heap_new"), "live_bytes")
    assert live(report["total"])[0] - own == left and report["complete"]


@each_link_and_glibc
def test_new_and_delete_on_a_growing_heap(tmp_path, allocator, flags):
    count = 40000
    with launched(tmp_path, "--", build("operators.cpp", *flags)) as tracker:
        tracker.ask(f"grow {count}")
        report = tracker.snapshot()
        sites = sites_under(report, "grow")
        assert sum_of(sites, "live_count") == sum_of(sites, "allocated_count") == count
        assert sum_of(sites, "live_bytes") == sum(1 + i * 37 % 5000 for i in range(count))
        assert {site["category"] for site in sites} == {"operators"}
        tracker.ask("shrink")
        tracker.ask("forms")
        report = tracker.snapshot()
    assert sum_of(sites_under(report, "grow"), "live_count") == 0
    assert sum_of(sites_under(report, "forms"), "allocated_bytes") == 16 * 2048
    assert sum_of(sites_under(report, "forms"), "live_bytes") == 8 * 2048
    assert report["complete"] and report["target"]["allocator"] == allocator


@each_link_and_glibc
def test_a_target_that_leaves_new_early_carries_on(tmp_path, allocator, flags):
    with attached(tmp_path, build("operators.cpp", *flags)) as (target, tracker):
        if allocator != "mimalloc":
            assert target.ask("catch 0") == "10"
        assert target.ask("catch 1") == "10"
        assert target.ask("jump_out") == "1"
        assert target.ask("switch_fibre") == "1"
        target.ask("grow 100")
        report = tracker.stop()
    assert sum_of(sites_under(report, "grow"), "live_count") == 100
    assert sum_of(sites_under(report, "run_other_fibre"), "live_bytes") == 333
    assert report["total"]["malloc"]["peak_bytes"] < 1 << 20


@each_link_and_glibc
def test_malloc_and_free_take_emulated_instructions(allocator, flags):
    with started(build("allocs.c", *flags)) as target:
        lines = nmtbpf("doctor", "-p", target.pid).stdout.splitlines()
    for function in ("malloc", "free"):
        placed = [line for line in lines if f": {function}+" in line]
        if allocator != "glibc" and function == "free":
            placed += [line for line in lines if ": _ZdlPv+" in line]  # often the same code
        assert len(placed) >= (1 if allocator == "glibc" else 2), lines
        assert all(line.endswith("emulated") for line in placed), placed
