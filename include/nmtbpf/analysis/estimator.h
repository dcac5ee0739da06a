/* Estimates what each site holds from bursts of samples. The heap's measured growth says how much,
 * and the blocks that outlive their burst say whose it is. Not for several threads at once. */
#pragma once

#include "nmtbpf/analysis/heap_growth.h"
#include "nmtbpf/analysis/leaks.h"
#include "nmtbpf/model/heap_summary.h"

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
};

enum growth_cause {
    GROWTH_NONE,
    GROWTH_TOO_EARLY,  /* the heap grows, and more bursts are needed */
    GROWTH_EXPLAINED,  /* by the survivors */
    GROWTH_AMID_CHURN, /* far more survives a burst than the heap grows by */
    GROWTH_UNSAMPLED,  /* far less does */
};

struct estimator_verdict {
    struct growth_figures growth;
    enum growth_cause cause;
    bool wants_long_watch;
    bool calls_understated; /* the windows may have slowed the target far more than was seen */
    int64_t sudden_bytes;   /* of the growth, beside its steady part: given to no site */
    int64_t margin_bytes;   /* of the sum over all sites */
};

struct estimator;

/* `sites` are the exact figures so far, which are carried over. */
struct estimator *estimator_create(int64_t at_ms, const struct site_totals *sites, size_t count);
void estimator_destroy(struct estimator *estimator);

void estimator_add_burst(struct estimator *estimator, const struct burst *burst,
                         const struct site_totals *sites, size_t count);
/* Works out every site's estimate afresh. */
struct estimator_verdict estimator_estimate(struct estimator *estimator, int64_t at_ms,
                                            const struct size_rounding *rounding,
                                            const struct growth_figures *growth);

/* These give what estimator_estimate last worked out. NULL for no such site, or past the end. */
const struct site_estimate *estimator_find_site(const struct estimator *estimator, uint64_t id);
const struct site_estimate *estimator_site_at(const struct estimator *estimator, size_t index);
/* Appends the sites that leak. */
void estimator_suspects(const struct estimator *estimator, leak_suspect_list *suspects);
