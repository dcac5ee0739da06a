"""The lines that hold the most at the peak, against memray's."""

import json
from collections import Counter

import pytest

from harness import TARGETS, launch, run
from python_heaps import conda_python
from stacks import malloc_sites

pytestmark = pytest.mark.runtimes
PYTHON, PROGRAM = conda_python("libraries"), TARGETS / "python_programs.py"
# Its own summary would add mappings, and so charge an arena to whoever needed one.
READ_PEAK = """import json, memray, sys
kinds, live = memray.AllocatorType, {}
for record in memray.FileReader(sys.argv[1]).get_allocation_records():
    if record.size >= 200 << 20 and record.allocator != kinds.MMAP:
        break
    if record.allocator == kinds.FREE:
        live.pop(record.address, None)
    elif record.allocator not in (kinds.MMAP, kinds.MUNMAP):
        live[record.address] = record
print(json.dumps([[record.size, record.stack_trace()] for record in live.values()]))"""


def by_line(blocks):
    """Of sizes, each with its Python frames. What imports take is left out: memray makes some."""
    lines = Counter()
    for size, frames in blocks:
        for function, file, line in frames:
            if "<frozen importlib" in file or function == "<module>":
                break
            if file == str(PROGRAM):
                lines[line] += size
                break
    return lines


@pytest.mark.parametrize("name", ["arrays", "tables", "web", "database", "codecs"])
def test_the_top_five_lines_agree(tmp_path, name):
    run(PYTHON, "-m", "memray", "run", "-q", "-o", tmp_path / "peak", PROGRAM, name)
    theirs = by_line(json.loads(run(PYTHON, "-c", READ_PEAK, tmp_path / "peak")))
    report = launch(tmp_path, PYTHON, PROGRAM, name)
    ours = by_line(
        (site["at_peak_bytes"], [(frame["function"], frame["file"], frame["line"])
                                 for frame in site["frames"]
                                 if not frame["module"] and frame["file"]])
        for site in malloc_sites(report))
    print(name, ours.most_common(5), theirs.most_common(5))
    assert dict(ours.most_common(5)) == pytest.approx(dict(theirs.most_common(5)), rel=0.1)
