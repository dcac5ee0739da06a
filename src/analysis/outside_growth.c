#include "nmtbpf/analysis/outside_growth.h"

#include "nmtbpf/base/text.h"

#include <inttypes.h>

#define RATE_WINDOW_MS 60000
#define MIN_RATE_POINTS 3
/* The fewest of which series_fit can say that they rise. */
#define MIN_STEADY_POINTS 6
/* One busy connection may have 6 MB of buffers, by the kernel's default. */
#define NOTABLE_BYTES (8 << 20)
/* Growth goes on if the last third of its time has this share of its rate. */
#define LASTING_SHARE 0.25
/* Dense memory needs a 512th of its size in page tables, so theirs is no growth of its own. */
#define DENSE_BYTES_PER_TABLE_BYTE 128

static const struct series_plan recent_plan = {1000, 1000, .keeps_lowest = true};
static const struct series_plan whole_plan = {1000, .keeps_lowest = true};

static const char *const cures[OUTSIDE_KINDS] = {
    [OUTSIDE_PAGE_TABLES] = "Pages are touched at ever new addresses, and madvise leaves their "
                            "tables: reuse the addresses, or munmap them",
    [OUTSIDE_SOCKETS] = "Data is queued faster than it is read: read or close the sockets, or "
                        "limit their number and buffers",
    [OUTSIDE_HELD_FILES] = "Such a file lasts until its last descriptor is closed and its last "
                           "mapping is gone",
};

void outside_growth_observe(struct outside_growth *growth, const struct report *report)
{
    for (size_t kind = 0; report->outside_rss && kind < OUTSIDE_KINDS; kind++) {
        struct outside_trend *trend = &growth->trends[kind];
        struct series_point point = {report->outside_rss->sampled_at_ms,
                                     report->outside_rss->parts[kind].bytes};

        if (point.amount == FIGURE_UNKNOWN)
            continue;
        series_add(&trend->recent, recent_plan, point);
        series_add(&trend->whole, whole_plan, point);
        trend->peak = MAX(trend->peak, point.amount);
        if (point.amount < trend->peak / 2)
            trend->released_peak = trend->peak;
    }
}

static int64_t amount_before(const struct series *series, size_t count)
{
    return series->points[series->slots.count - count].amount;
}

static int64_t recent_rate(const struct series *series, int64_t now_ms)
{
    size_t count = MAX(series_count_since(series, now_ms - RATE_WINDOW_MS), MIN_RATE_POINTS);
    size_t alike = 1;

    if (series->slots.count < count)
        return FIGURE_UNKNOWN;
    /* Most never change, and a fit is costly. */
    while (alike < count && amount_before(series, alike + 1) == amount_before(series, 1))
        alike++;
    return alike == count ? 0 : (int64_t)series_fit(series, count).rate;
}

/* Finds the longest of ever shorter ends of the series over which it has risen to `bytes`. */
static bool rises_steadily(const struct series *series, int64_t bytes, struct series_line *line)
{
    for (size_t count = series->slots.count; count >= MIN_STEADY_POINTS; count /= 2) {
        if (bytes - amount_before(series, count) < NOTABLE_BYTES)
            continue;
        *line = series_fit(series, count);
        if (line->lowest_rate > 0 && line->rate * (double)line->span_ms / 1000 >= NOTABLE_BYTES &&
            series_fit(series, count / 3 + 1).rate >= LASTING_SHARE * line->rate)
            return true;
    }
    return false;
}

/* ", most of it in 120 files named /memfd:frame (deleted)", or "". */
static const char *culprit_text(const struct outside_rss *outside, struct arena *arena)
{
    const struct held_file *largest = outside->held_files;

    if (!outside->listed_count || largest->bytes < outside->parts[OUTSIDE_HELD_FILES].bytes / 2)
        return "";
    if (largest->count == 1)
        return arena_printf(arena, ", most of it in %s", largest->path);
    return arena_printf(arena, ", most of it in %" PRId64 " files named %s", largest->count,
                        largest->path);
}

static void judge(const struct outside_trend *trend, enum outside_kind kind, struct report *report)
{
    const struct outside_rss *outside = report->outside_rss;
    int64_t bytes = outside->parts[kind].bytes;
    int64_t mapped = MAX(report->total.resident_bytes, 0) + MAX(report->total.swap_bytes, 0);
    struct series_line line;

    /* What fills and drains by turns grows only once it has passed its earlier peaks. */
    if (bytes < trend->released_peak + NOTABLE_BYTES ||
        (kind == OUTSIDE_PAGE_TABLES && bytes < mapped / DENSE_BYTES_PER_TABLE_BYTE) ||
        !(rises_steadily(&trend->whole, bytes, &line) ||
          rises_steadily(&trend->recent, bytes, &line)))
        return;
    vec_push(&report->findings,
             (struct finding){
                 .kind = FINDING_GROWTH,
                 .bytes = bytes,
                 .resident_bytes = bytes,
                 .site = FIGURE_UNKNOWN,
                 .bytes_per_second = (int64_t)line.rate,
                 .age_ms = FIGURE_UNKNOWN,
                 .text = arena_printf(
                     &report->arena, "%s have grown by %s/s for %s, and hold %s outside Rss%s. %s.",
                     outside_kinds[kind].words, size_text((int64_t)line.rate).text,
                     duration_text(line.span_ms).text, size_text(bytes).text,
                     kind == OUTSIDE_HELD_FILES ? culprit_text(outside, &report->arena) : "",
                     cures[kind]),
             });
}

void outside_growth_report(const struct outside_growth *growth, struct report *report)
{
    if (!report->outside_rss)
        return;

    struct outside_rss *outside = arena_copy(&report->arena, report->outside_rss, sizeof(*outside));

    report->outside_rss = outside;
    for (enum outside_kind kind = 0; kind < OUTSIDE_KINDS; kind++) {
        if (outside->parts[kind].bytes == FIGURE_UNKNOWN)
            continue;
        outside->parts[kind].bytes_per_second =
            recent_rate(&growth->trends[kind].recent, outside->sampled_at_ms);
        judge(&growth->trends[kind], kind, report);
    }
}
