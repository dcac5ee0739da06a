"""What libraries and children cost, and that they do not hold up the limit on overhead."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from harness import NMTBPF, Tracker, build
from puppets import footprint, launched, started
from released import released_nmtbpf
from results import Results

ROUNDS = 7
CHILDREN = int(os.environ.get("CHILDREN", 20_000))
LOAD_ALL = """#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    char path[4096];
    for (int i = 0; i < atoi(argv[2]); i++) {
        snprintf(path, sizeof(path), "%s/lib%d.so", argv[1], i);
        if (!dlopen(path, RTLD_NOW)) return 1;
    }
}"""


def ms_under_probes(folder, library):
    with started(build("busy_after.c")) as target, Tracker(folder, "-p", target.pid) as tracker:
        took = int(target.ask(f"turn_busy {library}".strip())) / 1000
        assert tracker.stop()["mode"] == "burst"
    return took


def measure_limit(results, folder):
    library = max(Path("/usr/lib").glob("llvm-*/lib/libclang-cpp.so*"))
    plain, loading = map(median, zip(*((ms_under_probes(folder, ""),
                                        ms_under_probes(folder, library))
                                       for _ in range(ROUNDS))))
    results.show("a target turns busy: under every probe for", plain, "ms")
    results.at_most("  just after it has loaded libclang-cpp", loading / plain, 1.2, "x")


def seconds(*command):
    began = time.monotonic()
    subprocess.run(list(map(str, command)), check=True, input=b"", capture_output=True)
    return time.monotonic() - began


def measure_libraries(results, folder):
    subprocess.run(["gcc", "-xc", "-", "-o", f"{folder}/load"], input=LOAD_ALL.encode(), check=True)
    plugin = build("second_module.c", "-shared", "-fPIC", name="libplugin.so").read_bytes()
    for number in range(1200):
        Path(folder, f"lib{number}.so").write_bytes(plugin)
    took = {count: min(seconds(NMTBPF, "-q", "--", f"{folder}/load", folder, count)
                       for _ in range(3))
            for count in (0, 120, 1200)}
    few, many = ((took[count] - took[0]) / count for count in (120, 1200))
    results.show("launched, each of 120 libraries", few * 1000, "ms")
    results.at_most("  each of 1,200", many / few, 1.5, "x")


def measure_launch(results):
    took = []
    works = {"launching /bin/true": ["--", "/bin/true"],
             "following a shell that runs it 100 times":
             ["--follow", "--", "sh", "-c", "for i in $(seq 100); do /bin/true; done"]}
    for name, arguments in works.items():
        ours, released = map(min, zip(*((seconds(NMTBPF, "-q", *arguments),
                                         seconds(released_nmtbpf(), "-q", *arguments))
                                        for _ in range(3))))
        results.show(name, ours, "s")
        results.at_most("  beside the last release", ours / released, 1.1, "x")
        took.append((ours, released))
    ours, released = ((many - one) / 100 for one, many in zip(*took))
    results.show("each of those children", ours * 1000, "ms")
    results.at_most("  beside the last release", ours / released, 0.5, "x")


def measure_exit(results):
    program = build("brief.c")
    empty, full = (min(seconds(NMTBPF, "-q", "--follow", "--", "sh", "-c",
                               f"for i in $(seq 100); do {program} {words}; done")
                       for _ in range(3)) for words in ("", "blocks"))
    results.at_most("a child that leaves 3,000 blocks, beside one with none", full / empty, 3, "x")


def measure_children(results, folder):
    with launched(folder, "--follow", "--", build("busy_after.c")) as tracker:
        sizes = []
        for _ in range(CHILDREN // 500):
            tracker.ask("children 500")
            sizes.append(footprint(tracker.pid))
        tracker.popen.stdin.close()
        report = tracker.final()
    assert len(report["children"]) + report["folded_children"]["count"] == CHILDREN
    assert report["complete"], report["losses"]
    early = sizes[len(sizes) // 4 - 1]
    results.show(f"memory after {CHILDREN // 4:,} short-lived children", early / 1e6, "MB")
    results.at_most(f"  after {CHILDREN:,}", sizes[-1] / early, 1.05, "x")


def main():
    results = Results("Libraries and children")
    with tempfile.TemporaryDirectory() as folder:
        measure_limit(results, folder)
        measure_libraries(results, folder)
        measure_launch(results)
        measure_exit(results)
        measure_children(results, folder)
    results.finish()


if __name__ == "__main__":
    main()
