"""A service that keeps a set pace. Its argument is a PythonService of tests/support, as JSON. Only
what is named LEAK_ leaks."""

import collections
import ctypes
import functools
import importlib
import itertools
import json
import mmap
import sys
import threading
import time
import types

PLAN = types.SimpleNamespace(**json.loads(sys.argv[1]))
DOCUMENT = json.dumps([{"id": index, "name": f"n{index}"} for index in range(50)])
TICK = 0.01


class Session:
    def __init__(self, number, parts):
        self.user = f"user{number}"
        self.items = [(f"k{index}", index * 1.5) for index in range(parts)]


class Ring:
    def __init__(self):
        self.me = self


def make(kind, size, number):
    """Something of about so many bytes."""
    if kind == "sessions":
        return Session(number, size // 170)
    if kind == "records":
        return [{"id": number + 1000, "name": f"n{number}"} for _ in range(size // 290 + 1)]
    return str(number).ljust(size)


class Registry:
    LEAK_shared = []

    def __init__(self):
        self.LEAK_entries, self.LEAK_queue = {}, collections.deque()
        self.LEAK_buffer = bytearray()


def enclose():
    LEAK_hidden = []
    return lambda item: LEAK_hidden.append(item)


def with_default(item, LEAK_seen=[]):
    LEAK_seen.append(item)


@functools.lru_cache(None)
def LEAK_memo(number):
    return make(PLAN.kind, PLAN.size, number)


LEAK_ALL, registry, closure = {}, Registry(), enclose()


def LEAK_one(number, local):
    if PLAN.place == "memo":
        return LEAK_memo(number)
    item = make(PLAN.kind, PLAN.size, number)
    if PLAN.place == "global":
        LEAK_ALL[number] = item
    elif PLAN.place == "attribute":
        registry.LEAK_entries[number] = item
    elif PLAN.place == "buffer":
        registry.LEAK_buffer += bytes(PLAN.size)
    elif PLAN.place == "decref":
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(item))
    else:
        {"class": Registry.LEAK_shared.append, "deque": registry.LEAK_queue.append,
         "closure": closure, "default": with_default, "local": local.append}[PLAN.place](item)


def paced(per_second):
    """Counts for ever, at that rate."""
    began = time.monotonic()
    for number in itertools.count():
        while number > (time.monotonic() - began) * per_second:
            time.sleep(TICK)
        yield number


def leak():
    LEAK_local = []
    for number in paced(PLAN.per_second):
        LEAK_one(number, LEAK_local)


def saw():
    for number in paced(PLAN.per_second):
        if len(BATCH) >= PLAN.per_second * PLAN.saw_seconds:
            BATCH.clear()
        BATCH.append(make(PLAN.kind, PLAN.size, number))


def renew(cache, kind, size, per_second):
    for number in paced(per_second):
        cache[number % len(cache)] = make(kind, size, number)


def serve():
    for _ in paced(PLAN.requests_per_second):
        json.dumps(json.loads(DOCUMENT))
        if PLAN.makes_cycles:
            Ring()


def weigh():
    """The resident bytes of one item that stays."""
    def resident():
        with open("/proc/self/statm") as figures:
            return int(figures.read().split()[1]) * mmap.PAGESIZE

    before, count = resident(), (32 << 20) // PLAN.size
    kept = [make(PLAN.kind, PLAN.size, number) for number in range(count)]
    return (resident() - before) / len(kept)


if "weigh" in sys.argv:
    sys.exit(print(PLAN.size if PLAN.place == "buffer" else weigh()))
for name in PLAN.imports:
    importlib.import_module(name)
BATCH = []
BALLAST = [str(number) for number in range(PLAN.ballast)]
CACHES = [[make(kind, size, number) for number in range(count)]
          for kind, size, count, _ in PLAN.caches]
work = [functools.partial(renew, cache, kind, size, per_second)
        for cache, (kind, size, _, per_second) in zip(CACHES, PLAN.caches)]
for each in work + [serve] + {"none": [], "saw": [saw]}.get(PLAN.place, [leak]):
    threading.Thread(target=each, daemon=True).start()
print(0, flush=True)
sys.stdin.read()
