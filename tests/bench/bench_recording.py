"""What --record costs, and how long a full recording takes to tell."""

import gzip
import json
import random
import tempfile
import time
import zlib
from pathlib import Path

import made_reports as made
from busy import service
from harness import MIB, NMTBPF, Process, build, nmtbpf, wait_for
from results import Results
from rigs import thread_ms

PERIOD_SECONDS, HASTE, MEASURED_SECONDS = 10, 20, 15
MANY_SITES, PACED_SECONDS = 10_000, 60
SNAPSHOTS, KEEP, CHECKED_BYTES = 2048, 256 * MIB, 65536


def percent_of_a_core(tracker, seconds, thread=None):
    def spent():
        return thread_ms(tracker.pid)[thread] if thread else thread_ms(tracker.pid).total()

    before = spent()
    time.sleep(seconds)
    return (spent() - before) / seconds / 10


def added_on_a_busy_service(work):
    """Snapshots come more often than by default, so that their cost stands above the noise."""
    costs = []
    with service(100000, pace=1000000, leak_every=1000, map_every=10000) as target:
        for options in ([], ["--record", work / "busy", "--save-every", PERIOD_SECONDS / HASTE]):
            with Process(NMTBPF, "-q", *options, "-p", target.pid) as tracker:
                time.sleep(5)
                costs.append(percent_of_a_core(tracker, MEASURED_SECONDS))
    return (costs[1] - costs[0]) / HASTE


def added_with_many_sites(work):
    """Of the thread that makes and writes reports, with the default period."""
    costs = []
    for options, seconds in [([], MEASURED_SECONDS), (["--record", work / "many"], PACED_SECONDS)]:
        ready = work / f"ready-{seconds}"
        with Process(build("many_stacks.c")) as target:
            target.ask(0)
            with Process(NMTBPF, "-q", "--mode", "exact", "--ready-file", ready, *options,
                         "-p", target.pid) as tracker:
                wait_for(ready.exists, "nmtbpf")
                target.ask(MANY_SITES)
                time.sleep(PERIOD_SECONDS + 2 if options else 2)  # names are found once
                costs.append(percent_of_a_core(tracker, seconds, "reporter"))
    return costs[1] - costs[0]


def moment(number, choose):
    """With every list full, long names, and memory that rises and falls at random."""
    def frame(index):
        return made.frame(f"app::storage::stage_{index}::handle(std::string const&, int)", "app",
                          16 * index, index + 1)

    sites = [{"category": f"lib{i % 32}", "bytes": choose.randrange(50 * MIB), "margin_bytes": 0,
              "owner": frame(i), "caller": frame(i + 1000), "pool": False, "mapped": False}
             for i in choose.sample(range(300), 48)]
    categories = [{"category": f"lib{i}", "bytes": sum(
        site["bytes"] for site in sites if site["category"] == f"lib{i}")} for i in range(32)]
    findings = [{"text": f"{number} {i} {'word ' * 50}", "owner": sites[i]["owner"], "bytes": 1}
                for i in range(6)]
    return {"run": 1, "at_ms": 1_800_000_000_000 + number * 10_000, "elapsed_ms": number * 10_000,
            "program": "app", "process_count": 1, "complete": True, "findings": findings,
            "resident_bytes": sum(site["bytes"] for site in sites),
            "categories": {"items": categories}, "sites": {"items": sites}}


def fill(folder, snapshot):
    """As many snapshots as are ever kept, as large as the default --keep then allows."""
    choose = random.Random(1)
    report = json.loads(gzip.decompress(snapshot.read_bytes()))
    del report["moment"]
    rest = json.dumps(report).encode()[1:]
    room = KEEP // SNAPSHOTS - len(gzip.compress(rest)) - 4096
    padding = f'"padding":"{choose.randbytes(max(room, 0) * 7 // 8).hex()}",'.encode()
    tail = gzip.compress(padding + rest)
    folder.mkdir()
    for number in range(SNAPSHOTS):
        head = f'{{"moment":{json.dumps(moment(number, choose), separators=(",", ":"))},'
        data = gzip.compress(head.encode(), 1) + tail
        name = f"{number:08}-20270115T080000Z-"
        checked = data[:CHECKED_BYTES] + data[CHECKED_BYTES:][-CHECKED_BYTES:]
        checksum = (zlib.crc32(name.encode() + checked) + len(data)) % 2**32
        (folder / f"{name}{checksum:08x}.json.gz").write_bytes(data)


def seconds_for(*args):
    times = []
    for _ in range(3):
        start = time.monotonic()
        done = nmtbpf(*args)
        times.append(time.monotonic() - start)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return min(times)


def main():
    results = Results("Recording")
    with tempfile.TemporaryDirectory() as work:
        work = Path(work)
        results.at_most("added on a busy service", added_on_a_busy_service(work), 0.5, "% core")
        results.at_most(f"added with {MANY_SITES:,} sites", added_with_many_sites(work), 0.5,
                        "% core")
        full = work / "full"
        fill(full, max((work / "busy").glob("0*")))
        results.at_least(f"a full recording of {SNAPSHOTS:,} snapshots",
                         sum(path.stat().st_size for path in full.iterdir()) / MIB, 240, "MiB")
        results.at_most("report DIR", seconds_for("report", full), 2, "s")
        results.at_most("report DIR --html", seconds_for("report", full, "--html", work / "a"),
                        2, "s")
        results.at_most("diff DIR", seconds_for("diff", full, "--from", "-10m"), 2, "s")
    results.finish()


main()
