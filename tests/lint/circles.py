"""circles.py OBJECT...: fails if the objects use each other's symbols in a circle."""

import graphlib
import subprocess
import sys


def symbols(path, which):
    return subprocess.run(["nm", "--extern-only", "--just-symbols", which, path], check=True,
                          stdout=subprocess.PIPE, text=True).stdout.split()


def circle(objects):
    homes = {name: path for path in objects for name in symbols(path, "--defined-only")}
    uses = {path: {homes[name]: name for name in symbols(path, "--undefined-only") if name in homes}
            for path in objects}
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        files = error.args[1][::-1]
        return ["A circle of calls:", *(f"  {user} uses {uses[user][home]} of {home}"
                                        for user, home in zip(files, files[1:]))]
    return []


if __name__ == "__main__":
    sys.exit("\n".join(circle(sys.argv[1:])) or 0)
