"""What an inspection of a Python process takes, by the number of its objects."""

import json
import resource
import tempfile
from pathlib import Path

from harness import TARGETS, nmtbpf
from puppets import started
from python_heaps import DEBIANS_PYTHON
from results import Results

OBJECTS_A_SESSION = 126


def inspect(target, path):
    """Returns the processor time for each million objects, and how many there are."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = nmtbpf("inspect", "-p", target.pid, "--json", path)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert done.returncode == 0, done.stderr
    objects = json.loads(path.read_text())["objects"]
    assert objects["holders"][0]["path"] == "__main__.S"
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, objects["count"]


def main():
    results = Results("Inspecting Python's objects (processor time)")
    with started(DEBIANS_PYTHON, TARGETS / "python_objects.py") as target, \
            tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "objects.json"
        target.ask(f"gc.disable(), remember({1_000_000 // OBJECTS_A_SESSION})")
        small_seconds, small_count = inspect(target, path)
        target.ask(f"remember({4_000_000 // OBJECTS_A_SESSION})")
        seconds, count = inspect(target, path)
        peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    results.at_most(f"{count / 1e6:.1f} million objects", seconds, 5, "s")
    results.at_most("time for an object, against a fifth as many",
                    seconds / count / (small_seconds / small_count), 1.5, "x")
    results.show("memory for an object", peak_bytes / count, "B")
    results.finish()


if __name__ == "__main__":
    main()
