/* What is known of one process's allocations at one moment, however they were counted. */
#pragma once

#include "nmtbpf/analysis/heap_growth.h"
#include "nmtbpf/analysis/leaks.h"
#include "nmtbpf/analysis/small_objects.h"
#include "nmtbpf/ledger/ledger.h"

struct site_count {
    uint64_t id;
    uint16_t category;
    enum site_kind kind;
    enum stack_state stack;
    int64_t allocated_bytes, allocated_count;
    /* Of malloc sites alone: the mapping table knows what the others hold. */
    int64_t live_bytes, live_count, margin_bytes, mean_age_ms, at_peak_bytes;
};

struct alloc_snapshot {
    const char *mode;
    bool counts_calls; /* otherwise the malloc figures are unknown */
    bool lists_blocks; /* the kernel's tables have the live blocks, and not just samples */
    bool estimated;    /* the figures have margins, and no peaks */
    bool knows_peak;   /* its time, and the sites' bytes then */
    enum call_coverage coverage;
    /* As in a report. */
    int64_t estimated_since_ms, bursts, overhead_ppm, max_overhead_ppm, probe_hit_ns;

    struct malloc_counters total, categories[CATEGORY_ID_LIMIT];
    int64_t margin_bytes, category_margins[CATEGORY_ID_LIMIT];
    struct failure_counters failures; /* as counted, and never scaled up */
    VEC(struct site_count) sites;
    leak_suspect_list suspects; /* that the way of counting itself has found */
    struct growth_figures growth;
    struct object_evidence objects;
    bool wants_walks; /* it has growth to explain */
    uint32_t thread_rules_matched;
    uint64_t script_rules_matched[MAX_SCRIPT_RULES / 64];
    struct report *remarks; /* has nothing but losses and warnings */
};

struct alloc_snapshot *alloc_snapshot_create(void);
void alloc_snapshot_destroy(struct alloc_snapshot *snapshot);
