"""How large the reports of a clang run are, and how long the commands on saved reports take, with
10,000 and 100,000 sites of 16 frames."""

import json
import os
import random
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import made_reports as made
from harness import MIB, NMTBPF, ROOT, run
from results import Results

FRAMES = 16
RUNS = 3


def write_report(path, count):
    """There are as many distinct frames as sites, spread evenly: the worst case for caches."""
    choose = random.Random(1)
    frames = [json.dumps(made.frame(f"app::stage_{i % 97}::handle_{i}(int, char const*)",
                                    f"lib{i % 20}", 0x1000 + 16 * i, 1 + i % 900),
                         separators=(",", ":")) for i in range(count)]
    sites = [made.site(f"lib{i % 20}", 64 + i) for i in range(count)]
    before, after = json.dumps({**made.report(*sites), "sites": "SITES"}).split('"SITES"')
    with open(path, "w") as out:
        out.write(before)
        for index, site in enumerate(sites):
            stack = ",".join(choose.choices(frames, k=FRAMES))
            out.write(("," if index else "[") + json.dumps(site).replace("[]", f"[{stack}]"))
        out.write("]" + after)


def measure(*args):
    """The least seconds of a few runs, and the peak memory in MiB."""
    times = []
    for _ in range(RUNS):
        start = time.monotonic()
        child = subprocess.Popen([NMTBPF, *args], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        times.append(time.monotonic() - start)
        assert status == 0, args
    return min(times), usage.ru_maxrss * 1024 / MIB


def measure_clang(results, folder):
    command = ["/usr/bin/clang", "-O2", "-D_GNU_SOURCE", "-c", ROOT / "demo" / "leaky.c", "-o",
               folder / "leaky.o"]
    whole, packed, page = (folder / f"clang.{end}" for end in ("json", "json.gz", "html"))
    run(NMTBPF, "-q", "--json", whole, "--", *command, timeout=300)
    run(NMTBPF, "report", whole, "-q", "--json", packed, "--html", page)
    run("heaptrack", "-o", folder / "heaptrack", *command, stderr=subprocess.DEVNULL)
    trace, = folder.glob("heaptrack.*")
    # A driver that left the work to a child would make every file small.
    assert whole.stat().st_size > 20 * MIB
    results.show("clang -O2 on demo/leaky.c: --json F", whole.stat().st_size / MIB, "MiB")
    results.show("  heaptrack's file", trace.stat().st_size / MIB, "MiB")
    results.show("  --json F.gz", packed.stat().st_size / MIB, "MiB")
    results.at_most("    times heaptrack's", packed.stat().st_size / trace.stat().st_size, 3, "x")
    results.at_most("  --html", page.stat().st_size / 1e6, 3, "MB")


def measure_commands(results, folder):
    small, large = folder / "small.json", folder / "large.json"
    write_report(small, 10_000)
    write_report(large, 100_000)
    results.show("file, 100,000 sites", large.stat().st_size / MIB, "MiB")
    base, _ = measure("report", small, "--detail")
    seconds, memory = measure("report", large, "--detail")
    results.show("report --detail, 10,000 sites", base, "s")
    results.at_most("report --detail, 100,000 sites", seconds, 2, "s")
    results.at_most("  time for a site, against 10,000 sites", seconds / base / 10, 2, "x")
    results.show("  peak memory", memory, "MiB")
    for output in ("--json", "--html", "--pprof", "--folded", "--metrics"):
        results.at_most(f"report {output}, 100,000 sites",
                        measure("report", large, "-q", output, os.devnull)[0], 2, "s")
    results.at_most("report --json F.gz, 100,000 sites",
                    measure("report", large, "-q", "--json", folder / "large.gz")[0], 2, "s")
    other = shutil.copy(large, folder / "other.json")
    results.at_most("diff, 100,000 sites each", measure("diff", large, other)[0], 2, "s")
    results.at_most("diff --json, 100,000 sites each",
                    measure("diff", large, other, "--json", os.devnull)[0], 2, "s")


def main():
    results = Results("Saved reports")
    with tempfile.TemporaryDirectory() as folder:
        measure_clang(results, Path(folder))
        measure_commands(results, Path(folder))
    results.finish()


main()
