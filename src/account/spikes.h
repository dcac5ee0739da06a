/* Watches a process's resident bytes between refreshes, without probes and without its mmap lock.
 */
#pragma once

#include "nmtbpf/model/history.h"
#include "nmtbpf/target/target.h"

struct spike_watch {
    const struct target *target;
    int64_t period_ns, shared_period_ns, due_ns;
    struct spike highest;                             /* since the last refresh; at a now_ms */
    int64_t taken_ms, taken_bytes, kernel_peak_bytes; /* at the last refresh; 0 before the first */
};

struct spike_watch spike_watch_create(const struct target *target, bool is_child);
/* Keeps the reads of many children as few as those of a few. */
void spike_watch_share(struct spike_watch *watch, size_t processes);
/* Reads if that is due. Returns when it next is. */
int64_t spike_watch_tick(struct spike_watch *watch, int64_t now_ns);
/* Also asks for the kernel's own peak, which goes with the process. */
void spike_watch_catch_up(struct spike_watch *watch);
/* At a refresh: the highest moment since the last one if that has passed, or else zeros. */
struct spike spike_watch_take(struct spike_watch *watch);
