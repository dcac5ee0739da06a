"""How long the commands on saved reports take, with 10,000 and 100,000 sites of 16 frames."""

import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

import made_reports as made
from harness import MIB, NMTBPF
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


def main():
    results = Results("Saved reports")
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder) / "small.json", Path(folder) / "large.json"
        write_report(small, 10_000)
        write_report(large, 100_000)
        results.show("file, 100,000 sites", large.stat().st_size / MIB, "MiB")
        base, _ = measure("report", small, "--detail")
        seconds, memory = measure("report", large, "--detail")
        results.show("report --detail, 10,000 sites", base, "s")
        results.at_most("report --detail, 100,000 sites", seconds, 2, "s")
        results.at_most("  time for a site, against 10,000 sites", seconds / base / 10, 2, "x")
        results.show("  peak memory", memory, "MiB")
        for output in ("--json", "--pprof", "--folded"):
            results.show(f"report {output}, 100,000 sites",
                         measure("report", large, "-q", output, os.devnull)[0], "s")
        results.show("diff, 100,000 sites each", measure("diff", large, large)[0], "s")
    results.finish()


main()
