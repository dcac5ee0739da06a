"""Builds a table and forks. Each line makes the child answer with its pid: "read" after it has
read a further tenth of the table, "grow" after it has made as much of its own."""

import os
import sys

TENTH = 40000
table = [f"{number:0120}" for number in range(10 * TENTH)]
own, done = [], 0
if os.fork():
    os.wait()
    os._exit(0)
for line in sys.stdin:
    if line == "read\n":
        sum(map(len, table[done:done + TENTH]))
        done += TENTH
    elif line == "grow\n":
        own.append(b"x" * (7 << 20))
    print(os.getpid(), flush=True)
os._exit(0)
