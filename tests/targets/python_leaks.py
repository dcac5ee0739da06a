"""A service that leaks in one way, which its argument names, and only in functions named leak_*."""

import json
import sys
import time
import zlib

DOCUMENT = json.dumps([{"id": index, "name": f"n{index}"} for index in range(100)])
kept = {}


class Session:
    def __init__(self, number):
        self.user = f"user{number}"
        self.items = [(f"k{index}", index * 1.5) for index in range(40)]


def parse():
    return len(json.loads(DOCUMENT))


def leak_sessions(number):
    kept[number] = Session(number)


def leak_compressors(number):
    if number % 10 == 0:
        kept[number] = zlib.compressobj()


def leak_documents(number):
    kept[number] = json.dumps(DOCUMENT)


def scratch_array():
    return numpy.empty(4096).size


def leak_in_numpy(number):
    """2.3.1 keeps a reference to `out`."""
    total = numpy.empty(4096)
    numpy.add.reduce(GRID, axis=0, out=total)


def leak_in_ujson(number):
    """5.10 loses the text of an integer of over 64 bits."""
    ujson.loads("[" + "9" * 4000 + "]")


if sys.argv[1] == "leak_in_numpy":
    import numpy
    GRID = numpy.ones((2, 4096))
elif sys.argv[1] == "leak_in_ujson":
    import ujson

print(0, flush=True)
for request in range(1 << 30):
    parse()
    if sys.argv[1] == "leak_in_numpy":
        scratch_array()
    globals()[sys.argv[1]](request)
    time.sleep(0.005)
