"""Allocates from all kinds of frame. Answers each line, an expression, with its value.

Each block has a size of its own, under which `stacks` keeps the interpreter's own traceback."""

import asyncio
import ctypes
import json
import sys
import threading

libc = ctypes.CDLL(None)  # whose calls let go of the GIL
stacks = {}


def describe(frame):
    code = frame.f_code
    return [getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno]


def traceback(frame):
    frames = []
    while frame:
        frames.append(describe(frame))
        frame = frame.f_back
    return frames


def hold(size):
    stacks[size] = (libc.malloc(size), traceback(sys._getframe()))[1]


def recurse(depth, size):
    if depth:
        return recurse(depth - 1, size)
    hold(size)


def generate(size):
    yield
    yield hold(size)


def delegate(size):
    yield from generate(size)


async def wait_and_hold(size):
    await asyncio.sleep(0)
    hold(size)


async def serve(size):
    await asyncio.gather(wait_and_hold(size), wait_and_hold(size + 1))


class Shelf:
    def __init__(self, size):
        hold(size)

    @staticmethod
    def größe(size):
        hold(size)

    @staticmethod
    def 保持(size):
        hold(size)


def beneath_qsort(size):
    compare = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: hold(size) or 0)
    libc.qsort((ctypes.c_int * 2)(), 2, 4, compare)


def in_threads(first_size, count):
    barrier = threading.Barrier(count)
    threads = [threading.Thread(target=lambda n=n: (barrier.wait(), recurse(n, first_size + n)))
               for n in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def in_passing_code(first_size, count):
    """Each is freed before the next is made, at the same address as like as not."""
    names = {"hold": hold}
    for names["size"] in range(first_size, first_size + count):
        exec(compile("hold(size)", f"cell-{names['size']}.py", "exec"), names)


def in_long_module(size):
    exec(compile("x = [1,\n 2]\n" * 2000 + "\n" * 700 + f"hold({size})", "long.py", "exec"))


def disown_thread():
    """Changes the id in this thread's state, as if that lay elsewhere."""
    ctypes.pythonapi.PyThreadState_Get.restype = ctypes.POINTER(ctypes.c_ulong)
    state = ctypes.pythonapi.PyThreadState_Get()
    state[state[:24].index(threading.get_ident())] = 1


def everywhere():
    for size in range(70000, 70040):  # often enough to be specialised
        recurse(size % 4, size)
        Shelf(size + 100)
    list(delegate(71001))
    asyncio.run(serve(71002))
    Shelf.größe(71004)
    Shelf.保持(71005)
    beneath_qsort(71006)
    sorted([71007], key=hold)
    json.dumps(Shelf, default=lambda _: hold(71008))
    in_long_module(71009)
    in_threads(72000, 4)
    in_passing_code(73000, 20)


print(0, flush=True)
for line in sys.stdin:
    print(json.dumps(eval(line)), flush=True)
