/* Whether one site's live bytes keep rising. That is judged by their floor, the lowest figure in
 * each slot of the site's life: churn comes and goes above it, and a leak lifts it. */
#pragma once

#include "nmtbpf/base/series.h"

#define FLOOR_POINTS 16
#define MIN_GROWTH_BYTES 1024
/* Arrays grow by a half, or double. */
#define LEAP_FACTOR 1.4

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
    struct series_point outgrown[3]; /* when it last leapt, the latest first, and from what */
    /* The last time that it gave back most of what it held: how much that was, and how long it had
     * taken to build up. */
    struct {
        int64_t at_ms, bytes, rise_ms;
    } tooth;
    int64_t highest, rose_ms; /* since then, and when it reached that */
    int64_t longest_pause_ms; /* between two such highs */
    int64_t verdict_ms, rate; /* when it last was found to keep growing */
    unsigned samples;         /* counted only until there are enough */
    unsigned leaps;           /* rises in a row that were each by a large factor */
};

void site_growth_start(struct site_growth *growth, struct site_sample sample);
void site_growth_add(struct site_growth *growth, struct site_sample sample);
/* In bytes a second; 0 unless the site keeps growing. */
int64_t site_growth_rate(const struct site_growth *growth);
