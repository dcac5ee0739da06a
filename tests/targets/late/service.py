"""Holds small objects, strings and threads. Answers each line, a statement, with `answer`."""

import json
import mmap
import sqlite3
import sys
import threading

kept = []


def map_plainly(size):
    kept.append(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE))
    kept[-1].write(b"x" * size)


def warm_up():
    kept.extend({"id": n, "name": f"user {n}", "tags": [n] * 4} for n in range(150_000))
    kept.extend(json.dumps(kept[n:n + 50]) for n in range(0, 100_000, 50))
    database = sqlite3.connect(":memory:")
    database.execute("create table t as with recursive c(n) as (select 1 union all select n + 1 "
                     "from c where n < 50000) select n, hex(randomblob(40)) from c")
    kept.append(database)
    for _ in range(8):
        threading.Thread(target=threading.Event().wait, daemon=True).start()


print(0, flush=True)
for line in sys.stdin:
    answer = 0
    exec(line)
    print(answer, flush=True)
