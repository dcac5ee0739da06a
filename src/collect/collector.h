/* One way of counting. A collector reaches the kernel through its port alone and is given the time,
 * so a test can stand in for both. A new one is a file and a line in registry.c. */
#pragma once

#include "nmtbpf/analysis/estimator.h"
#include "nmtbpf/base/pacer.h"
#include "nmtbpf/collect/collection.h"

#define NS_PER_MS 1000000LL
#define SECOND_MS 1000
#define MINUTE_MS 60000

/* In the order of attaching, so that no call is entered that cannot be seen to return. */
enum probe_part {
    PART_LASTING, /* gates and JITs */
    PART_MAPPINGS,
    PART_SPLITS, /* on demand, and only ever beside PART_MAPPINGS */
    PART_ALLOCATIONS,
    PART_FREES, /* realloc's entry is among these */
    PART_DETOURS,
    PROBE_PARTS,
};

typedef VEC(struct site_totals) site_totals_list;

struct collector_port {
    void *context;
    volatile struct process_state *state;
    int64_t block_clock_ns; /* the time from which a block's born_ms counts */
    struct notes *notes;

    /* Returns the time afterwards: attaching is slow. */
    int64_t (*set_part)(void *context, enum probe_part part, bool on);
    /* Whether the parts that were turned off are gone. */
    bool (*is_settled)(void *context);
    struct probe_cost (*cost)(void *context);
    void (*read_sites)(void *context, site_totals_list *sites);
    void (*take_samples)(void *context, struct harvest *harvest);
    /* Deletes the blocks that were born before state->window_ms. */
    void (*retire_blocks)(void *context);
};

struct collector {
    /* Together they are the way of counting, which a step may swap for another. */
    const struct collector_ops *ops;
    void *self;

    struct collector_port port;
    double limit; /* of one core */
    struct budget *budget;
    const struct budget_member *member; /* with a budget */
    uint32_t max_blocks;
    int64_t started_ms;
    const struct size_rounding *rounding; /* the allocator's */
    struct heap_growth *growth;
    double pools_rate; /* in bytes a second, of the growth of an interpreter's own heap */
};

struct collector_ops {
    const char *name;
    bool counts_calls, keeps_to_limit;
    bool only_samples; /* of the calls that it counts */

    /* Corrects a snapshot that holds the kernel's counters. */
    void (*snapshot)(const struct collector *collector, struct alloc_snapshot *out);

    /* The rest is optional. */
    void (*start)(struct collector *collector, int64_t now_ns);
    /* Returns when it is next due, or INT64_MAX. */
    int64_t (*step)(struct collector *collector, int64_t now_ns);
    /* `growth` has a new measurement. */
    void (*observe)(struct collector *collector, int64_t now_ns);
    /* An inspection has found the holders of its samples. It takes the placements. */
    void (*place)(struct collector *collector, int64_t now_ns, struct placements placements);
    /* Its probes are about to be taken away for a while. */
    void (*interrupt)(struct collector *collector, int64_t now_ns);
    void (*release)(struct collector *collector);
};

/* A part of the limit, which can be saved up for `savings_ms` and starts with that much. */
static inline struct pacer collector_budget(const struct collector *collector, double share,
                                            int64_t savings_ms, int64_t now_ns)
{
    int64_t one_part_in = MAX((int64_t)(1 / (share * collector->limit)), 1);

    return (struct pacer){one_part_in, savings_ms * NS_PER_MS / one_part_in,
                          now_ns - savings_ms * NS_PER_MS};
}

static inline double groups_rate(const struct growth_figures *growth)
{
    double rate = 0;

    for (size_t i = 0; i < growth->group_count && !growth->only_trades; i++)
        rate += growth->groups[i].rise.rate;
    return rate;
}

/* Gives `growth` a measurement. */
static inline void collector_observe(struct collector *collector, int64_t now_ns,
                                     const struct heap_measure *measure)
{
    const struct collector_ops *ops = collector->ops;
    double counted = heap_footprint(collector->rounding, (double)measure->counted_bytes,
                                    (double)measure->counted_blocks);

    heap_growth_observe(collector->growth, measure,
                        ops->counts_calls && !ops->only_samples ? (int64_t)counted
                                                                : FIGURE_UNKNOWN);
    if (ops->observe)
        ops->observe(collector, now_ns);
}

extern const struct collector_ops none_collector, exact_collector, burst_collector, auto_collector;
