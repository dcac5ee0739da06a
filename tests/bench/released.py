"""The last release, for the benchmarks that must not be slower than it."""

import os
import subprocess
from pathlib import Path

from harness import BUILD, ROOT

COMMIT = "5a23a4a"


def released_nmtbpf():
    """The path of its binary: NMTBPF_RELEASED, or else one that is built from the git history."""
    if path := os.environ.get("NMTBPF_RELEASED"):
        return Path(path)
    tree = BUILD / f"released-{COMMIT}"
    if not (tree / "build" / "nmtbpf").exists():
        tree.mkdir(parents=True, exist_ok=True)
        archive = subprocess.run(["git", "-C", ROOT, "archive", COMMIT], stdout=subprocess.PIPE,
                                 check=True)
        subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
        subprocess.run(["make", "-s", f"-j{os.cpu_count()}", "-C", tree], check=True,
                       env={**os.environ, "MAKEFLAGS": ""})
    return tree / "build" / "nmtbpf"
