/* Whether a figure grows, and whether that may be carried into the future. Zeroed, it is empty. */
#pragma once

#include "nmtbpf/base/series.h"
#include "nmtbpf/model/host.h"

struct trend {
    struct series recent; /* a minute, by the second */
    struct series floor;  /* eight minutes of lows */
    struct {
        struct series_slots slots;
        struct series_point points[16];
    } ceiling;          /* and of highs, negated */
    int64_t known_high; /* that it reached before the first point; or 0 */
};

struct verdict {
    enum trend_kind kind;
    int64_t per_second, span_ms; /* known while it is steady, grows or shrinks */
    bool forecasts;
};

/* Growth that has lasted this long is taken for more than a tooth of a saw that was never seen. */
#define TREND_SETTLED_MS 60000

void trend_add(struct trend *trend, int64_t at_ms, int64_t amount);
struct verdict trend_judge(const struct trend *trend);
/* From any earlier point that it remembers. */
int64_t trend_deepest_fall(const struct trend *trend);
/* FIGURE_UNKNOWN if there is no forecast, or if it would reach too far for what has been seen. */
int64_t verdict_time_to_fill(const struct verdict *verdict, int64_t room);
/* The latest points, the last one last. Those that it lacks are FIGURE_UNKNOWN. */
void trend_history(const struct trend *trend, int64_t history[HOST_HISTORY]);
