"""What the tests of stacks, names and leaks share."""

import socket

from harness import BUILT, TARGETS, functions, run

# The callers that stack_shapes.c gives the block of each size.
SHAPES = {
    1000: ["through_library", "main"],
    1001: ["allocate", "realigned", "main"],
    1002: ["allocate", "large_frame", "main"],
    1003: ["allocate", "handler", "interrupted", "main"],
    1004: ["allocate", "handler", "interrupted", "main"],
    1005: ["allocate", "compare", "through_library", "main"],
    1006: ["through_library", "main"],
    1007: ["allocate", "thread_body"],
    1008: ["allocate", "fibre_start"],
    1009: ["allocate", "finish", "ends_in_a_call", "main"],
}
SQL = """create table t(a, b); create index i on t(b);
with recursive n(x) as (select 1 union all select x + 1 from n where x < 3000)
insert into t select x, printf('%0200d', x * 7919 % 3001) from n; select count(distinct b) from t"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def build_rust(source, *flags):
    program = BUILT / ("rust" + "".join(flags)) / source.removesuffix(".rs")
    if not program.exists() or program.stat().st_mtime < (TARGETS / source).stat().st_mtime:
        program.parent.mkdir(parents=True, exist_ok=True)
        run("/usr/bin/rustc", "-O", "-Cforce-frame-pointers=no", *flags, "-o", program,
            TARGETS / source)
    return program


def malloc_sites(report):
    return [site for site in report["sites"] if site["kind"] == "malloc"]


def site_holding(report, size):
    """The one site that holds exactly `size` bytes."""
    (site,) = [site for site in malloc_sites(report) if site["live_bytes"] == size]
    return site


def leaks(report):
    """The leak findings, largest first, each with the function that allocates as `function`."""
    def allocator(site):
        return None if site is None else next(iter(functions(report["sites"][site])), None)
    return [{**finding, "function": allocator(finding["site"])}
            for finding in report["findings"] if finding["kind"] == "leak"]


def leakers(report):
    """Who the leak findings blame."""
    return {finding["owner"] and finding["owner"]["function"] for finding in leaks(report)}
