/* What an inspection spends: it reports progress, lets the caller pace or end the work, and gives
 * up before it takes more memory than is to spare. */
#pragma once

#include "nmtbpf/heap/heap.h"

/* Work is counted in units that cost about as much as copying a byte. */
#define WORK_PER_TICK (1 << 20)
#define BLOCK_WORK 64

struct effort {
    const struct heap_walk_options *caller;
    const char *step;
    uint64_t done, total, work;
    uint64_t heap_bytes; /* progress is told as a part of these */
    int64_t most_bytes, first_resident_bytes, looked_ms;
    int failure; /* -ECANCELED, -ENOMEM, -ESRCH and the like; once set, all work ends */
};

/* `most_bytes` is as in inspect_options. */
struct effort effort_begin(const struct heap_walk_options *caller, int64_t most_bytes);
/* The caller's options, for a walk that lists its blocks and spends this effort. */
struct heap_walk_options effort_walk_options(struct effort *effort);
/* How much more memory may be taken. */
int64_t effort_spare_bytes(const struct effort *effort);

/* `total` is the work that it is expected to take. */
void effort_step(struct effort *effort, const char *step, uint64_t total);
bool effort_tick(struct effort *effort);
void effort_wait_until(struct effort *effort, int64_t until_ms);

/* False once the work should end. */
static inline bool effort_spend(struct effort *effort, uint64_t work)
{
    effort->work += work;
    return effort->work < WORK_PER_TICK ? !effort->failure : effort_tick(effort);
}
