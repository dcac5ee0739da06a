"""Return probes, as another tracer would set them."""

import ctypes
import os
import platform
import re
import struct
from contextlib import contextmanager
from pathlib import Path

from harness import run

PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}[platform.machine()]
ATTRIBUTES = struct.Struct("IIQ40xQQ")  # type, size, config; the path and the offset
IS_RETURN = 1


@contextmanager
def return_probe(pid, function):
    """Probes a function of the process's libc, whose addresses are its offsets in the file.
    Gives a function that counts the returns so far."""
    library = re.search(r"/\S+/libc\.so\.6", Path(f"/proc/{pid}/maps").read_text())[0]
    offset = int(re.search(rf"^(\w+) \w {function}@", run("nm", "-D", library), re.M)[1], 16)
    source = int(Path("/sys/bus/event_source/devices/uprobe/type").read_text())
    path = ctypes.create_string_buffer(library.encode())
    attributes = ATTRIBUTES.pack(source, ATTRIBUTES.size, IS_RETURN, ctypes.addressof(path), offset)
    event = ctypes.CDLL(None, use_errno=True).syscall(PERF_EVENT_OPEN, attributes, pid, -1, -1, 0)
    assert event >= 0, os.strerror(ctypes.get_errno())
    try:
        yield lambda: struct.unpack("Q", os.read(event, 8))[0]
    finally:
        os.close(event)
