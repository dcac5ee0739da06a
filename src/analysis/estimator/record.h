/* The record that record.c keeps of the bursts, and that attribution.c draws its estimates from.
 * Sums are halved now and then, so that old samples fade; hence the doubles. */
#pragma once

#include "nmtbpf/analysis/estimator.h"
#include "nmtbpf/base/table.h"

struct blocks {
    double bytes, count;
};

struct cohort {
    /* Each sample counts for all the calls that it stands for, since a window is short where the
     * target is busy and long where it is not. */
    struct blocks sampled, survivors;
    double samples, surviving_samples;
};

struct sampled_site {
    struct site_totals seen; /* at the end of the last burst */
    struct cohort by_short_watch, by_long_watch;
    double late_frees, later_frees, bursts_survived;
    double bursts_without;   /* survivors, since the last that had some */
    struct blocks allocated; /* in the whole run: exact, then extrapolated */
    /* Live bytes that the samples no longer decide: counted exactly, or estimated long ago. */
    struct blocks carried;
    struct blocks share; /* of the heap's growth since then */
    struct site_estimate estimate;
    bool leaks;
    struct leak_suspect growth;
};

struct estimator {
    VEC(struct sampled_site *) sites;
    struct table by_id;
    struct arena arena;
    int64_t period_began_ms, last_burst_ms;
    double bursts, long_watches;
    double watched_ms;              /* with probes on frees */
    double least_calls, most_calls; /* that the samples stand for; cohorts go by the least */
    double unexplained_bytes, settled_unexplained_bytes; /* of the heap's growth */
};

static inline void blocks_add(struct blocks *sum, struct blocks part, double times)
{
    sum->bytes += part.bytes * times;
    sum->count += part.count * times;
}

static inline struct blocks blocks_times(struct blocks blocks, double times)
{
    return (struct blocks){blocks.bytes * times, blocks.count * times};
}
