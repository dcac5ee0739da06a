"""The project's own checks in `make lint` can fail."""

import subprocess
import sys

import pytest

from harness import ROOT, TIMEOUT, run


def lint(script, *args):
    return subprocess.run([sys.executable, ROOT / "tests" / "lint" / script, *args], check=False,
                          capture_output=True, text=True, timeout=TIMEOUT)


@pytest.mark.parametrize("file, header, complaint", [
    ("src/output/live/a.c", "nmtbpf/model/report.h", ""),
    ("src/output/live/a.c", "../wording.h", ""),
    ("src/model/a.c", "nmtbpf/output/html.h", "src/model/a.c:1: model/ includes output/"),
    ("src/model/a.c", "../output/wording.h", "model/ includes output/"),
    ("include/nmtbpf/ledger/a.h", "nmtbpf/analysis/leaks.h", "ledger/ includes analysis/"),
    ("src/new/a.c", "stdio.h", "give new/ a place"),
])
def test_a_folder_includes_only_what_lies_below_it(tmp_path, file, header, complaint):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f'#include "{header}"\n')
    done = lint("layers.py", tmp_path)
    assert done.returncode == bool(complaint) and complaint in done.stderr


def test_a_circle_of_calls_is_found_and_named(tmp_path):
    for name, callee in "ab", "bc", "ca":
        run("gcc", "-xc", "-c", "-o", tmp_path / f"{name}.o", "-",
            input=f"void {callee}(void); void {name}(void) {{ {callee}(); }}")
    objects = sorted(tmp_path.glob("*.o"))
    assert lint("circles.py", *objects[:2]).returncode == 0
    done = lint("circles.py", *objects)
    assert done.returncode == 1 and f"{objects[2]} uses a of {objects[0]}" in done.stderr
