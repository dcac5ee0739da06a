"""What the tests and the benchmark of inspections share."""

import json
from contextlib import contextmanager

from harness import Process, build, nmtbpf

ALLOCATORS = {"glibc": "", "jemalloc": "libjemalloc.so.2", "mimalloc": "libmimalloc.so.2",
              "tcmalloc": "libtcmalloc_minimal.so.4"}


def inspect(target, *options):
    """The JSON of `nmtbpf inspect`."""
    done = nmtbpf("inspect", "-p", target.pid, "--json", "-", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def counts(types):
    return {entry["name"]: entry["count"] for entry in types}


def holder(objects, path):
    found = [entry for entry in objects["holders"] if entry["path"] == path]
    assert found, f"no {path} among {[entry['path'] for entry in objects['holders']]}"
    return found[0]


@contextmanager
def hoard(seed, steps, allocator="glibc", program=None):
    """Yields tests/targets/hoard.cpp, with its own account of what it holds as `truth`."""
    with Process(program or build("hoard.cpp"), seed, steps,
                 env={"LD_PRELOAD": ALLOCATORS[allocator]}) as target:
        target.truth = json.loads(target.read_line())
        target.header_bytes = 8 if allocator == "glibc" else 0
        yield target


def true_bytes(target):
    return {path: usable + count * target.header_bytes
            for path, (count, usable) in target.truth["holders"].items()}


def share_rightly_held(target, objects):
    """What one holder has too much, another lacks, so only the lack is counted."""
    truth = true_bytes(target)
    found = dict.fromkeys(truth, 0)
    for entry in objects["holders"]:
        path = entry["path"].split()[0]
        found[path] = found.get(path, 0) + entry["bytes"]
    return sum(min(found[path], size) for path, size in truth.items()) / sum(truth.values())


@contextmanager
def restless(*commands, allocator="glibc", is_low=False):
    """With `is_low`, glibc's heap lies at the same few megabytes in every run."""
    command = ["setarch", "-R", build("restless.cpp", "-no-pie")] if is_low \
        else [build("restless.cpp")]
    env = {"LD_PRELOAD": ALLOCATORS[allocator], **({"MALLOC_ARENA_MAX": "1"} if is_low else {})}
    with Process(*command, env=env) as target:
        target.read_line()
        for command in commands:
            target.ask(command)
        yield target
