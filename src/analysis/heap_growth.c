#include "nmtbpf/analysis/heap_growth.h"

#include "slope.h"

#include <math.h>

/* With this spacing a series spans about five minutes, so a leak that starts late shows soon. */
#define RECENT_SPACING_MS 4000
/* Walks of a huge heap are too far apart to follow it. */
#define MAX_WALK_LAG_MS 15000
#define MAX_EARLY_WALK_LAG_MS 2000
#define ENOUGH_WALKS 16
/* Of the growth so far. */
#define SMALL_SWING 0.1

struct gauge {
    struct series recent, whole_run;
    struct series_point last;
    int64_t earlier_bytes; /* what it would read if nothing had been allocated since the start */
};

struct heap_growth {
    struct gauge gauges[HEAP_GAUGES];
    int64_t exact_bytes;
};

struct heap_growth *heap_growth_create(void)
{
    struct heap_growth *growth = mem_alloc(1, sizeof(*growth));

    for (size_t i = 0; i < HEAP_GAUGES; i++)
        growth->gauges[i].recent.max_spacing_ms = RECENT_SPACING_MS;
    return growth;
}

void heap_growth_destroy(struct heap_growth *growth)
{
    free(growth);
}

/* NULL before the first measurement. */
static const struct gauge *best_gauge(const struct heap_growth *growth)
{
    const struct gauge *used = &growth->gauges[GAUGE_USED];
    const struct gauge *resident = &growth->gauges[GAUGE_RESIDENT];
    int64_t lag_ms = resident->last.at_ms - used->last.at_ms;
    /* A few walks far apart show a trend less surely than many scans do. */
    bool serves = used->recent.count >= ENOUGH_WALKS
                      ? lag_ms <= MAX_WALK_LAG_MS
                      : lag_ms <= MAX_EARLY_WALK_LAG_MS &&
                            2 * resident->recent.count <= 3 * used->recent.count + 2;

    if (used->recent.count && serves)
        return used;
    return resident->recent.count ? resident : NULL;
}

static int64_t grown_bytes(const struct heap_growth *growth)
{
    const struct gauge *gauge = best_gauge(growth);

    return gauge ? gauge->last.bytes - gauge->earlier_bytes : growth->exact_bytes;
}

void heap_growth_observe(struct heap_growth *growth, enum heap_gauge which, int64_t at_ms,
                         int64_t bytes, int64_t tracked_bytes)
{
    struct gauge *gauge = &growth->gauges[which];

    if (gauge->recent.count && at_ms <= gauge->last.at_ms)
        return;
    if (tracked_bytes != FIGURE_UNKNOWN)
        gauge->earlier_bytes = bytes - tracked_bytes;
    else if (!gauge->recent.count)
        gauge->earlier_bytes = bytes - grown_bytes(growth);
    gauge->last = (struct series_point){at_ms, bytes};
    series_add(&gauge->recent, gauge->last);
    series_add(&gauge->whole_run, gauge->last);
}

void heap_growth_leave_exact(struct heap_growth *growth, int64_t tracked_bytes)
{
    growth->exact_bytes = tracked_bytes;
}

static void follow_trend(const struct gauge *gauge, const struct slope *slope, int64_t at_ms,
                         struct growth_figures *figures)
{
    int64_t unmeasured_ms = MIN(MAX(at_ms - gauge->last.at_ms, 0), MAX_WALK_LAG_MS);
    double unmeasured = slope->bytes_per_second * (double)unmeasured_ms / 1000;
    double above = (double)gauge->last.bytes - slope->origin_bytes -
                   slope->bytes_per_second * (double)gauge->last.at_ms / 1000;
    bool is_swing = fabs(above) <= 2 * slope->noise_bytes + SMALL_SWING * figures->bytes;

    figures->spike_bytes = is_swing ? 0 : MAX(above, 0);
    figures->bytes =
        MAX(figures->bytes + unmeasured - (is_swing ? above : figures->spike_bytes), 0);
    figures->margin_bytes += unmeasured;
}

struct growth_figures heap_growth_figures(const struct heap_growth *growth, int64_t at_ms)
{
    const struct gauge *gauge = best_gauge(growth);
    struct slope recent = gauge ? series_slope(&gauge->recent) : (struct slope){0};
    struct slope slope = recent.growing || !gauge ? recent : series_slope(&gauge->whole_run);
    struct growth_figures figures = {
        .bytes = (double)MAX(grown_bytes(growth), 0),
        .margin_bytes = recent.noise_bytes,
        .growing = slope.growing,
        .bytes_per_second = slope.bytes_per_second,
        .margin_bytes_per_second = slope.margin,
        .span_ms = slope.span_ms,
    };

    if (gauge && recent.growing)
        follow_trend(gauge, &recent, at_ms, &figures);
    return figures;
}
