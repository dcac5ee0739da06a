"""The user-space cost of stacks: unwind tables, names, folding and leak findings."""

from pathlib import Path

from harness import BUILD, run
from results import Results

LIBJVM = next(Path("/usr/lib/jvm").glob("java-17-*/lib/server/libjvm.so"))


def stages(path):
    lines = run(BUILD / "drivers" / "time_names", path).splitlines()
    return {stage: float(ms) for stage, ms in map(str.split, lines)}


def main():
    results = Results("Stacks and names, in processor time")
    jvm = stages(LIBJVM)
    results.at_most("unwind table of libjvm", jvm["table"], 500, "ms")
    results.at_most("unwind table of musl, inferred from its code",
                    stages("/usr/lib/x86_64-linux-musl/libc.so")["table"], 500, "ms")
    results.show("naming 100,000 sites in libjvm", jvm["naming"], "ms")
    results.show("naming 100,000 sites in nmtbpf, with DWARF", stages(BUILD / "nmtbpf")["naming"],
                 "ms")
    results.show("folding 100,000 sites", jvm["folding"], "ms")
    results.show("leak findings among 100,000 sites, each refresh", jvm["leaks"], "ms")
    results.finish()


if __name__ == "__main__":
    main()
