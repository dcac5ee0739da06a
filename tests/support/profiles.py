"""Reads a pprof profile with Go's own tool."""

import re
import subprocess


def pprof_top(path, sample_type):
    """The profile's total, and each function's own amount."""
    done = subprocess.run(["go", "tool", "pprof", "-top", "-nodefraction=0",
                           *(["-unit=B"] if sample_type.endswith("space") else []),
                           f"-sample_index={sample_type}", path],
                          capture_output=True, text=True, check=True)
    rows = re.findall(r"^ *(\d+)B? +\S+% +\S+% +\S+ +\S+% +(.+)$", done.stdout, re.M)
    return (int(re.search(r"of (\d+)B? total", done.stdout)[1]),
            {name.removesuffix(" (inline)"): int(amount) for amount, name in rows})
