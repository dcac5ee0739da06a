"""Seeded services for tests/targets/growing.c, and the judging of a report on one."""

import math
import random
from contextlib import contextmanager
from dataclasses import dataclass, field

from harness import KIB, MIB, build, functions
from puppets import started

SHAPES = ["none", "blocks", "shared", "realloc", "doubling", "mappings", "saw", "spread"]
ALLOCATORS = {"glibc": "", "jemalloc": "libjemalloc.so.2", "mimalloc": "libmimalloc.so.2",
              "tcmalloc": "libtcmalloc_minimal.so.4"}


@dataclass
class Flow:
    least: int
    most: int
    per_second: float
    life_ms: int = 0
    at_random: bool = False


@dataclass
class Service:
    shape: str
    leak: Flow
    churns: list = field(default_factory=lambda: [Flow(32, 432, 200000, 10)])
    allocator: str = "glibc"
    threads: int = 1
    paths: int = 1
    gust_ms: int = 0
    all_gust: bool = False

    @property
    def leaks(self):
        return self.shape not in ("none", "saw")


def between(chance, least, most):
    """Each factor is as likely as any other."""
    return math.exp(chance.uniform(math.log(least), math.log(most)))


def draw_sizes(chance, size):
    return int(size), int(size * chance.choice([1, 1, 1.5]))


def draw_churn(chance, size):
    """Of up to 40 MB in up to 100,000 blocks, and up to 30 MB a second."""
    life_ms = between(chance, 1, 300000)
    blocks = min(40 * MIB / size, 100000)
    most = min(blocks * 1000 / life_ms, 30 * MIB / size, 50000)
    return Flow(*draw_sizes(chance, size), between(chance, most / 30, most), int(life_ms),
                chance.random() < 0.5)


def draw(seed):
    """A third have no leak. One in three has churn of the leak's own size."""
    chance = random.Random(seed)
    shape = chance.choice(["none", "none", "saw"] if seed % 3 == 0 else
                          ["blocks"] * 6 + ["shared", "realloc", "doubling", "mappings"])
    size = between(chance, *{"realloc": (64, 16 * KIB), "doubling": (64, 16 * KIB),
                             "shared": (16, 64 * KIB), "saw": (64, 64 * KIB),
                             "mappings": (16 * KIB, 16 * MIB)}.get(shape, (16, 16 * MIB)))
    rate = between(chance, max(100 * KIB, size / 5), min(4 * MIB, 20000 * size))
    leak = Flow(*draw_sizes(chance, size), rate / size,
                chance.randint(2000, 12000) * (shape == "saw"))
    churns = [Flow(32, 432, between(chance, 50000, 400000), int(between(chance, 1, 100)))]
    churns += [draw_churn(chance, between(chance, 16, MIB)) for _ in range(chance.randint(1, 3))]
    if chance.random() < 1 / 3:
        churns.append(draw_churn(chance, size))
    return Service(shape, leak, churns, chance.choice(list(ALLOCATORS)),
                   chance.choice([1, 1, 2, 4]), chance.choice([1, 1, 4, 64, 1024]),
                   chance.randint(2000, 6000) * (chance.random() < 0.2), chance.random() < 0.5)


@contextmanager
def running(service):
    with started(build("growing.c"), env={"LD_PRELOAD": ALLOCATORS[service.allocator]}) as target:
        for churn in service.churns:
            target.ask(f"churn {churn.least} {churn.most} {round(1000 * churn.per_second)} "
                       f"{churn.life_ms} {churn.at_random:d}")
        leak = service.leak
        target.ask(f"leak {SHAPES.index(service.shape)} {leak.least} {leak.most} "
                   f"{round(1000 * leak.per_second)} {service.paths} {leak.life_ms}")
        target.ask(f"start {service.threads} {service.gust_ms} {service.all_gust:d}")
        yield target


def true_rate(service):
    return service.leak.per_second * (service.leak.least + service.leak.most) / 2


def is_right(report, finding):
    """Whether a leak finding's site is in the function that leaks."""
    return finding["site"] is not None and \
        any(name.startswith("LEAK_") for name in functions(report["sites"][finding["site"]]))


def accused(report):
    """The innocent functions that leak findings name."""
    return [functions(report["sites"][finding["site"]])[0] for finding in report["findings"]
            if finding["kind"] == "leak" and finding["site"] is not None and
            not is_right(report, finding)]
