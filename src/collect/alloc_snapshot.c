#include "nmtbpf/collect/alloc_snapshot.h"

struct alloc_snapshot *alloc_snapshot_create(void)
{
    struct alloc_snapshot *snapshot = mem_alloc(1, sizeof(*snapshot));

    snapshot->estimated_since_ms = snapshot->bursts = FIGURE_UNKNOWN;
    snapshot->overhead_ppm = snapshot->max_overhead_ppm = snapshot->probe_hit_ns = FIGURE_UNKNOWN;
    snapshot->remarks = report_create();
    return snapshot;
}

void alloc_snapshot_destroy(struct alloc_snapshot *snapshot)
{
    vec_free(&snapshot->sites);
    vec_free(&snapshot->suspects);
    shared_release(snapshot->objects.samples);
    report_release(snapshot->remarks);
    free(snapshot);
}
