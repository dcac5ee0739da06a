"""Reads commands out of the manual's pages, and holds real output against what they show."""

import re
import shlex
import subprocess

from harness import NMTBPF, ROOT, TIMEOUT, environment

# What differs from run to run: paths, addresses, clock times, sizes, durations and counts.
FIGURE = (r"(?<![\w>])/[\w./-]+|0x[0-9a-f]+|\d\d:\d\d:\d\d(?: [A-Z]{3,5}\b)?|"
          r"(?<![A-Za-z_\d])[~<]?\d+(?:\.\d+)?"
          r"(?: ?[KMG]?B\b|(?:[KMG]|ms|s|m ?\d+s|m|h ?\d+m|h)\b)?")
# A line of source is no figure: a page that shows one must be renewed when it moves.
SOURCE_LINE = r"\w+\.(?:c|java|js|py):\d+"
PLACEHOLDERS = {"PID": "1", "$PID": "1", "TIME": "10s", "SIZE": "10MiB"}


def blocks(page, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.M | re.S)


def session(page):
    """Each command of its console blocks, with the output that is shown."""
    return re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")),
                      re.M)


def shape(text):
    return re.sub(f"({SOURCE_LINE})|{FIGURE}", lambda match: match[1] or "#",
                  " ".join(text.split()))


def missing_lines(shown, output):
    """`…` stands for anything. Rows are sorted by size, so their order may differ."""
    whole = shape(output)
    return [part for part in re.split("[…\n]", shown) if shape(part) not in whole]


def run_in(folder, command, under=(), **variables):
    """As typed by root, with the nmtbpf that is being tested."""
    env = environment({"MAKEFLAGS": "", "LC_ALL": "C.UTF-8",
                       **{name: str(value) for name, value in variables.items()}})
    env["PATH"] = f"{NMTBPF.parent}:{env['PATH']}"
    return subprocess.run([*under, "bash", "-o", "pipefail", "-c",
                           f'sudo() {{ "$@"; }}\n{command}'], cwd=folder, env=env, text=True,
                          stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, timeout=3 * TIMEOUT)


def follow(name, folder, **settings):
    """Runs the page's commands. `pytest -s` prints their output, from which to renew it."""
    steps = session(ROOT / name)
    assert any(shown for _, shown in steps), f"{name} shows no output"
    faults = []
    for command, shown in steps:
        done = run_in(folder, command, **settings)
        print(f"$ {command}\n{done.stdout}")
        assert done.returncode == 0, f"{command}\n{done.stdout}"
        faults += missing_lines(shown, done.stdout)
    assert not faults, f"{name} shows lines that were not printed: {faults}"


def invocations(page):
    """The arguments of each nmtbpf command, in code blocks and in the prose."""
    text = page.read_text().replace("\\\n", " ")
    fenced = r"^ *```(\w*)\n(.*?)^ *```"
    lines = re.findall(r"`([^`]+)`", re.sub(fenced, "", text, flags=re.M | re.S))
    for language, block in re.findall(fenced, text, re.M | re.S):
        lines += re.findall(r"^\$ (.*)" if language == "console" else ".+", block, re.M)
    for line in lines:
        if found := re.search(r"(?:^|\s)nmtbpf\s+(\S.*)", line, re.S):
            lexer = shlex.shlex(found[1], posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            words = [*lexer, ";"]
            end = next(at for at, word in enumerate(words) if set(word) <= set("|&;>"))
            yield [PLACEHOLDERS.get(word, word) for word in words[:end] if word != "…"]
