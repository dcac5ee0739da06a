"""Keeps objects in known places. Answers each line, an expression, with its value."""

import asyncio
import collections
import ctypes
import functools
import gc
import json
import mmap
import struct
import sys
import threading
import time
import types
import weakref

UNIT = 114_600  # no allocator adds much to this
S = {}
WEAK = weakref.WeakValueDictionary()
BY_KEY = {}
KEPT = []


class Session:
    def __init__(self, number):
        self.user = sys.intern(f"user{number}")
        self.items = [(f"k{index}", index * 1.5) for index in range(40)]
        self.tags = [str(number)]


def remember(count):
    for number in range(len(S), len(S) + count):
        S[number] = WEAK[number] = Session(number)


class Slotted:
    __slots__ = ("small", "big")


class Service:
    registry = []

    def __init__(self):
        self.cache, self.queue, self.slotted = {}, collections.deque(), Slotted()
        self.ordered, self.seen = collections.OrderedDict(), set()


def enclose():
    hidden = []
    return lambda: hidden


def with_defaults(first, seen=[], *, keyword=[]):
    return seen, keyword


@functools.lru_cache(None)
def memo(number):
    return bytes(UNIT)


service, closure = Service(), enclose()
ready = threading.Semaphore(0)


def units(count):
    """Each is an object of its own."""
    return [bytes([number]) * UNIT for number in range(count)]


def in_thread():
    mine = units(11)
    ready.release()
    threading.Event().wait()
    return mine


async def in_coroutine():
    awaited = units(12)
    ready.release()
    await asyncio.Event().wait()
    return awaited


def suspended():
    paused = units(1)
    yield
    return paused


def scatter():
    """A different number of units in each place."""
    global BUFFER, GENERATORS, imported, module
    Service.registry += units(2)
    service.cache.update(enumerate(units(3)))
    service.queue.extend(units(200))
    service.ordered.update(enumerate(units(5)))
    service.seen.update(units(6))
    service.slotted.big = tuple(units(7))
    closure().extend(units(8))
    with_defaults(0)[0].extend(units(9))
    with_defaults(0)[1].extend(units(10))
    for work in in_thread, lambda: asyncio.run(in_coroutine()):
        threading.Thread(target=work, daemon=True).start()
        ready.acquire()
    for number in range(13):
        memo(number)
    BY_KEY.update({"hunter2\033": units(14), -7: units(15)})
    BUFFER = bytearray(b"x" * 16 * UNIT)
    module = sys.modules["elsewhere"] = types.ModuleType("elsewhere")
    imported = module.defined = units(17)
    GENERATORS = [suspended() for _ in range(18)]
    for generator in GENERATORS:
        next(generator)


def mislead():
    """Each of these once pointed to what only `deep` holds, and is nearer to a name."""
    global deep, popped, drained, outgrown, weak, ids
    owned = [Session(number) for number in range(50)]
    for each in owned:
        each.tags = units(1)
    deep = [[[[[[owned]]]]]]
    popped = [None] * 60 + owned
    del popped[60:]
    drained = collections.deque(owned)
    while drained:
        drained.popleft()
    outgrown = set(owned)
    outgrown.difference_update(owned)
    ids = [dict.fromkeys(map(id, owned)), set(map(id, owned)), {id(owned)}]
    weak = [weakref.ref(each) for each in owned] + [weakref.proxy(each) for each in owned]


class Ring:
    def __init__(self, number):
        self.twice = [self, self]
        self.text = f"ring {number}"


class Forgotten(Ring):
    pass


class Plain:
    pass


def litter(count):
    gc.disable()
    for number in range(count):
        Ring(number)


def forget(count):
    """As an extension does that misses a Py_DECREF."""
    for number in range(count):
        for each in Forgotten(number), Plain(), bytes([number % 256]) * 300:
            forgotten(each)


def forgotten(each):
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(each))
    return each


InEmptied, InItems, InGarbage = (type(name, (), {})
                                 for name in ("InEmptied", "InItems", "InGarbage"))


def leave_traces(count):
    """Forgets objects, to which a list's spare room, plain memory or garbage still points."""
    global emptied, words
    gc.disable()
    emptied, words = [None] * 2 * count, mmap.mmap(-1, 8 * count, mmap.MAP_PRIVATE)
    for number in range(count):
        emptied.append(forgotten(InEmptied()))
        items = forgotten([InItems()])
        struct.pack_into("Q", words, 8 * number, ctypes.c_size_t.from_address(
            id(items) + list.__basicsize__ - 16).value)
        Ring(number).other = forgotten(InGarbage())
    del emptied[2 * count:]


def churn():
    def for_ever():
        document, recent = json.dumps([{"id": n, "name": f"n{n}"} for n in range(100)]), {}
        for number in range(1 << 60):
            recent[number % 500] = json.loads(document), Ring(number)
            if number % 100 == 0:
                time.sleep(0.001)
    threading.Thread(target=for_ever, daemon=True).start()


def use_xml():
    from xml.dom import minidom
    return minidom.parseString("<all>%s</all>" % "".join(
        f'<item id="i{number}"><name>name {number}</name></item>' for number in range(3000)))


def sources():
    import argparse
    import inspect
    return [inspect.getsource(module) for module in (argparse, inspect, threading)]


def use_ast():
    import ast
    return [ast.parse(text) for text in sources()]


def use_numpy():
    import numpy
    arrays = [numpy.ones((20, 20)) for _ in range(5000)]
    return arrays, [(each[3:], float(each.sum())) for each in arrays]


def use_pandas():
    import pandas
    return [pandas.DataFrame({"price": range(100), "weight": 1.5}).groupby("weight").sum()
            for _ in range(1000)]


def use_flask():
    import flask
    app = flask.Flask("shop")
    app.route("/<name>")(lambda name: flask.render_template_string("{{ name }}", name=name))
    return app, [app.test_client().get(f"/n{number}") for number in range(1500)]


def use_pygments():
    from pygments.lexers import PythonLexer
    return [list(PythonLexer().get_tokens(text)) for text in sources()]


def use_markdown():
    from markdown_it import MarkdownIt
    return MarkdownIt().parse("".join(f"# Part {n}\n\nSome *text* {n}\n\n" for n in range(2000)))


def keep(use):
    KEPT.append(use())
    gc.collect()
    sys._clear_type_cache()  # it keeps names that nothing else refers to


def inside(each):
    """The collector passes over what cannot be part of a ring."""
    yield from gc.get_referents(each)
    if isinstance(each, dict):
        yield from dict.keys(each)
    elif isinstance(each, types.CodeType):
        yield from (each.co_consts, each.co_names, each.co_name, each.co_filename)
    elif type(each).__name__ == "ndarray":
        yield each.base
        if each.dtype == object:
            yield from each.flat


def census():
    """By type: the objects that the collector lists, and all that those lead to."""
    found = gc.get_objects()
    listed = collections.Counter(type(each).__name__ for each in found)
    seen = set(map(id, found))
    for each in found:
        for other in inside(each):
            if id(other) not in seen and other is not found and other is not seen:
                seen.add(id(other))
                found.append(other)
    reached = collections.Counter(type(each).__name__ for each in found)
    found.clear()
    return json.dumps([listed, reached])


print(0, flush=True)
for line in sys.stdin:
    print(eval(line), flush=True)
