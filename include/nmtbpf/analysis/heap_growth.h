/* How much a process's heap has grown since tracking began, from measurements that need no probe.
 * Not for several threads at once. */
#pragma once

#include "nmtbpf/model/report.h"

/* The better one first: a leak can fill free memory that was resident already. */
enum heap_gauge {
    GAUGE_USED,     /* whole blocks, by a walk */
    GAUGE_RESIDENT, /* the allocator's mappings, with what is swapped out */
    HEAP_GAUGES,
};

struct growth_figures {
    double bytes, margin_bytes; /* by the trend, where there is one, and not by the heap's swings */
    double spike_bytes;         /* how far the heap is above that now, if that is no mere swing */
    bool growing;               /* steadily, and still; the rest is of use only then */
    double bytes_per_second, margin_bytes_per_second;
    int64_t span_ms;
};

struct heap_growth;

struct heap_growth *heap_growth_create(void);
void heap_growth_destroy(struct heap_growth *growth);

/* `tracked_bytes` is what the blocks allocated since the start take of the heap, while every call
 * is counted; afterwards it is FIGURE_UNKNOWN. A measurement may be given again. */
void heap_growth_observe(struct heap_growth *growth, enum heap_gauge gauge, int64_t at_ms,
                         int64_t bytes, int64_t tracked_bytes);
/* Calls are no longer counted, and this was the last that was known. */
void heap_growth_leave_exact(struct heap_growth *growth, int64_t tracked_bytes);
/* Steady growth is taken to have gone on from the last measurement until `at_ms`. */
struct growth_figures heap_growth_figures(const struct heap_growth *growth, int64_t at_ms);
