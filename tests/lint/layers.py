"""layers.py [ROOT]: fails if a folder of src/ or include/ includes one that is not below it."""

import os
import re
import sys
from pathlib import Path

# The lowest first. Folders that share a line do not include each other.
LAYERS = """
    abi
    base
    target model
    elf
    unwind symbolize owner
    probe
    runtime heap
    ledger
    inspect host
    analysis
    output
    record
    subject
    collect
    account
    control
    cli
"""
HEIGHTS = {folder: height for height, line in enumerate(LAYERS.splitlines())
           for folder in line.split()}
INCLUDE = re.compile(r'\s*#\s*include\s*["<](nmtbpf/.*|.*\.\./.*)[">]')


def folder_of(path):
    return re.sub(r"^(src|include/nmtbpf)/", "", os.path.normpath(path)).split("/")[0]


def faults(root):
    for file in sorted([*root.glob("src/**/*.[ch]"), *root.glob("include/**/*.h")]):
        path = file.relative_to(root)
        own = folder_of(path)
        if own not in HEIGHTS:
            yield f"{path}: give {own}/ a place among the LAYERS of {Path(__file__).name}"
            continue
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if found := INCLUDE.match(line):
                base = Path("include") if found[1].startswith("nmtbpf/") else path.parent
                other = folder_of(base / found[1])
                if other != own and HEIGHTS.get(other, sys.maxsize) >= HEIGHTS[own]:
                    yield f"{path}:{number}: {own}/ includes {other}/, which is not below it"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(*sys.argv[1:]))) or 0)
