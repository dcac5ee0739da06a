"""Reads Prometheus's text format, once promtool has found no fault with it."""

import re
import subprocess

from harness import TIMEOUT

SAMPLE = re.compile(r"nmtbpf_(\w+)(?:\{(.*)\})? (\S+)")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


def promtool(*args, **options):
    done = subprocess.run(["promtool", *map(str, args)], capture_output=True, text=True,
                          timeout=TIMEOUT, **options)
    assert done.returncode == 0, done.stdout + done.stderr


class Metrics:
    def __init__(self, text, lint=True):
        if lint:
            promtool("check", "metrics", input=text)
        lines = [line for line in text.splitlines() if not line.startswith("#")]
        series = [line.rpartition(" ")[0] for line in lines]
        assert len(set(series)) == len(series)
        self.samples = [
            (name, {key: re.sub(r"\\(.)", r"\1", text) for key, text in LABEL.findall(labels)},
             float(value))
            for name, labels, value in (SAMPLE.fullmatch(line).groups("") for line in lines)]

    def select(self, name, **wanted):
        return [(labels, value) for found, labels, value in self.samples
                if found == name and wanted.items() <= labels.items()]

    def value(self, name, **wanted):
        """Of the one such series; None if there is none."""
        found = self.select(name, **wanted)
        assert len(found) <= 1, found
        return found[0][1] if found else None

    def by(self, name, label, **wanted):
        return {labels[label]: value for labels, value in self.select(name, **wanted)}
