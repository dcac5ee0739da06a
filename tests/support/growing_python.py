"""Seeded services for tests/targets/python_growing.py, and the judging of a report on one."""

import json
import random
import re
from dataclasses import asdict, dataclass, field

from growing import between
from harness import KIB, MIB, TARGETS, functions, run
from puppets import started
from python_heaps import DEBIANS_PYTHON

PLACES = ["global", "attribute", "class", "deque", "closure", "default", "local", "memo", "buffer",
          "decref"]
KINDS = ["sessions", "records", "text"]
IMPORTS = ["asyncio", "decimal", "email.message", "http.server", "logging", "sqlite3", "unittest"]


@dataclass
class PythonService:
    place: str
    kind: str = "sessions"
    size: int = 7000
    per_second: float = 100
    saw_seconds: float = 0
    caches: list = field(default_factory=list)  # of kinds, sizes, counts and renewals a second
    requests_per_second: float = 100
    makes_cycles: bool = False
    ballast: int = 0
    imports: list = field(default_factory=list)

    @property
    def leaks(self):
        return self.place not in ("none", "saw")


def draw_cache(chance, kind, size):
    """Of up to 8 MB, whose entries last from a second to five minutes."""
    count = int(between(chance, 200 * KIB, 8 * MIB) / size) + 1
    return kind, size, count, min(count / between(chance, 1, 300), MIB / size)


def draw(seed):
    """A third have no leak. One in three has a full cache of the leak's own objects."""
    chance = random.Random(seed)
    place = chance.choice(["none", "none", "saw"] if seed % 3 == 0 else PLACES)
    kind = chance.choice(KINDS)
    size = int(between(chance, 100 if kind == "text" else 500, 32 * KIB))
    rate = between(chance, 100 * KIB, min(2 * MIB, 3000 * size))
    caches = [draw_cache(chance, chance.choice(KINDS), int(between(chance, 500, 32 * KIB)))
              for _ in range(chance.randint(0, 2))]
    if chance.random() < 1 / 3:
        caches.append(draw_cache(chance, kind, size))
    return PythonService(place, kind, size, rate / size, chance.uniform(2, 12), caches,
                         between(chance, 30, 1000), chance.random() < 0.5,
                         int(between(chance, 1000, 300000)),
                         chance.sample(IMPORTS, chance.randint(0, len(IMPORTS))))


def running(service):
    return started(DEBIANS_PYTHON, TARGETS / "python_growing.py", json.dumps(asdict(service)))


def true_rate(service):
    """Its resident memory also grows as its caches move to the arenas of their threads."""
    return service.per_second * float(run(
        DEBIANS_PYTHON, TARGETS / "python_growing.py", json.dumps(asdict(service)), "weigh"))


def names_of(report, finding):
    """For the holder and for the code, where it has them: whether that is the one that leaks."""
    names = [finding["holder"]] if finding["holder"] else []
    if finding["site"] is not None and not finding["pool"]:
        names.append(" ".join(functions(report["sites"][finding["site"]])))
    elif finding["owner"] and not finding["pool"]:
        # Small objects have no site. All callers share the functions that make them.
        names += re.findall(r"\b(LEAK_\w+|renew|saw|serve) at", finding["text"].partition(";")[0])
    return ["LEAK_" in name for name in names]


def is_right(service, report, finding):
    """What a missing decref leaks has no holder, and the finding must say so."""
    return any(names_of(report, finding)) or \
        (service.place == "decref" and "no pointer" in finding["text"])


def accused(service, report):
    return [finding["text"] for finding in report["findings"]
            if finding["kind"] in ("leak", "growth") and not all(names_of(report, finding)) or
            finding["kind"] == "leak" and not service.leaks and not finding["pool"]]
