"""Answers as pairs.c does, from beneath so many Python frames. Its argument is python_pairs.c,
built."""

import ctypes
import sys

library = ctypes.PyDLL(sys.argv[1])
library.pairs.restype = ctypes.c_long


def descend(frames, count):
    return descend(frames - 1, count) if frames > 1 else library.pairs(ctypes.c_long(count))


print(0, flush=True)
for line in sys.stdin:
    _, count, _, frames = line.split()
    print(descend(int(frames) - 1, int(count)), flush=True)
