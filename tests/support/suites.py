"""Test suites for the gate: one that really runs, and made-up reports of any shape."""

import shutil
from pathlib import Path

import made_reports as made
from harness import build

CASES = {"plain": "# a b", "one": "# 1", "two": "# 1 2", "three": "# 1 2 3",
         "large": "# " + "word " * 2000}
MAKEFILE = """\
all:
check: $(addsuffix .run,$(wildcard cases/*)) $(addsuffix .test,$(wildcard test_*))
%.run:
\t"$(CURDIR)/decode" "$(CURDIR)/$*"
%.test:
\t./$* cases/plain
"""


def check_out(folder, *changes, cases=CASES, programs=()):
    """A project with a Makefile. `changes` are macros of ci_codec.c."""
    folder = Path(folder)
    (folder / "cases").mkdir(parents=True)
    for name in ("decode", *programs):
        shutil.copy(build("ci_codec.c", *(f"-D{change}" for change in changes)), folder / name)
    for name, text in cases.items():
        (folder / "cases" / name).write_text(text)
    (folder / "Makefile").write_text(MAKEFILE)
    return folder


def process(command, *sites, **more):
    """Its sites may be sizes, which `work` then holds."""
    sites = [made.site("app", size, "work", "main") if isinstance(size, int) else size
             for size in sites]
    return made.report(*sites, target={"command": command,
                                       "program": Path(command.split()[0]).name}, **more)


def suite(*processes, **more):
    """What --follow gives for a runner and these children."""
    children = [{**child, "target": {**child["target"], "pid": pid}}
                for pid, child in enumerate(processes, 2)]
    modules = [{"name": "make", "path": "/usr/bin/make"}]
    return process("make check", 5000, children=children, modules=modules, **more)
