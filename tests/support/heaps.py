"""What the tests and the benchmark of heap walks share."""

import base64
import json
import struct
from collections import Counter, namedtuple
from pathlib import Path

from harness import BUILD, Process, build, nmtbpf, run
from puppets import proc_bytes

PAGE = 4096
Walk = namedtuple("Walk", "kind used size unwalked drift changing")


class Shaped(Process):
    """A target that answers each command with its allocator's own figures."""

    def do(self, *words):
        return json.loads(self.ask(" ".join(map(str, words))))

    def memory(self):
        """Its resident bytes, counted page by page."""
        return proc_bytes(self.pid, "smaps_rollup", "Rss")

    def own_occupancy(self, folder):
        """The bytes in use on each page, from the pointers that the program holds."""
        path = Path(folder) / "extents"
        self.do("chunks", path)
        used = Counter()
        for start, end in struct.iter_unpack("QQ", path.read_bytes()):
            for page in range(start & -PAGE, end, PAGE):
                used[page] += min(end, page + PAGE) - max(start, page)
        return used


def shapes(threads=1, command=None, **options):
    return Shaped(*(command or [build("heap_shapes.c")]), threads, **options)


def segment(kind, path, size):
    return Shaped(build("heap_segment.cpp", "-std=c++17", "-O1", "-g0"), kind, path, size)


def walk(*args, status=0):
    """The JSON of `nmtbpf heap`."""
    done = nmtbpf("heap", *args, "--json", "-")
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def only_heap(report, kind):
    found = [heap for heap in report["heaps"] if heap["kind"] == kind]
    assert len(found) == 1, f"{len(found)} heaps of kind {kind}; {report.get('warnings')}"
    return found[0]


def occupancy(region):
    """The percentage in use on each page, by address."""
    start = int(region["start"], 16)
    return {start + index * PAGE: percent
            for index, percent in enumerate(base64.b64decode(region["occupancy"]))}


def percent(used_bytes):
    return -(-used_bytes * 100 // PAGE)


def drive(*args):
    return run(BUILD / "drivers" / "heap_walks", *args)


def repeat_walks(target, count, kind):
    """At a high priority, since a heap changes more under a walk that waits for a processor."""
    lines = map(str.split, run("nice", "-n", "-15", BUILD / "drivers" / "heap_walks", "repeat",
                               target.pid, count).splitlines())
    return [Walk(line[0], *map(int, line[1:])) for line in lines if line[0] == kind]
