"""Reports made up for the commands that read saved ones, with figures that tests choose."""

import json
from pathlib import Path


def frame(function, module="app", offset=0x1000, line=None):
    return {"function": function, "module": module, "offset": hex(offset),
            "file": "src/app.c" if line else None, "line": line}


def site(category, live, *stack, count=1, allocated=None, **more):
    """`stack` has names or frames, innermost first."""
    return {"category": category, "kind": "malloc", "live_bytes": live, "live_count": count,
            "allocated_bytes": allocated or live, "allocated_count": max(count, 1),
            "resident_bytes": live, **more,
            "frames": [frame(entry) if isinstance(entry, str) else entry for entry in stack]}


def usage(sites):
    live, count, allocated, calls = (
        sum(entry[key] for entry in sites)
        for key in ("live_bytes", "live_count", "allocated_bytes", "allocated_count"))
    return {"reserved_bytes": live, "committed_bytes": live, "resident_bytes": live,
            "peak_committed_bytes": live, "peak_resident_bytes": live,
            "malloc": {"live_bytes": live, "live_count": count, "peak_bytes": live,
                       "count_at_peak": count, "allocated_bytes": allocated,
                       "allocated_count": calls},
            "mmap": dict.fromkeys(["reserved_bytes", "committed_bytes", "resident_bytes",
                                   "peak_reserved_bytes", "peak_committed_bytes"], 0)}


def report(*sites, program="app", pid=1, target=(), **more):
    """Has only the fields that every version 1 report has, plus `more`."""
    names = sorted({entry["category"] for entry in sites})
    return {"format": "nmtbpf", "version": 1,
            "target": {"pid": pid, "command": f"./{program} --test", "allocator": "glibc",
                       "runtime": None, "exit_code": 0, "signal": None, **dict(target)},
            "started_at": "2026-01-01T00:00:00Z", "duration_ms": 1500, "resident_sampled_at_ms": 0,
            "mode": "exact", "estimated": False, "complete": True, "losses": {}, "warnings": [],
            "check": None, "total": usage(sites),
            "categories": [{"name": name, **usage([s for s in sites if s["category"] == name])}
                           for name in names],
            "sites": list(sites), "findings": [], "jit": None, "heaps": [], "children": [], **more}


def save(folder, name, content):
    """Writes text as it is and anything else as JSON. Returns the path."""
    path = Path(folder) / name
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path
