/* Every call is probed, so the kernel's counters are the answer. */
#include "collector.h"

static void start(struct collector *collector, int64_t now_ns)
{
    (void)now_ns;
    collector->port.set_part(collector->port.context, PART_ALLOCATIONS, true);
    collector->port.set_part(collector->port.context, PART_FREES, true);
}

static void snapshot(const struct collector *collector, struct alloc_snapshot *out)
{
    (void)collector;
    out->mode = "exact";
    out->lists_blocks = true;
}

const struct collector_ops exact_collector = {"exact", .counts_calls = true, .start = start,
                                              .snapshot = snapshot};
