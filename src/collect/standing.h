/* The probes that stay on between bursts, for as long as they are cheap: those on the mapping
 * calls, and those on the ways out of the allocator's fast path. */
#pragma once

#include "collector.h"

#include "nmtbpf/base/pacer.h"
#include "nmtbpf/base/series.h"

/* The clock and the meter at one moment. */
struct reading {
    int64_t at_ns;
    struct probe_cost cost;
};

struct standing {
    const struct collector *collector;
    struct reading last;
    struct series mapping_costs;
    int64_t mappings_cost_ns;
    int64_t mappings_due_ms; /* 0 while their probes are on */
    struct pacer idle_detours;
    bool has_detours;
    int64_t probed_ns[SAMPLE_SOURCES];
};

void standing_start(struct standing *standing, const struct collector *collector,
                    struct reading now);
/* Charges what they have cost since the last call, and turns them on and off. Without `is_resting`
 * the meter has also counted a burst. `wanted` pays for the detours while they are wanted, and is
 * otherwise NULL. */
void standing_step(struct standing *standing, struct reading now, bool is_resting,
                   struct pacer *wanted);
/* Moves the time for which they were on into the harvest. */
void standing_harvest(struct standing *standing, struct harvest *harvest);
