/* A figure through time, in a record of fixed size, and its trend. Zeroed, a series is empty.
 *
 * Time is cut into slots that keep one point each, and double in width whenever they run out. Once
 * they may widen no more, the oldest point makes way. */
#pragma once

#include "nmtbpf/base/util.h"

#define SERIES_POINTS 64

struct series_point {
    int64_t at_ms, amount;
};

/* The same in every call on one series. */
struct series_plan {
    int64_t first_slot_ms;
    int64_t widest_slot_ms; /* 0 to span the whole run */
    bool keeps_lowest;      /* a slot's lowest point, and not its first */
};

struct series_slots {
    int64_t origin_ms, width_ms;
    size_t count; /* of points */
};

/* series_add also takes a struct of these two members with room for fewer points. */
struct series {
    struct series_slots slots;
    struct series_point points[SERIES_POINTS];
};

#define series_add(series, plan, point)                                                            \
    series_put(&(series)->slots, (series)->points, ARRAY_SIZE((series)->points), plan, point)
void series_put(struct series_slots *slots, struct series_point *points, size_t capacity,
                struct series_plan plan, struct series_point point);

/* How many of the latest points it takes to reach back to `since_ms`; all, if they do not. */
size_t series_count_since(const struct series *series, int64_t since_ms);

/* For an exact figure, such as a running total. Adds `now`, and returns the change in the last
 * `span_ms`, and over how long: that is shorter only if the series is. */
struct series_point series_advance(struct series *series, struct series_point now, int64_t span_ms);

/* In amount a second. */
double series_rate_between(struct series_point from, struct series_point to);

struct series_line {
    double rate, lowest_rate, highest_rate; /* in amount a second */
    double origin;                          /* the line's amount at time 0 */
    double noise;                           /* how far a point may lie from it */
    int64_t span_ms;
};

/* For a noisy figure: the line through the latest `count` points, at least two. Its rate is the
 * median of those between all pairs (Theil and Sen), which a spike or a dip does not move. */
struct series_line series_fit(const struct series *series, size_t count);

struct series_rise {
    bool is_rising;      /* time and again, by far more than it ever fell, and still */
    double rate, margin; /* in amount a second */
    int64_t since_ms, span_ms;
    double unevenness; /* its fastest pace over its mean one; 1 if it is steady */
    int64_t fall;      /* the deepest, from any earlier point */
};

/* For a figure that may rise in steps or gusts, where a line says little. A spike of one point is
 * passed over. With `sign` -1 it judges a fall instead. */
struct series_rise series_judge_rise(const struct series *series, int sign, int64_t least_amount);
