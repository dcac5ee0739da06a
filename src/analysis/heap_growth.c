#include "nmtbpf/analysis/heap_growth.h"

#include "nmtbpf/base/series.h"

#include <math.h>

#define MIN_POINTS 6
#define MIN_SPAN_MS 4000
#define MIN_GROWTH_BYTES (64 * 1024)
/* Walks of a huge heap are too far apart to follow it. */
#define MAX_WALK_LAG_MS 15000
#define MAX_EARLY_WALK_LAG_MS 2000
#define ENOUGH_WALKS 16
/* Of the growth so far. */
#define SMALL_SWING 0.1

static const struct series_plan whole_run_plan = {.first_slot_ms = 250};
/* It spans about four minutes, so a leak that starts late shows soon. */
static const struct series_plan recent_plan = {.first_slot_ms = 250, .widest_slot_ms = 4000};

struct gauge {
    struct series recent, whole_run;
    struct series_point last;
    int64_t earlier_bytes; /* what it would read if nothing had been allocated since the start */
};

struct heap_growth {
    struct gauge gauges[HEAP_GAUGES];
    int64_t exact_bytes;
    int64_t kept_bytes; /* of the resident growth: not in use at the last walk */
};

struct heap_growth *heap_growth_create(void)
{
    return mem_alloc(1, sizeof(struct heap_growth));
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
    bool serves = used->recent.slots.count >= ENOUGH_WALKS
                      ? lag_ms <= MAX_WALK_LAG_MS
                      : lag_ms <= MAX_EARLY_WALK_LAG_MS &&
                            2 * resident->recent.slots.count <= 3 * used->recent.slots.count + 2;

    if (used->recent.slots.count && serves)
        return used;
    return resident->recent.slots.count ? resident : NULL;
}

static int64_t grown_bytes(const struct heap_growth *growth)
{
    const struct gauge *gauge = best_gauge(growth);

    if (!gauge)
        return growth->exact_bytes;
    return gauge->last.amount - gauge->earlier_bytes -
           (gauge == &growth->gauges[GAUGE_RESIDENT] ? growth->kept_bytes : 0);
}

/* An allocator may keep what is freed, and then only a walk shows that it was. */
static void measure_kept(struct heap_growth *growth)
{
    const struct gauge *used = &growth->gauges[GAUGE_USED];
    const struct gauge *resident = &growth->gauges[GAUGE_RESIDENT];
    const struct series *series = &resident->recent;

    if (!series->slots.count)
        return;

    size_t since = MAX(series_count_since(series, used->last.at_ms), 1);
    struct series_point then = resident->last.at_ms <= used->last.at_ms
                                   ? resident->last
                                   : series->points[series->slots.count - since];

    growth->kept_bytes = MAX(
        then.amount - resident->earlier_bytes - MAX(used->last.amount - used->earlier_bytes, 0), 0);
}

void heap_growth_observe(struct heap_growth *growth, enum heap_gauge which, int64_t at_ms,
                         int64_t bytes, int64_t tracked_bytes)
{
    struct gauge *gauge = &growth->gauges[which];

    if (gauge->recent.slots.count && at_ms <= gauge->last.at_ms)
        return;
    if (tracked_bytes != FIGURE_UNKNOWN)
        gauge->earlier_bytes = bytes - tracked_bytes;
    else if (!gauge->recent.slots.count)
        gauge->earlier_bytes =
            which == GAUGE_USED ? MAX(bytes - grown_bytes(growth), 0) : bytes - grown_bytes(growth);
    gauge->last = (struct series_point){at_ms, bytes};
    series_add(&gauge->recent, recent_plan, gauge->last);
    series_add(&gauge->whole_run, whole_run_plan, gauge->last);
    if (tracked_bytes != FIGURE_UNKNOWN)
        growth->kept_bytes = 0;
    else if (which == GAUGE_USED)
        measure_kept(growth);
}

void heap_growth_leave_exact(struct heap_growth *growth, int64_t tracked_bytes)
{
    growth->exact_bytes = tracked_bytes;
}

static void follow_trend(const struct gauge *gauge, const struct series_line *line, int64_t at_ms,
                         struct growth_figures *figures)
{
    int64_t unmeasured_ms = MIN(MAX(at_ms - gauge->last.at_ms, 0), MAX_WALK_LAG_MS);
    double unmeasured = line->rate * (double)unmeasured_ms / 1000;
    double above =
        (double)gauge->last.amount - line->origin - line->rate * (double)gauge->last.at_ms / 1000;
    bool is_swing = fabs(above) <= 2 * line->noise + SMALL_SWING * figures->bytes;

    figures->spike_bytes = is_swing ? 0 : MAX(above, 0);
    figures->bytes =
        MAX(figures->bytes + unmeasured - (is_swing ? above : figures->spike_bytes), 0);
    figures->margin_bytes += unmeasured;
}

/* True if the series rises beyond doubt, and with no sign of levelling off. */
static bool fit_rise(const struct series *series, struct series_line *line)
{
    size_t count = series->slots.count;

    if (count < MIN_POINTS)
        return false;
    *line = series_fit(series, count);
    return line->span_ms >= MIN_SPAN_MS && line->lowest_rate > 0 &&
           line->rate * (double)line->span_ms / 1000 >= MIN_GROWTH_BYTES &&
           series_fit(series, MAX(count / 3, 3)).highest_rate >= line->rate / 2;
}

struct growth_figures heap_growth_figures(const struct heap_growth *growth, int64_t at_ms)
{
    const struct gauge *gauge = best_gauge(growth);
    struct growth_figures figures = {.bytes = (double)MAX(grown_bytes(growth), 0)};
    struct series_line line = {0};

    if (!gauge)
        return figures;
    figures.growing = fit_rise(&gauge->recent, &line);
    figures.margin_bytes = line.noise;
    if (figures.growing)
        follow_trend(gauge, &line, at_ms, &figures);
    else
        figures.growing = fit_rise(&gauge->whole_run, &line);
    figures.bytes_per_second = line.rate;
    figures.margin_bytes_per_second =
        MAX(line.highest_rate - line.rate, line.rate - line.lowest_rate);
    figures.span_ms = line.span_ms;
    return figures;
}
