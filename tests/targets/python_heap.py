"""Shapes Python's own heap. Answers each line, an expression, with its value."""

import ctypes
import itertools
import mmap
import os
import random
import re
import sys
import tempfile
import threading

allocate, release = ctypes.pythonapi.PyObject_Malloc, ctypes.pythonapi.PyObject_Free
allocate.restype, allocate.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
release.restype, release.argtypes = None, [ctypes.c_void_p]
# The address and size of each block. Objects would themselves be in the heap.
held = memoryview(mmap.mmap(-1, 1 << 20)).cast("Q")
kept = []


def mix_some(slots, generator):
    for _ in range(2 * len(slots)):
        slot = generator.choice(slots)
        release(held[slot])
        size = generator.randint(0, 512) if generator.random() < 0.7 else 0
        held[slot], held[slot + 1] = allocate(size) if size else 0, -(-size // 16) * 16


def mix(count, seed):
    """Blocks of all sizes. Each of four threads frees some of its own and some of the others'."""
    for index in range(4):
        thread = threading.Thread(
            target=mix_some, args=(range(0, 2 * count, 2), random.Random(seed * 4 + index)))
        thread.start()
        thread.join()


def list_held(path):
    with open(path, "wb") as file:
        file.write(held)


def fill(megabytes, size, spread=0):
    lengths = range(size - sys.getsizeof(b""), size - sys.getsizeof(b"") + spread + 1)
    count = (megabytes << 20) // (size + spread // 2)
    kept.extend(map(bytes, itertools.islice(itertools.cycle(lengths), count)))


def thin(keep, every):
    kept[:] = [each for index, each in enumerate(kept) if index % every < keep]


def trim():
    ctypes.CDLL(None).malloc_trim(0)


def churn_for_ever(generator):
    while True:
        kept[generator.randrange(len(kept))] = [
            bytes(generator.randrange(400)) for _ in range(generator.choice([1] * 999 + [30000]))]
        if generator.random() < 0.0005:
            kept[:] = [None] * len(kept)


def churn():
    threading.Thread(target=churn_for_ever, args=(random.Random(1),), daemon=True).start()


def in_new_interpreter(code):
    module = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
    kept.append(module.create())
    return module.run_string(kept[-1], code)


def own(line):
    """A figure of sys._debugmallocstats, which covers one interpreter."""
    with tempfile.TemporaryFile("w+") as file:
        stderr = os.dup(2)
        os.dup2(file.fileno(), 2)
        sys._debugmallocstats()
        os.dup2(stderr, 2)
        os.close(stderr)
        file.seek(0)
        return int(re.search(line + r" *= *([\d,]+)", file.read())[1].replace(",", ""))


print(0, flush=True)
for line in sys.stdin:
    print(eval(line), flush=True)
