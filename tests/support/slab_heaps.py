"""Runs tests/targets/slab_heap.c on each malloc whose heap is made of slabs.

An allocator joins the tests and the benchmark with a file slabs_NAME.py beside this one, which
lists its `BUILDS`.
"""

import struct
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

from harness import BUILD, build
from heaps import drive, only_heap, walk
from puppets import started

RUNTIMES = BUILD / "runtimes"


@dataclass
class Build:
    """One way in which an allocator is shipped."""

    kind: str  # of its heap; its hooks are in tests/targets/slab_heap_KIND.h
    name: str
    flags: tuple = ()  # for the compiler, which link it
    env: dict = field(default_factory=dict)
    runtimes: bool = False  # it is not Debian's, so only `make test-runtimes` has it
    thorough: bool = False  # also in a container, busy, attached to late, and in the benchmark
    counts_caches: bool = False  # its own statistics take blocks in caches for used
    own_blocks: int = 0  # how many blocks it may make for itself as the heap grows
    remedy: str = ""  # words that a finding of retention must have

    def __str__(self):
        return f"{self.kind}-{self.name}"

    def program(self):
        return build("slab_heap.c", f'-DHOOKS="slab_heap_{self.kind}.h"', "-Wl,--no-as-needed",
                     *self.flags)

    @contextmanager
    def started(self, *commands, threads=3):
        with started(self.program(), threads, env=self.env) as target:
            for command in commands:
                target.ask(command)
            yield target

    def heap(self, target):
        return only_heap(walk("-p", target.pid), self.kind)

    def used_blocks(self, target):
        """The address and size of each, as a walk lists them."""
        lines = map(str.split, drive("list", target.pid).splitlines())
        return {(int(address), int(size)) for kind, address, size, state in lines
                if (kind, state) == (self.kind, "used")}


def held_blocks(target, folder):
    path = Path(folder) / "held"
    target.ask(f"list {path}")
    return set(struct.iter_unpack("QQ", path.read_bytes()))


def all_builds():
    return [each for path in sorted(Path(__file__).parent.glob("slabs_*.py"))
            for each in import_module(path.stem).BUILDS]
