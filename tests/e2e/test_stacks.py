"""Stacks are whole, and are the ones that another profiler sees, without frame pointers."""

import collections
import re

import pytest

from harness import (BUILD, MIB, TARGETS, Process, attach, build, environment, functions, launch,
                     run, wait_for)
from stacks import SHAPES, SQL, build_rust, free_port, malloc_sites, site_holding

DEEP = ["--depth", 256]


@pytest.mark.parametrize("compiler, flags", [
    ("gcc", []), ("clang", []), ("gcc", ["-static"]), ("gcc", ["-fno-asynchronous-unwind-tables"]),
    ("musl-gcc", []), ("musl-gcc", ["-static"]),
], ids=["gcc", "clang", "static", "debug_frame", "musl", "static-musl"])
def test_every_kind_of_frame_is_unwound(tmp_path, compiler, flags):
    report = launch(tmp_path, build("stack_shapes.c", *flags, compiler=compiler))
    own = {name for names in SHAPES.values() for name in names}
    for size, expected in SHAPES.items():
        if size == 1008 and compiler == "musl-gcc":
            continue  # musl has no makecontext
        site = site_holding(report, size)
        assert [name for name in functions(site) if name in own] == expected
        assert site["stack"] == "complete", functions(site)


def test_a_signal_that_interrupts_the_vdso(tmp_path):
    sites = malloc_sites(launch(tmp_path, build("clock_ticks.c")))
    assert sum(site["allocated_count"] for site in sites) >= 500
    assert any(frame["module"] == "linux-vdso" for site in sites for frame in site["frames"])
    for site in sites:
        assert site["stack"] == "complete" and "main" in functions(site), site


def heaptrack_sites(folder, command):
    """Bytes and calls for each stack, which is given as its addresses within their pages."""
    run("heaptrack", "-o", folder / "trace", *command, env=environment())
    (path,) = folder.glob("trace.*")
    addresses, traces, kinds = [None], [()], []
    totals = collections.defaultdict(lambda: [0, 0])
    for line in run("zstdcat" if path.suffix == ".zst" else "zcat", path).splitlines():
        tag, *fields = line.split() or [""]
        if tag == "i":
            addresses.append((int(fields[0], 16) + 1) % 4096)
        elif tag == "t":
            traces.append((addresses[int(fields[0], 16)], *traces[int(fields[1], 16)]))
        elif tag == "a":
            kinds.append((int(fields[0], 16), traces[int(fields[1], 16)]))
        elif tag == "+":
            size, trace = kinds[int(fields[0], 16)]
            totals[trace][0] += size
            totals[trace][1] += 1
    return totals


def is_same_stack(site, trace):
    """To within a byte: the two give the instruction that a signal interrupted differently."""
    ours = [int(frame["offset"], 16) for frame in site["frames"] if not frame["inlined"]]
    return len(trace) >= len(ours) and all((a - b) % 4096 <= 1 for a, b in zip(ours, trace))


PROGRAMS = {
    "sqlite3": lambda: ["/usr/bin/sqlite3", ":memory:", SQL],
    "git": lambda: ["/usr/bin/git", "grep", "--no-index", "--threads=1", "-c", "-E", "str[a-z]+cpy",
                    "--", "stdio.h", "stdlib.h", "string.h"],
    "xz": lambda: ["/usr/bin/xz", "-c", "--format=raw", "--lzma2", "/dev/null"],
    "readelf": lambda: ["/usr/bin/readelf", "-a", "/usr/bin/xz"],
    "c": lambda: [build("stack_shapes.c", "-s")],
    "c++": lambda: [build("containers.cpp", "-s")],
    "rust": lambda: [build_rust("collections.rs", "-Cstrip=symbols")],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_stripped_programs_have_whole_stacks_that_heaptrack_confirms(tmp_path, monkeypatch, name):
    command = PROGRAMS[name]()
    monkeypatch.chdir("/usr/include")
    sites = malloc_sites(launch(tmp_path, *command, options=DEEP))
    whole = [site for site in sites if site["stack"] == "complete"]
    assert (sum(site["allocated_bytes"] for site in whole) >=
            0.99 * sum(site["allocated_bytes"] for site in sites))

    theirs = heaptrack_sites(tmp_path, command)
    # heaptrack misses what comes before it is loaded, and its own TLS enlarges the loader's blocks.
    whole = [site for site in whole
             if all(frame["module"] != "ld-linux-x86-64" for frame in site["frames"])]
    top = sorted(whole, key=lambda site: -site["allocated_bytes"])[:10]
    assert len(top) >= 5
    for site in top:
        same = [total for trace, total in theirs.items() if is_same_stack(site, trace)]
        assert same == [[site["allocated_bytes"], site["allocated_count"]]], site


def test_a_cgo_program_survives_and_its_blocks_are_counted(tmp_path):
    program = tmp_path / "growing_stacks"
    run("/usr/bin/go", "build", "-o", program, TARGETS / "growing_stacks.go",
        env=environment({"GOCACHE": str(BUILD / "go-cache"), "CGO_ENABLED": "1"}))
    report = launch(tmp_path, program, options=DEEP)
    sites = [site for site in malloc_sites(report) if functions(site)[0] == "keep_block"]
    assert sum(site["live_count"] for site in sites) == 1600
    assert sum(site["live_bytes"] for site in sites) == 1600 * 1234
    assert {site["stack"] for site in sites} == {"complete"}
    assert {functions(site).count("main.descend") for site in sites} == set(range(1, 101))


def test_missing_stacks_are_warned_of_with_their_share(tmp_path):
    program = build("containers.cpp", "-g0", "-fno-exceptions", "-fno-asynchronous-unwind-tables")
    report = launch(tmp_path, program)
    sites = malloc_sites(report)
    broken = sum(site["live_bytes"] for site in sites if site["stack"] == "broken")
    (share,) = re.findall(r"(\d+)% of live malloc bytes .* lack a full stack",
                          str(report["warnings"]))
    assert int(share) == round(100 * broken / sum(site["live_bytes"] for site in sites)) > 90
    # The frame pointer's register holds the addresses of objects, some of them zeroed.
    assert {site["stack"] for site in report["sites"]
            if any(frame["module"] == "containers" for frame in site["frames"])} == {"broken"}
    assert launch(tmp_path, build("containers.cpp"))["warnings"] == []


def test_redis_grows_by_what_it_says_itself(tmp_path):
    port = free_port()
    address = ["-h", "127.0.0.1", "-p", port]

    def used_memory():
        return int(re.search(r"used_memory:(\d+)", run("redis-cli", *address, "info"))[1])

    with Process("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "",
                 cwd=tmp_path) as server:
        wait_for(lambda: "Ready to accept" in server.read_line(), "redis to start")
        with attach(tmp_path, server) as tracker:
            before = used_memory()
            run("redis-benchmark", *address, "-t", "set", "-n", 20000, "-r", 10**8, "-d", 1000,
                "-P", 50, "-c", 2, "-q")
            grown = used_memory() - before
            report = tracker.stop()
    assert report["target"]["allocator"] == "jemalloc" and grown > 20 * MIB
    # Redis counts whole size classes: a value of 1006 bytes as 1024, a key of 18 as 32.
    assert 0.95 * grown < report["total"]["malloc"]["live_bytes"] <= grown
    top = max(malloc_sites(report), key=lambda site: site["live_bytes"])
    assert top["stack"] == "complete" and "readQueryFromClient" in functions(top)
    # The file is redis-check-rdb.
    assert top["category"] == report["target"]["program"] == "redis-server"
