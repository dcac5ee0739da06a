"""A memory cgroup for one test: a child of the test's own under v1, and of the root under v2."""

import os
import re
from contextlib import contextmanager
from pathlib import Path

from harness import wait_for

MOUNT = Path("/sys/fs/cgroup")


def is_removed(folder):
    try:
        folder.rmdir()
    except OSError:
        return False
    return True


@contextmanager
def limited_cgroup(limit_bytes, name="", parent=None):
    """Yields its folder. Its processes must have ended when the block is left."""
    v1 = re.search(r":memory:/(.*)", Path("/proc/self/cgroup").read_text())
    if parent and not v1:
        (parent / "cgroup.subtree_control").write_text("+memory")
    parent = parent or (MOUNT / "memory" / v1[1] if v1 else MOUNT)
    folder = parent / f"nmtbpf-test-{os.getpid()}{name}"
    folder.mkdir()
    try:
        (folder / ("memory.limit_in_bytes" if v1 else "memory.max")).write_text(str(limit_bytes))
        no_swap = folder / ("memory.swappiness" if v1 else "memory.swap.max")
        if no_swap.exists():
            no_swap.write_text("0")
        yield folder
    finally:
        wait_for(lambda: is_removed(folder), "the cgroup to empty")


def move_to(folder, pid):
    (folder / "cgroup.procs").write_text(str(pid))


@contextmanager
def unit_cgroup(name):
    """Yields the folder that systemd would make for NAME.service, in a slice of its own."""
    hierarchy = MOUNT / "systemd" if (MOUNT / "systemd").exists() else MOUNT
    folder = hierarchy / f"{name}.slice" / f"{name}.service"
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        wait_for(lambda: is_removed(folder), "the cgroup to empty")
        folder.parent.rmdir()
