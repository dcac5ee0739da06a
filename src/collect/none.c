/* No probes on the allocator. */
#include "collector.h"

static void snapshot(const struct collector *collector, struct alloc_snapshot *out)
{
    (void)collector;
    out->mode = "maps";
}

const struct collector_ops none_collector = {"maps", .snapshot = snapshot};
