/* How fast a noisy size grows, by the median of the slopes between all pairs of points (Theil and
 * Sen), which a spike or a dip does not move. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SERIES_POINTS 64

struct series_point {
    int64_t at_ms, bytes;
};

/* When it is full, every other point goes, until they are `max_spacing_ms` apart; from then on the
 * oldest does. With 0 there it spans the whole run. The rest starts zeroed. */
struct series {
    int64_t max_spacing_ms, spacing_ms;
    struct series_point points[SERIES_POINTS];
    size_t count;
};

struct slope {
    bool growing; /* beyond doubt, and with no sign of levelling off */
    double bytes_per_second, margin;
    double origin_bytes; /* of the line, at time 0 */
    double noise_bytes;  /* how far a point may lie from the line */
    int64_t span_ms;
};

void series_add(struct series *series, struct series_point point);
struct slope series_slope(const struct series *series);
