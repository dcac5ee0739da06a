/* What the detector hands to a report: the past of each site that has changed of late. */
#pragma once

#include "nmtbpf/analysis/turnover.h"

#define TREND_POINTS 32

/* Bytes at the trends' times. A float is exact to 16 MB, and then to a part in 16 million. */
struct trend_points {
    float live[TREND_POINTS], resident[TREND_POINTS];
};

struct site_trend {
    /* Its rate is 0 unless the site keeps growing by itself. */
    struct leak_suspect alone;
    struct trend_points points;
};

/* All sites are sampled at the same moments, so that any of them can be added up. */
struct site_trends {
    int64_t at_ms[TREND_POINTS];
    size_t count;
    VEC(struct site_trend) sites;
    struct turnover_rates turnover;
};

/* The first quarter of a run is left out, since start-up says little about what follows. */
static inline size_t trend_start(size_t count)
{
    return count / 4;
}
