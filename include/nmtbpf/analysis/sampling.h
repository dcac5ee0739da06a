/* Estimates what each site holds from bursts of samples. The heap's measured growth says how much,
 * and the blocks that outlive their burst say whose it is. Not for several threads at once. */
#pragma once

#include "nmtbpf/analysis/heap_growth.h"

/* One burst: a window in which allocations were recorded, then a watch on frees alone. */
struct burst {
    int64_t ended_ms;
    int64_t window_ns, window_cost_ns, window_allocations;
    int64_t watch_ns, watch_frees;
    bool long_watch;
};

/* A site's counters in the kernel, over the whole run. */
struct site_totals {
    uint64_t id;
    uint16_t category;
    int64_t allocated_bytes, allocated_count, freed_bytes, freed_count;
    /* Of blocks that outlived an earlier burst, and of those that outlived a long one. */
    uint32_t late_frees, later_frees;
};

struct site_estimate {
    uint64_t id;
    uint16_t category;
    int64_t live_bytes, live_count, margin_bytes;
    int64_t allocated_bytes, allocated_count;
    bool leaks; /* the rest is of use only then */
    int64_t bytes_per_second, margin_bytes_per_second, survivors;
};

enum growth_cause {
    GROWTH_NONE,
    GROWTH_TOO_EARLY,  /* the heap grows, and more bursts are needed */
    GROWTH_EXPLAINED,  /* by the survivors */
    GROWTH_AMID_CHURN, /* far more survives a burst than the heap grows by */
    GROWTH_UNSAMPLED,  /* far less does */
};

struct sampling_verdict {
    struct growth_figures growth;
    enum growth_cause cause;
    bool wants_long_watch;
    bool calls_understated; /* the windows may have slowed the target far more than was seen */
    int64_t sudden_bytes;   /* of the growth, beside its steady part: given to no site */
    int64_t margin_bytes;   /* of the sum over all sites */
};

/* What a request takes of the heap. */
enum size_rounding {
    ROUNDING_GLIBC,
    ROUNDING_SIZE_CLASSES,
};

double heap_footprint(enum size_rounding rounding, double bytes, double count);

struct sampling;

/* `sites` are the exact figures so far, which are carried over. */
struct sampling *sampling_create(int64_t at_ms, const struct site_totals *sites, size_t count);
void sampling_destroy(struct sampling *sampling);

void sampling_add_burst(struct sampling *sampling, const struct burst *burst,
                        const struct site_totals *sites, size_t count);
/* Works out every site's estimate afresh. */
struct sampling_verdict sampling_estimate(struct sampling *sampling, int64_t at_ms,
                                          enum size_rounding rounding,
                                          const struct growth_figures *growth);

/* These give what sampling_estimate last worked out. NULL for no such site, or past the end. */
const struct site_estimate *sampling_find_site(const struct sampling *sampling, uint64_t id);
const struct site_estimate *sampling_site_at(const struct sampling *sampling, size_t index);
