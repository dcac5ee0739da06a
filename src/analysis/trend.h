/* Whether one site's live bytes keep rising, judged from a record of fixed size.
 *
 * The site's life is cut into slots that double in width whenever they run out. Each keeps the
 * lowest figure seen in it: churn comes and goes above that floor, and a leak lifts it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define TREND_SLOTS 16

struct trend_sample {
    int64_t at_ms, live_bytes, allocated_bytes;
};

struct trend {
    struct trend_sample first, last;
    int64_t slot_ms;
    int64_t floors[TREND_SLOTS];      /* negative where nothing was seen */
    float floor_seconds[TREND_SLOTS]; /* when each was seen, since the first sample */
    int64_t
        falls[2]; /* the largest between two samples: since the slots last widened, and before */
    int64_t last_leap_ms;
    unsigned samples; /* counted only until there are enough */
    unsigned leaps;   /* rises in a row that were each by a large factor */
};

struct growth {
    int64_t bytes_per_second, for_ms;
};

void trend_start(struct trend *trend, struct trend_sample sample);
void trend_add(struct trend *trend, struct trend_sample sample);
bool trend_is_growing(const struct trend *trend, struct growth *growth);
