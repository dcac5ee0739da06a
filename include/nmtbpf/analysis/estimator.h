/* Estimates who makes a heap grow. The heap says which sizes grow and how fast; samples say who
 * allocates blocks of those sizes that stay. Not for several threads at once. */
#pragma once

#include "nmtbpf/analysis/heap_growth.h"
#include "nmtbpf/analysis/leaks.h"

/* One burst: a window in which allocations were recorded, then a watch on frees alone. */
struct burst {
    int64_t ended_ms;
    int64_t window_ns, window_cost_ns, window_frees;
    int64_t watch_ns, watch_cost_ns, watch_frees;
    int64_t window_pause_ns, watch_pause_ns; /* the long stretches of those without a free */
    bool is_focused;
    struct class_set focus;
};

/* A site's counters in the kernel, when counting every call came to an end. */
struct site_totals {
    uint64_t id;
    uint16_t category;
    int64_t allocated_bytes, allocated_count, freed_bytes, freed_count;
};

/* The samples of one site and one class of requests, since they were last taken. */
struct cohort_sample {
    uint64_t site_id;
    uint32_t size_class;
    struct cohort_counters counters;
};

/* What has been sampled since the last time. */
struct harvest {
    VEC(struct cohort_sample) cohorts;
    const struct burst *burst;         /* that has just ended, or NULL */
    int64_t probed_ns[SAMPLE_SOURCES]; /* for how long the sources that are no bursts were on */
};

/* The samples of one site and one class of blocks that an inspection has found under one holder,
 * as one type. */
struct placement {
    uint64_t site_id;
    uint32_t size_class;
    int64_t count;
    /* In bytes a second: of that holder's type, and of all that grow no faster. INFINITY where it
     * is not known. */
    double growth;
};

struct placements {
    VEC(struct placement) samples;
    double growth; /* of all holders that grow, between the same inspections */
};

struct site_estimate {
    uint16_t category;
    int64_t live_bytes, live_count, margin_bytes;
    int64_t allocated_bytes, allocated_count;
};

/* What to sample next. */
struct estimator_wishes {
    struct class_set focus;
    double blocks_per_second; /* of the slowest group in it; 0 without a focus */
    double all_blocks_per_second, frees_per_second;
    bool is_in_doubt; /* of who makes some group grow */
    bool wants_detours;
};

struct estimator_verdict {
    struct growth_figures growth;
    struct estimator_wishes wishes;
    bool calls_understated;    /* the windows may have slowed the target far more than was seen */
    int64_t unexplained_bytes; /* of the growth: any site may hold them */
    int64_t margin_bytes;      /* of the sum over all sites */
};

struct estimator;

/* `sites` are the exact figures so far, which are carried over. `growth` outlasts it. */
struct estimator *estimator_create(struct heap_growth *growth, int64_t at_ms,
                                   const struct site_totals *sites, size_t count);
void estimator_destroy(struct estimator *estimator);

void estimator_add(struct estimator *estimator, int64_t at_ms, const struct harvest *harvest);
/* Takes them, in place of the last. */
void estimator_place(struct estimator *estimator, struct placements placements);
/* Works out every site's estimate afresh. */
void estimator_estimate(struct estimator *estimator, int64_t at_ms,
                        const struct size_rounding *rounding, struct estimator_verdict *verdict);

/* These give what estimator_estimate last worked out. NULL for no such site, or past the end. */
const struct site_estimate *estimator_find_site(const struct estimator *estimator, uint64_t id);
const struct site_estimate *estimator_site_at(const struct estimator *estimator, size_t index);
/* Appends the sites that may be behind each group. */
void estimator_suspects(const struct estimator *estimator, leak_suspect_list *suspects);
