"""Prints a benchmark's figures beside their targets, and fails the run on a miss."""

import sys


class Results:
    def __init__(self, title):
        self.missed = False
        print(f"\n== {title}", flush=True)

    def show(self, what, value, unit=""):
        self._print(what, value, unit, "")

    def at_most(self, what, value, limit, unit=""):
        self._judge(what, value, unit, value <= limit, f"at most {limit:.4g}")

    def at_least(self, what, value, limit, unit=""):
        self._judge(what, value, unit, value >= limit, f"at least {limit:.4g}")

    def finish(self):
        sys.exit(1 if self.missed else 0)

    def _judge(self, what, value, unit, met, target):
        self.missed |= not met
        self._print(what, value, unit, f"{'met' if met else 'MISSED'}: {target}")

    @staticmethod
    def _print(what, value, unit, verdict):
        print(f"{what:<62} {value:>10.3f} {unit:<6} {verdict}".rstrip(), flush=True)
