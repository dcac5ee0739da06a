"""Reports made up for the commands that read saved ones, with figures that tests choose."""

import json
from pathlib import Path

# The parts of a report on the kernel's limits.
LIMITS = {
    "mapping_count": 13106, "mapping_limit": 65530,
    "headroom": [{"kind": "cgroup", "cgroup": "/", "unit": "bytes", "limit": 100 << 20,
                  "used": 60 << 20, "room": 40 << 20, "growth_per_minute": 60 << 20,
                  "time_to_limit_ms": 40000},
                 {"kind": "mappings", "unit": "count", "limit": 65530, "used": 13106,
                  "room": 52424, "growth_per_minute": 0}],
    "failed_allocations": {"malloc_count": 2, "mapping_count": 1, "last_bytes": 1 << 30,
                           "last_where": "grow < main"},
    "outside_malloc": {"grown_bytes": 8 << 20, "known_allocators_traced": True}}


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


def sampled_report():
    """A report of bursts, with a leak, swap, an unknown region and a cgroup."""
    mib = 1 << 20
    made = report(site("app", 40 * mib, "drip", "main", count=1000, live_margin_bytes=2 * mib),
                  site("libmap", 8 * mib, "map_file", "main", kind="mmap"),
                  site("Unknown", 4 * mib, kind="mmap"),
                  target={"exit_code": None}, mode="burst", estimated=True, bursts=12,
                  estimated_since_ms=300, overhead_percent=2.5, max_overhead_percent=5)
    made["sites"].pop()
    for entry in made["total"], *made["categories"]:
        sampled = entry.get("name", "app") == "app"
        entry["swap_bytes"] = sampled * mib
        entry["malloc"] = {"live_bytes": sampled * 40 * mib, "live_margin_bytes": sampled * 2 * mib,
                           "live_count": sampled * 1000, "peak_bytes": None, "count_at_peak": None,
                           "allocated_bytes": sampled * 90 * mib, "allocated_count": sampled * 3000}
    made["findings"] = [{"kind": "leak", "site": 0, "bytes": 40 * mib, "margin_bytes": 2 * mib,
                         "bytes_per_second": 5000, "margin_bytes_per_second": 400,
                         "text": "drip keeps growing"}]
    made["unknown_regions"] = [{"start": "0x7f0000000000", "end": "0x7f0000800000",
                                "resident_bytes": 4 * mib, "swap_bytes": 0, "permissions": "rw-p",
                                "name": "[anon:cache]"}]
    made["cgroup"] = {"path": "/app.slice", "version": 2, "charged_bytes": 80 * mib,
                      "limit_bytes": 100 * mib, "process_bytes": 44 * mib,
                      "other_processes_bytes": mib, "page_cache_bytes": 20 * mib,
                      "tmpfs_bytes": 12 * mib, "kernel_bytes": 3 * mib, "other_bytes": 0,
                      "swap_bytes": mib, "process_count": 2, "oom_kills": 0,
                      "bytes_per_second": mib, "time_to_limit_ms": 40000}
    return made


def add_row_parts(made, name="orders"):
    """Gives a report files, threads, and memory outside Rss. `name` is in one of each."""
    mib = 1 << 20
    for row, size in ("Mapped Files", 31 * mib), ("Thread", 6 * mib):
        made["categories"].append({"name": row, **usage([site(row, size)])})
        made["categories"][-1]["mmap"]["resident_bytes"] = size
    made["total"].update(pss_bytes=40 * mib, private_bytes=35 * mib, clean_file_bytes=28 * mib,
                         lazy_free_bytes=3 * mib)
    made["files"] = [{"path": f"/db/{name}", "category": "Mapped Files", "dirty_bytes": 2 * mib,
                      "resident_bytes": 30 * mib, "clean_file_bytes": 28 * mib}]
    made["other_files"] = [{"count": 7, "category": "Mapped Files", "resident_bytes": mib,
                            "dirty_bytes": 0}]
    made["threads"] = [{"tid": 4321, "name": name, "stack_resident_bytes": 3 * mib},
                       {"tid": 4322, "name": "fibre", "stack_resident_bytes": None}]
    made["thread_totals"] = {"count": 11, "stack_resident_bytes": 5 * mib}
    made["outside_rss"] = {
        "page_table_bytes": mib, "page_table_bytes_per_second": 0, "socket_bytes": 9 * mib,
        "socket_count": 12, "socket_bytes_per_second": -2048, "held_file_bytes": 50 * mib,
        "held_file_count": 25, "held_file_bytes_per_second": 4 * mib,
        "held_files": [{"path": f"/memfd:{name}", "count": 20, "bytes": 44 * mib}]}
    return made


def typed(name, count, size, **more):
    return {"name": name, "count": count, "bytes": size, **more}


def holder(path, *types, kind="global", **more):
    return {"path": path, "kind": kind, "module": "app" if kind == "global" else None,
            "count": sum(entry["count"] for entry in types),
            "bytes": sum(entry["bytes"] for entry in types), "types": list(types), **more}


def objects(*holders, lost=(), **unreachable):
    """What an inspection would make of these holders and these types of lost blocks."""
    types = {}
    for entry in [entry for held in holders for entry in held["types"]] + list(lost):
        total = types.setdefault(entry["name"], typed(entry["name"], 0, 0, hint=entry.get("hint")))
        for key in entry.keys() & {"count", "bytes", "before_attach_bytes"}:
            total[key] = total.get(key, 0) + entry[key]
    types = sorted(types.values(), key=lambda entry: -entry["bytes"])
    return {"inspected_at_ms": 0, "inspect_ms": 300, "types": types, "holders": list(holders),
            "count": sum(entry["count"] for entry in types),
            "bytes": sum(entry["bytes"] for entry in types),
            "typed_bytes": sum(entry["bytes"] for entry in types if not entry["name"][0].isdigit()),
            "held_bytes": sum(held["bytes"] for held in holders),
            "unreachable": {"count": sum(entry["count"] for entry in lost), "types": list(lost),
                            "bytes": sum(entry["bytes"] for entry in lost), **unreachable}}


def inspection(found, **more):
    """What `nmtbpf inspect --json` saves."""
    return {"format": "nmtbpf", "version": 1, "warnings": [], "findings": [], "heaps": [],
            "objects": found, **more}


def inspected_report(name="Session"):
    """A late attach whose old blocks have been inspected. `name` is a type, and in a preview."""
    mib = 1 << 20
    node = f"std::unordered_map<int, {name}> node"
    found = objects(
        holder("sessions",
               typed(name, 200000, 60 * mib, before_attach_bytes=50 * mib, chain=[node], maker=0),
               typed("std::string buffer", 150000, 24 * mib, before_attach_bytes=20 * mib,
                     chain=[node, f"{name}.user"], previews=[f"GET /{name}"]),
               typed(node, 200000, 6 * mib, before_attach_bytes=5 * mib),
               before_attach_bytes=75 * mib),
        holder("stack of thread worker",
               typed("4096 B", 2048, 8 * mib, before_attach_bytes=8 * mib, hint="zeros"),
               kind="thread", before_attach_bytes=8 * mib),
        lost=[typed("Order", 1000, mib, before_attach_bytes=mib),
              typed("48 B", 20000, mib, before_attach_bytes=mib, hint="text")],
        roots=[typed("Order", 1000, 2 * mib)], root_count=1000, root_bytes=mib,
        uncertain_count=3, uncertain_bytes=8192, note="2 pages are in swap")
    old = "Malloc Before Attach"
    made = report(site("app", 15 * mib, "open_session", "main", count=90000), site(old, 85 * mib),
                  target={"exit_code": None}, objects=found)
    made["sites"].pop()
    return made
