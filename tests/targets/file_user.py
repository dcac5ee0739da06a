"""Answers each line, a Python expression, with its value. SIGIO kills it, as it does by default."""

import _ctypes
import ctypes
import fcntl
import mmap
import os
import sys

descriptors, libraries, mappings = {}, {}, []


def hold(path):
    descriptors[path] = os.open(path, os.O_RDONLY)


def map_file(path, prot=mmap.PROT_READ, flags=mmap.MAP_SHARED):
    mappings.append(mmap.mmap(descriptors[path], 0, flags=flags, prot=prot))


def map_code(path):
    map_file(path, mmap.PROT_READ | mmap.PROT_EXEC, mmap.MAP_PRIVATE)


def lease(path):
    try:
        fcntl.fcntl(descriptors[path], fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except BlockingIOError:
        return False
    return True


def has_lease(path):
    return fcntl.fcntl(descriptors[path], fcntl.F_GETLEASE) == fcntl.F_WRLCK


def load(path):
    libraries[path] = ctypes.CDLL(path)


def allocate(path, size):
    libraries[path].exported_function(size)


def unload(path):
    _ctypes.dlclose(libraries.pop(path)._handle)


def use_from_memory(path, size):
    with open(path, "rb") as source, open(os.memfd_create("plugin"), "wb", buffering=0) as copy:
        copy.write(source.read())
        name = f"/proc/self/fd/{copy.fileno()}"
        load(name)
        allocate(name, size)
        unload(name)


for line in sys.stdin:
    print(eval(line), flush=True)
