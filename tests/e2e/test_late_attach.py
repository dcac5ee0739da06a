"""Attaching to real programs that have warmed up: is their whole Rss explained, and rightly?"""

import re

import pytest

import services
from harness import BUILD, MIB, attach, category, functions, launch, resident, wait_for
from services import LATE, explained, redis_command, settled_snapshot

RUNTIMES = BUILD / "runtimes"
PLAIN = 100 * MIB


def newer(*values):
    return [pytest.param(value, marks=pytest.mark.runtimes) for value in values]


def explained_report(tracker, target):
    report, rss = settled_snapshot(tracker, target.pid)
    error, unknown = explained(report, rss)
    assert error <= 0.005 and unknown <= 0.05, report["unknown_regions"]
    return report


def test_python_arenas_belong_to_its_module(tmp_path):
    with open(tmp_path / "stats", "w") as stats, services.python(stderr=stats) as target, \
            attach(tmp_path, target) as tracker:
        target.ask("sys._debugmallocstats()")
        report = explained_report(tracker, target)
    text = (tmp_path / "stats").read_text()
    count, size = re.search(r"(\d+) arenas \* (\d+) bytes", text).groups()
    module = category(report, report["target"]["program"])["mmap"]
    assert module["committed_bytes"] == pytest.approx(int(count) * int(size), abs=64 << 10)
    assert category(report, "Thread")["committed_bytes"] > 8 * MIB


def test_plain_memory_in_python_stays_unknown(tmp_path):
    with services.python() as target:
        target.ask(f"map_plainly({PLAIN})")
        # Arenas now lie on both sides of it, in one mapping of the kernel's.
        target.ask("kept.extend([n] for n in range(100_000))")
        with attach(tmp_path, target) as tracker:
            report = tracker.snapshot()
    assert PLAIN <= resident(report, "Unknown") < PLAIN + MIB
    assert PLAIN <= report["unknown_regions"][0]["resident_bytes"] < PLAIN + MIB


def agrees_with_v8(tracker, target):
    """V8's figures leave out freed pages, which it pools, or unmaps later on another thread."""
    target.ask("gc({type: 'major', execution: 'sync', flavor: 'last-resort'})")
    heap = category(tracker.snapshot(), "V8 Heap")
    return heap["committed_bytes"] == pytest.approx(int(target.ask("heapBytes()")), rel=0.05)


@pytest.mark.parametrize("version", [None, *newer(22, 24, 26)])
def test_the_v8_heap_is_what_v8_says(tmp_path, version):
    program = RUNTIMES / f"nodejs-{version}/bin/node" if version else "node"
    with services.node(program) as target, attach(tmp_path, target, "--no-perf-map") as tracker:
        explained_report(tracker, target)
        wait_for(lambda: agrees_with_v8(tracker, target), "the earlier heap to agree")
        target.ask("kept.push(new Array(5e6).fill(0.5))")
        wait_for(lambda: agrees_with_v8(tracker, target), "the grown heap to agree")


@pytest.mark.parametrize("version", [None, *newer("newest")])
def test_the_go_heap_is_what_go_says(tmp_path, version):
    compiler = RUNTIMES / "go-newest/bin/go" if version else "go"
    program = services.build_go(compiler, f"service-{version or 'system'}")
    with services.go(program) as target:
        with attach(tmp_path, target) as tracker:
            explained_report(tracker, target)
            target.ask(f"map {12 * MIB}")
            size = int(target.ask(f"allocate {150 * MIB}"))
            report = explained_report(tracker, target)
        assert category(report, "Go Heap")["committed_bytes"] == pytest.approx(size, rel=0.02)
        assert any(site["resident_bytes"] == 12 * MIB and site["category"] == program.name
                   for site in report["sites"])
        with attach(tmp_path, target) as tracker:
            assert 12 * MIB <= resident(tracker.snapshot(), "Unknown") < 14 * MIB


def test_a_launched_go_program(tmp_path):
    report = launch(tmp_path, services.build_go(strip=False),
                    input=f"allocate {80 * MIB}\nmap {8 * MIB}\n")
    assert resident(report, "Go Heap") == pytest.approx(80 * MIB, abs=4 * MIB)
    assert resident(report, "Unknown") < MIB
    assert any("main.mapPlainly" in functions(site) for site in report["sites"])


def test_jemalloc_under_redis_is_what_jemalloc_says(tmp_path):
    with services.redis(tmp_path) as target, attach(tmp_path, target) as tracker:
        report = explained_report(tracker, target)
        stats = redis_command(target, "memory", "malloc-stats")
    mapped, retained = map(int, re.search(r"mapped: (\d+), retained: (\d+)", stats).groups())
    rows = [row for row in report["categories"] if row["name"].startswith("Malloc ")]
    assert sum(row["committed_bytes"] for row in rows) == pytest.approx(mapped + retained, rel=0.01)
    allocated = int(re.search(r"Allocated: (\d+)", stats)[1])
    earlier = category(report, "Malloc Before Attach")
    assert earlier["committed_bytes"] == pytest.approx(allocated, rel=0.01)


def test_plain_memory_beside_jemalloc_stays_unknown(tmp_path):
    env = {"LD_PRELOAD": "libjemalloc.so.2"}
    with services.started("/usr/bin/python3", LATE / "service.py", env=env) as target:
        target.ask(f"kept.append(b'x' * {30 * MIB}); map_plainly({PLAIN})")
        target.ask(f"kept.append(b'y' * {30 * MIB})")
        with attach(tmp_path, target) as tracker:
            report = tracker.snapshot()
    assert PLAIN <= resident(report, "Unknown") < PLAIN + MIB
    assert resident(report, "Malloc Before Attach") > 60 * MIB
