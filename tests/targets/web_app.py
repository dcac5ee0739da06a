"""A WSGI application for gunicorn. Each answer is the worker's pid.

/leak/N loses N bytes of malloc, /keep/N adds them to a list, /churn/N takes and frees them, and
/touch changes the reference count of each object in TABLE, which has WEB_APP_TABLE entries."""

import ctypes
import os

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
TABLE = [str(number) * 8 for number in range(int(os.environ.get("WEB_APP_TABLE", 0)))]
KEPT = []


def leak(size):
    ctypes.memset(libc.malloc(size), 1, size)


def keep(size):
    KEPT.append(b"k" * size)


def churn(size):
    return len(b"c" * size)


def touch(_):
    return sum(len(entry) for entry in TABLE)


def application(environ, start_response):
    _, name, size, *_ = f"{environ['PATH_INFO']}/0".split("/")
    if name:
        {"leak": leak, "keep": keep, "churn": churn, "touch": touch}[name](int(size))
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [str(os.getpid()).encode()]
