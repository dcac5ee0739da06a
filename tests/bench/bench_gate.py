"""Checking a large suite, and what tracking adds to a small one beside other tools."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from harness import NMTBPF, launch
from results import Results
from suites import check_out

PROCESSES = 5000
CONFIG = """[total]
process = decode
malloc_live = 0
malloc_peak = +2%
malloc_allocated_count = +2%
[suppress]
function = init_tables
"""


def seconds(*command, status=0, **options):
    def once():
        began = time.monotonic()
        done = subprocess.run(list(map(str, command)), capture_output=True, **options)
        assert done.returncode == status, done.stderr
        return time.monotonic() - began
    return min(once() for _ in range(3))


def large_report(folder, count, *changes):
    """A real process's report, once for each of `count` cases."""
    check_out(folder, *changes, cases={"CASE": "# a 1"})
    report = launch(folder, "make", "-s", "check", options=["--follow"], cwd=folder)
    (child,) = (json.dumps(child, separators=(",", ":")) for child in report["children"]
                if child["target"]["program"] == "decode")
    children = ",".join(child.replace("CASE", f"case{number}") for number in range(count))
    path = folder / "large.json"
    path.write_text(json.dumps({**report, "children": "ALL"}).replace('"ALL"', f"[{children}]"))
    return path


def measure_check(results, folder):
    (folder / "limits.ini").write_text(CONFIG)
    for name, changes, status in ("passes", [], 0), ("fails in each", ["LEAK", "MORE_CALLS"], 3):
        few, many = (
            seconds(NMTBPF, "check", large_report(folder / f"{status}{count}", count, *changes),
                    "--baseline", large_report(folder / f"old{status}{count}", count),
                    "--config", folder / "limits.ini", status=status)
            for count in (PROCESSES // 4, PROCESSES))
        results.at_most(f"checking {PROCESSES:,} processes, which {name}", many, 2, "s")
        results.at_most("  for each, beside a quarter as many", many / few / 4, 1.25, "x")


def measure_tracking(results, folder):
    check_out(folder, cases={f"case{number}": "# a 1 " * 200 for number in range(30)})
    make = ["make", "-s", "check"]
    each = "for case in cases/*; do heaptrack -o profile ./decode $case; done"
    alone = seconds(*make, cwd=folder)
    for name, command in {
        "nmtbpf": [NMTBPF, "-q", "--follow", "--json", "run.json", "--", *make],
        "heaptrack, which does not follow children": ["sh", "-c", each],
        "valgrind": ["valgrind", "-q", "--trace-children=yes", *make],
    }.items():
        results.show(f"added to 30 tests by {name}", seconds(*command, cwd=folder) - alone, "s")


def main():
    results = Results("The gate")
    with tempfile.TemporaryDirectory() as folder:
        measure_check(results, Path(folder))
        measure_tracking(results, Path(folder) / "small")
    results.finish()


if __name__ == "__main__":
    main()
