"""What the JIT tests and benchmarks share: the runtimes, their targets, and reading perf maps."""

import collections
import contextlib
import functools
import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, BUILT, TARGETS, TIMEOUT, Process, Tracker, build, wait_for

SOURCES = TARGETS / "jit"
SYSTEM_JDK = min(Path("/usr/lib/jvm").glob("java-17-openjdk-*"), default=Path("/no-java-17"))
SYSTEM_NODE = Path(os.environ.get("NODE", "/usr/bin/node"))
Entry = collections.namedtuple("Entry", "size name")


def extra(package, path=""):
    """A runtime that `make test-runtimes` installs."""
    return pytest.param(BUILD / "runtimes" / package / path, id=package, marks=pytest.mark.runtimes)


JDKS = [pytest.param(SYSTEM_JDK, id="openjdk-17"),
        *(extra(f"openjdk-{version}") for version in (8, 11, 21, 25)), extra("debian-openjdk-26")]
NODES = [pytest.param(SYSTEM_NODE, id="node"),
         *(extra(f"nodejs-{version}", "bin/node") for version in (20, 22, 24, 26))]


def java_version(jdk):
    return int(re.search(r"\d+", jdk.name)[0])


@functools.cache
def java_classes():
    sources = sorted(SOURCES.glob("*.java"))
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    folder = BUILT / digest.hexdigest()[:16]
    if not (folder / "compiled").exists():
        subprocess.run([SYSTEM_JDK / "bin/javac", "-g", "--release", "8", "-d", folder, *sources],
                       check=True)
        (folder / "compiled").touch()
    return folder


def java(jdk, *flags, main="JitTarget"):
    return [jdk / "bin/java", "-Xmx128m", *flags, "-cp", java_classes(), main]


def node(program, *flags):
    return [program, "--allow-natives-syntax", "--expose-gc", *flags, SOURCES / "jit_target.js"]


OWN_PERF_MAP = ["--perf-basic-prof", "--no-logfile-per-isolate", "--logfile=+"]  # +: a temporary


def lli(*flags):
    bitcode = build("jit/hot_loop.c", "-c", "-emit-llvm", "-fno-omit-frame-pointer", "-fPIC",
                    name="hot_loop.bc", compiler="clang")
    return [shutil.which("lli") or "lli-14", *flags, bitcode]


def qemu():
    return ["qemu-x86_64", build("jit/hot_loop.c")]


def default_map(pid):
    return Path(f"/tmp/perf-{pid}.map")


@contextlib.contextmanager
def running(*command, **options):
    """A Process whose perf map is removed after it."""
    with Process(*command, **options) as target:
        try:
            yield target
        finally:
            target.popen.kill()
            default_map(target.pid).unlink(missing_ok=True)


def watch(folder, target, *options, **process_options):
    """Attaches without allocator probes."""
    return Tracker(folder, "--mode", "maps", *options, "-p", getattr(target, "pid", target),
                   **process_options)


def executable_anonymous_ranges(pid):
    rows = map(str.split, Path(f"/proc/{pid}/maps").read_text().splitlines())
    return [range(*(int(address, 16) for address in row[0].split("-")))
            for row in rows if "x" in row[1] and (len(row) == 5 or row[5].startswith("[anon"))]


def parse_map(path):
    return parse_map_text(Path(path).read_text(errors="replace"))


def parse_map_text(text):
    """Each line as (start, Entry). Other writers let a name run over lines, which are left out."""
    lines = text.split("\n")
    found = (re.fullmatch(r"(?:0x)?([0-9a-f]+) (?:0x)?([0-9a-f]+) (.+)", line) for line in lines)
    return [(int(m[1], 16), Entry(int(m[2], 16), m[3])) for m in found if m]


def read_map(path):
    """A map that nmtbpf wrote, by address. It must be well formed."""
    text = Path(path).read_text(errors="replace")  # once, since nmtbpf may replace it
    entries = parse_map_text(text)
    assert text.count("\n") == len(entries)
    for (start, entry), (following, _) in zip(entries, entries[1:]):
        assert entry.size > 0 and start + entry.size <= following, f"{entry} overlaps"
    return dict(entries)


def names_in(path):
    return [entry.name for entry in read_map(path).values()]


def kinds(report):
    return {kind["name"]: kind for kind in report["jit"]["kinds"]}


def assert_agreement(ours, theirs, what):
    """At least 99% of the runtime's own entries have the same address, size and name."""
    wrong = [(hex(start), entry, ours.get(start)) for start, entry in theirs.items()
             if ours.get(start) != entry]
    print(f"{what}: {len(theirs) - len(wrong)} of {len(theirs)} agree")
    assert len(wrong) <= len(theirs) // 100, wrong[:5]


def jcmd(jdk, pid, *command):
    """A runtime without the JDK's tools answers any other's."""
    tools = jdk if (jdk / "bin/jcmd").exists() else SYSTEM_JDK
    return subprocess.run([tools / "bin/jcmd", "-J-XX:TieredStopAtLevel=1", str(pid), *command],
                          check=True, timeout=TIMEOUT, capture_output=True, text=True).stdout


def jcmd_map(jdk, pid):
    default_map(pid).unlink(missing_ok=True)
    jcmd(jdk, pid, "Compiler.perfmap")
    return {start: entry for start, entry in parse_map(default_map(pid)) if entry.size}


def processor_seconds(pid):
    ticks = int(Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split()[11])
    return ticks / os.sysconf("SC_CLK_TCK")


def perf_record(folder, pid, work):
    """Samples a process while `work` runs, again if a loaded machine gave it too little time.
    Returns the file of samples."""
    data = Path(folder) / "perf.data"
    with Process("perf", "record", "-q", "-e", "cpu-clock", "--no-buildid", "--no-buildid-cache",
                 "--no-bpf-event", "-o", data, "-p", pid, "--", "cat") as perf:
        assert perf.ask("started") == "started"
        enough = processor_seconds(pid) + 0.3
        wait_for(lambda: (work(), processor_seconds(pid) >= enough)[1], "enough samples")
        perf.popen.stdin.close()
        perf.wait()
    return data


def perf_report(data):
    """The samples in JIT code by name, without offsets. Those that lack one are under None."""
    text = subprocess.run(["perf", "report", "-i", data, "--stdio", "-q", "-F", "sample,dso,sym",
                           "-t", "\t"], check=True, capture_output=True, text=True).stdout
    samples = collections.Counter()
    for line in filter(str.strip, text.splitlines()):
        count, module, symbol = (field.strip() for field in line.split("\t"))
        name = re.sub(r"\+0x[0-9a-f]+$", "", symbol.removeprefix("[.] "))
        if module.startswith(("[JIT]", "perf-")):
            samples[None if name.startswith("0x") else name] += int(count)
    return samples


def assert_hot_function_leads(samples, function):
    total = samples.total()
    print(f"{total - samples[None]} of {total} samples in JIT code have a name")
    assert total > 300
    assert samples[None] <= total // 100
    assert function in samples.most_common(1)[0][0]
