"""A made-up report of an attached master and its workers."""

import made_reports as made
from harness import MIB
from made_reports import site

HOUR_MS = 3600000


def worker(pid, ended=False, age_ms=4 * HOUR_MS):
    """It holds 1 MiB from drip, and held 10 MiB more for each of its pid's units at its peak."""
    peak = (10 * pid + 1) * MIB
    process = made.report(site("app", MIB, "drip", "main", at_peak_bytes=MIB),
                          site("app", 0, "burst", "main", count=0, allocated=peak - MIB,
                               at_peak_bytes=peak - MIB),
                          pid=pid, target={"exit_code": 0 if ended else None},
                          duration_ms=age_ms, warnings=[f"{pid} stacks were cut"])
    process["total"].update(pss_bytes=3 * MIB, private_bytes=MIB, peak_resident_bytes=peak)
    process["total"]["malloc"].update(peak_bytes=peak, peak_at_ms=10)
    return process


def family_report(running, ended=7, name="helper"):
    """The master is pid 1, and the running workers come next. `name` is that of one untracked."""
    workers = [worker(2 + i) for i in range(running)]
    gone = [worker(2, True) for _ in range(ended)]
    for number, process in enumerate(gone):
        process["target"]["pid"] = 1000 + number
    drip = site("app", (running + ended) * MIB, "drip", "main", process_count=running + ended,
                ended_bytes=ended * MIB, ended_count=ended, count=running + ended,
                resident_bytes=running * MIB)
    usage = {**made.usage([site("app", running * MIB)]), "private_bytes": running * MIB,
             "pss_bytes": (10 + 3 * running) * MIB}
    family = {"process_count": running + 1, "ended_count": ended, "duration_ms": 4 * HOUR_MS,
              "ended_allocated_bytes": 1 << 40, "ended_allocated_count": 1 << 20,
              "peak_pss_bytes": 1 << 30,
              "total": usage, "categories": [{"name": "app", **usage}], "sites": [drip],
              "findings": [{"kind": "leak", "site": 0, "bytes": drip["live_bytes"],
                            "bytes_per_second": 100, "text": "drip leaks in every worker"}]}
    untracked = {"pid": 999, "program": name, "resident_bytes": MIB, "reason": f"{name} is 32-bit"}
    return made.report(site("app", MIB, "load", "main"), target={"exit_code": None},
                       duration_ms=4 * HOUR_MS, children=gone + workers, family=family,
                       set={"untracked_count": 1, "untracked": [untracked], "overhead_percent": 1})
