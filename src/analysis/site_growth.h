/* Whether one site's live bytes keep rising. That is judged by their floor, the lowest figure in
 * each slot of the site's life: churn comes and goes above it, and a leak lifts it. */
#pragma once

#include "nmtbpf/base/series.h"

#define FLOOR_POINTS 16

struct site_sample {
    int64_t at_ms, live_bytes, allocated_bytes;
};

struct site_growth {
    struct site_sample first, last;
    struct {
        struct series_slots slots;
        struct series_point points[FLOOR_POINTS];
    } floor;
    /* The largest between two samples: since the slots last widened, and before. */
    int64_t falls[2];
    int64_t last_leap_ms;
    unsigned samples; /* counted only until there are enough */
    unsigned leaps;   /* rises in a row that were each by a large factor */
};

void site_growth_start(struct site_growth *growth, struct site_sample sample);
void site_growth_add(struct site_growth *growth, struct site_sample sample);
/* In bytes a second; 0 unless the site keeps growing. */
int64_t site_growth_rate(const struct site_growth *growth);
