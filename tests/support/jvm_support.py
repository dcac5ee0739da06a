"""A JVM that plants memory on command, and what its own Native Memory Tracking says of it."""

import collections
import re

from harness import KIB, MIB, build, resident
from jit_support import java, java_version, jcmd
from services import settled_snapshot

NMT_ON = "-XX:NativeMemoryTracking=summary"
Row = collections.namedtuple("Row", "malloc count arena reserved committed")


def memory_target(jdk, *flags, collector="G1"):
    """Compiling in the foreground leaves the JVM at rest after each command."""
    library = build("jit/plain_jni.c", "-shared", "-fPIC", name="libplain.so")
    access = ["--enable-native-access=ALL-UNNAMED"] if java_version(jdk) >= 17 else []
    return java(jdk, "-XX:+UnlockExperimentalVMOptions", f"-XX:+Use{collector}GC",
                "-XX:-BackgroundCompilation", *access, f"-Dplain.library={library}", *flags,
                main="MemoryTarget")


def buffer_category(jdk):
    """Where NMT counts direct buffers."""
    return "Internal" if java_version(jdk) == 8 else "Other"


def plant(target, **amounts):
    for place, amount in amounts.items():
        assert target.ask(f"{place} {amount}") == "done"


def nmt_summary(jdk, pid):
    """A Row for each category. Java 8 rounds to KB."""
    def numbers(pattern, text):
        found = re.search(pattern, text)
        return map(int, found.groups(0)) if found else [0] * re.compile(pattern).groups

    text = jcmd(jdk, pid, "VM.native_memory", "scale=KB" if java_version(jdk) == 8 else "scale=1")
    parts = re.split(r"^- *(.+) \(reserved=.*$",
                     re.sub(r"(\d+)KB", lambda size: str(int(size[1]) * KIB), text), flags=re.M)
    return {name: Row(*numbers(r"\(malloc=(\d+)[^#)]*(?:#(\d+))?\)", text),
                      *numbers(r"\(arena=(\d+)", text),
                      *numbers(r"\(mmap: reserved=(\d+), committed=(\d+)", text))
            for name, text in zip(parts[1::2], parts[2::2])}


def explained_snapshot(tracker, pid, what, planted_unknown=0):
    """A report whose rows add up to Rss, with little that is Unknown."""
    report, rss = settled_snapshot(tracker, pid)
    total = sum(row["resident_bytes"] for row in report["categories"])
    unknown = resident(report, "Unknown") - planted_unknown
    print(f"{what}: Rss {rss / MIB:.1f} MiB, sum off by {abs(total - rss) / rss:.2%}, "
          f"Unknown {unknown / rss:.2%}")
    assert abs(total - rss) <= rss * 0.005
    assert 0 <= unknown <= (rss - planted_unknown) * 0.05, report["unknown_regions"]
    return report
