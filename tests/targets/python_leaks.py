"""A service that calls the functions which its arguments name for each request, and leaks only in
those named leak_*. An argument NAME/N calls it for one request in N; `busy` takes no pause."""

import collections
import json
import sys
import threading
import time
import zlib

DOCUMENT = json.dumps([{"id": index, "name": f"n{index}"} for index in range(100)])
kept, log, recent = {}, [], collections.deque(maxlen=2000)
queued = collections.deque(maxlen=200)


class Session:
    def __init__(self, number):
        self.user = f"user{number}"
        self.items = [(f"k{index}", index * 1.5) for index in range(40)]


class Node:
    def __init__(self, parent):
        self.parent, self.children = parent, []


def parse(number):
    return len(json.loads(DOCUMENT))


def pair_up(number):
    return sum(len((index, number)) + len({"id": index}) for index in range(20))


def cache(number):
    """It is full after a hundred requests, and then turns over."""
    recent.extend(f"row{number + index}" for index in range(20))


def make_cycles(number):
    root = Node(None)
    root.children += [Node(root) for _ in range(10)]


def hold_nodes(number):
    """It frees as many as it makes, and whoever makes a node next gets those blocks."""
    queued.append([Node(number) for _ in range(10)])


def busy(number):
    pass


def leak_sessions(number):
    kept[number] = Session(number)


def leak_strings(number):
    log.extend([f"row{number + index}" for index in range(20)])


def leak_nodes(number):
    for _ in range(10):
        kept["last"] = Node(kept.get("last"))


def leak_pairs(number):
    """Their blocks are those that others have just freed."""
    for index in range(20):
        pair_up(number)
        kept["last"] = (kept.get("last"), {"id": index})


def leak_rows(number):
    kept[number] = json.loads(DOCUMENT)[:10]


def leak_compressors(number):
    kept[number] = zlib.compressobj()


def leak_documents(number):
    kept[number] = json.dumps(DOCUMENT)


def scratch_array(number):
    return numpy.empty(4096).size


def leak_in_numpy(number):
    """2.3.1 keeps a reference to `out`."""
    total = numpy.empty(4096)
    numpy.add.reduce(GRID, axis=0, out=total)


def leak_in_ujson(number):
    """5.10 loses the text of an integer of over 64 bits."""
    ujson.loads("[" + "9" * 4000 + "]")


def tell_progress():
    for _ in sys.stdin:
        print(request, time.process_time(), flush=True)


if "leak_in_numpy" in sys.argv:
    import numpy
    GRID = numpy.ones((2, 4096))
if "leak_in_ujson" in sys.argv:
    import ujson

steps = [(globals()[name], int(every or 1))
         for name, _, every in (word.partition("/") for word in sys.argv[1:])]
request = 0
threading.Thread(target=tell_progress, daemon=True).start()
print(0, flush=True)
for request in range(1 << 40):
    for step, every in steps:
        if request % every == 0:
            step(request)
    if "busy" not in sys.argv:
        time.sleep(0.005)
