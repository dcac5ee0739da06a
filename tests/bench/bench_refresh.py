"""What one refresh of the live view costs, with the real tracker, on a target with many sites.

The figure is the processor time of all of nmtbpf's threads, divided by the refreshes that its own
history shows. So it also covers the paced scans and heap walks, which no refresh waits for.
"""

import json
import tempfile
import time
from pathlib import Path

from harness import Process, build
from results import Results
from rigs import thread_ms
from terminal import Terminal

INTERVAL_MS, MEASURED_SECONDS = 200, 4
FEW, MANY = 10_000, 100_000
# What is on the screen, the keys that lead there from the one before, and a text that shows it.
SCREENS = [("categories", "1", "CATEGORY"), ("all sites", "2", "SITES"),
           ("sites filtered, by change", "sss/turn_\r", "Esc Clear")]


def processor_ms(pid):
    """Of the thread that draws, and of all others."""
    spent = thread_ms(pid)
    return spent["live view"], spent.total() - spent["live view"]


def measure(sites):
    """For each screen, the milliseconds that a refresh takes in the view and in the tracker."""
    with tempfile.TemporaryDirectory() as folder, Terminal(folder, 160, 50) as terminal, \
            Process(build("many_stacks.c")) as target:
        target.ask("0")
        terminal.start("--mode", "exact", "-i", f"{INTERVAL_MS}ms", "-p", target.pid)
        terminal.wait_for("CATEGORY")
        target.ask(sites)
        terminal.press("2")
        terminal.wait_for(f"{sites:,} SITES")
        pid, rates = terminal.foreground_pid(), []
        for _, keys, text in SCREENS:
            terminal.type(keys)
            terminal.wait_for(text)
            time.sleep(2 * INTERVAL_MS / 1000)
            before, started = processor_ms(pid), time.monotonic()
            time.sleep(MEASURED_SECONDS)
            rates.append([(now - then) / (time.monotonic() - started)
                          for now, then in zip(processor_ms(pid), before)])
        terminal.run("wreport.json")
        terminal.wait_for("Saved")
        with open(Path(folder) / "report.json") as report:
            times = json.load(report)["history"]["time_ms"]
        terminal.press("q")
        terminal.wait_for_prompt()
    seconds = len(SCREENS) * MEASURED_SECONDS
    per_second = sum(at > times[-1] - seconds * 1000 for at in times) / seconds
    return [[rate / per_second for rate in pair] for pair in rates]


def main():
    results = Results("A refresh of the live view")
    few, many = measure(FEW), measure(MANY)
    for (screen, _, _), small, (view, tracker) in zip(SCREENS, few, many):
        results.show(f"{screen}, {FEW:,} sites", sum(small), "ms")
        results.at_most(f"{screen}, {MANY:,} sites", view + tracker, 50, "ms")
        results.show("  of which the view", view, "ms")
        results.at_most("  time for ten times the sites", (view + tracker) / sum(small), 15, "x")
    results.finish()


if __name__ == "__main__":
    main()
