"""stalling_fuse.py SOURCE MOUNT: serves a flat folder through FUSE, read-only and uncached.

The line "stall" makes it take requests without answering them, which leaves their callers beyond
the reach of SIGKILL; "resume" answers them. Every line is answered with how many are waiting.
"""

import ctypes
import errno
import os
import select
import struct
import sys
from pathlib import Path

LOOKUP, FORGET, GETATTR, OPEN, READ, STATFS, RELEASE, FLUSH, INIT, INTERRUPT, BATCH_FORGET = (
    1, 2, 3, 14, 15, 17, 18, 25, 26, 36, 42)
KEEP_CACHE = 2
HEADER = struct.Struct("IIQQ16x")

source = Path(sys.argv[1])
nodes = [None, source, *source.iterdir()]
device = os.open("/dev/fuse", os.O_RDWR)


def attributes(node):
    info = nodes[node].stat()
    return struct.pack("6Q10I", node, info.st_size, *[0] * 7, info.st_mode, 1, 0, 0, 0, 4096, 0)


def result(operation, node, body):
    """The bytes of the answer, or an errno."""
    if operation == INIT:
        return struct.pack("4I2HI", 7, 22, 0, 0, 0, 0, 4096)
    if operation == LOOKUP:
        path = source / body.rstrip(b"\0").decode()
        if path not in nodes:
            return errno.ENOENT
        return struct.pack("Q32x", nodes.index(path)) + attributes(nodes.index(path))
    if operation == GETATTR:
        return bytes(16) + attributes(node)
    if operation == STATFS:
        return struct.pack("40xII32x", 4096, 255)
    if operation == READ:
        offset, size = struct.unpack_from("QI", body, 8)
        return nodes[node].read_bytes()[offset:offset + size]
    return {OPEN: struct.pack("8xI4x", KEEP_CACHE), RELEASE: b"", FLUSH: b""}.get(
        operation, errno.ENOSYS)


def answer(request):
    _, operation, unique, node = HEADER.unpack_from(request)
    found = result(operation, node, request[HEADER.size:])
    error, data = (found, b"") if isinstance(found, int) else (0, found)
    os.write(device, struct.pack("IiQ", 16 + len(data), -error, unique) + data)


def main():
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0"
    assert ctypes.CDLL(None).mount(b"test", sys.argv[2].encode(), b"fuse", 0, options.encode()) == 0
    stalled, waiting = False, []
    while True:
        if device in select.select([device, sys.stdin], [], [])[0]:
            request = os.read(device, 1 << 20)
            operation = HEADER.unpack_from(request)[1]
            if operation == RELEASE:  # nobody waits for it
                answer(request)
            elif operation not in (FORGET, INTERRUPT, BATCH_FORGET):
                waiting.append(request)
        elif line := sys.stdin.readline():
            stalled = {"stall": True, "resume": False}.get(line.strip(), stalled)
            print(len(waiting), flush=True)
        else:
            return
        while waiting and not stalled:
            answer(waiting.pop(0))


main()
