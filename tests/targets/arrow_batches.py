"""Makes many arrays in Arrow's pool, and keeps a few. Answers with the pool's live bytes."""

import sys

import pyarrow

pool = pyarrow.mimalloc_memory_pool()
print(0, flush=True)
for line in sys.stdin:
    if line == "release\n":
        pool.release_unused()
    else:
        kept = [pyarrow.repeat(i, 20000, pool) for i in range(1200)][::40]
    print(pool.bytes_allocated(), flush=True)
