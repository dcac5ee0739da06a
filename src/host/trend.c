/* series_judge_rise tells a rise from noise within one stretch of time. A leak may have begun at
 * any moment, so several stretches are tried; but a short one may be a single tooth of a saw, so it
 * counts only once it has left the earlier highs behind. */
#include "trend.h"

#include "nmtbpf/ledger/cgroup.h"

#include <math.h>

#define NOISE OUTLOOK_NOISE_BYTES
#define FEWEST_POINTS 6
#define STEADY_POINTS 24
#define STALL_POINTS 16
/* Eight rises in a row come by chance once in 256. A rise with setbacks has to last longer. */
#define FORECAST_FROM_MS 8000
#define FORECAST_WITH_SETBACKS_FROM_MS 30000
/* The rise over the deepest setback. With 3, as series_judge_rise has it, a random walk passes for
 * a leak at one moment in ten. */
#define FORECAST_OVER_SETBACK 10
#define FORECAST_OVER_SWING 4
#define NO_SETBACK 50
/* Fewer lows than this rise by chance, and the recent points say more of so short a time. */
#define FEWEST_LOWS 12
/* Ten seconds then speak of half an hour, and the longest stretch of a day. */
#define HORIZON_IN_SPANS 180

void trend_add(struct trend *trend, int64_t at_ms, int64_t amount)
{
    static const struct series_plan seconds = {1000, 1000, false}, lows = {8000, 8000, true},
                                    highs = {32000, 32000, true};

    series_add(&trend->recent, seconds, ((struct series_point){at_ms, amount}));
    series_add(&trend->floor, lows, ((struct series_point){at_ms, amount}));
    series_add(&trend->ceiling, highs, ((struct series_point){at_ms, -amount}));
}

struct extent {
    int64_t low, high, deepest_fall, span_ms;
};

static struct extent extent_of_latest(const struct series *series, size_t most)
{
    const struct series_point *end = series->points + series->slots.count;
    const struct series_point *first = end - MIN(most, series->slots.count);
    struct extent extent = {INT64_MAX, 0, 0, end[-1].at_ms - first->at_ms};

    for (const struct series_point *point = first; point < end; point++) {
        extent.low = MIN(extent.low, point->amount);
        extent.high = MAX(extent.high, point->amount);
        extent.deepest_fall = MAX(extent.deepest_fall, extent.high - point->amount);
    }
    return extent;
}

static int64_t highest_before(const struct trend *trend, int64_t at_ms)
{
    int64_t high = 0;

    for (size_t i = 0; i < trend->recent.slots.count && trend->recent.points[i].at_ms < at_ms; i++)
        high = MAX(high, trend->recent.points[i].amount);
    for (size_t i = 0; i < trend->ceiling.slots.count && trend->ceiling.points[i].at_ms < at_ms;
         i++)
        high = MAX(high, -trend->ceiling.points[i].amount);
    return high;
}

int64_t trend_deepest_fall(const struct trend *trend)
{
    int64_t fall = 0;

    for (size_t i = 0; i < trend->floor.slots.count; i++) {
        struct series_point low = trend->floor.points[i];

        fall = MAX(fall, highest_before(trend, low.at_ms) - low.amount);
    }
    return fall;
}

/* A long stretch is slow to notice that its rise has ended. */
static bool has_stalled(const struct trend *trend, const struct series_rise *rise)
{
    struct extent lately = extent_of_latest(&trend->recent, STALL_POINTS);
    double expected = rise->rate * (double)lately.span_ms / 1000;

    return rise->unevenness <= 1 && expected >= NOISE &&
           (double)(lately.high - lately.low) < expected / 4;
}

/* Of the latest `count` points. `retraces` says that it is only winning back what it had before. */
static struct verdict judge_stretch(const struct trend *trend, const struct series *series,
                                    size_t count, bool *retraces)
{
    const struct series_point *first = series->points + series->slots.count - count;
    int64_t now = trend->recent.points[trend->recent.slots.count - 1].amount;
    int64_t change = now - first->amount;
    int sign = change > 0 ? 1 : -1;
    struct series stretch;

    if (llabs(change) < NOISE || (series == &trend->floor && count < FEWEST_LOWS))
        return (struct verdict){.kind = TREND_UNKNOWN};
    stretch.slots = (struct series_slots){.count = count};
    memcpy(stretch.points, first, count * sizeof(*first));

    struct series_rise rise = series_judge_rise(&stretch, sign, NOISE);

    /* The judge passes over the last point, and so over a fall that has just happened. */
    if (!rise.is_rising || has_stalled(trend, &rise) ||
        (double)llabs(change) < rise.rate * (double)rise.span_ms / 1000 / 2)
        return (struct verdict){.kind = TREND_UNKNOWN};

    struct extent own = extent_of_latest(&stretch, count);
    int64_t high = MAX(highest_before(trend, first->at_ms), first->amount);
    int64_t swing = extent_of_latest(&trend->recent, SERIES_POINTS).deepest_fall;
    double gain = rise.rate * (double)rise.span_ms / 1000;
    bool is_sure =
        (rise.span_ms >= FORECAST_FROM_MS && gain >= NO_SETBACK * (double)own.deepest_fall) ||
        (rise.span_ms >= FORECAST_WITH_SETBACKS_FROM_MS &&
         gain >= FORECAST_OVER_SETBACK * (double)rise.fall);

    /* Lows alone do not show the swings above them. */
    is_sure &= series == &trend->recent || gain >= FORECAST_OVER_SWING * (double)swing;
    *retraces = sign > 0 && now - high < MAX(high - own.low, swing);
    if (*retraces && !is_sure)
        return (struct verdict){.kind = TREND_UNKNOWN};
    return (struct verdict){
        .kind = sign > 0 ? TREND_GROWING : TREND_SHRINKING,
        .per_second = sign * llround(rise.rate),
        .span_ms = rise.span_ms,
        .forecasts = sign > 0 && is_sure && !*retraces &&
                     (now > trend->known_high || rise.span_ms >= TREND_SETTLED_MS),
    };
}

struct verdict trend_judge(const struct trend *trend)
{
    /* The rate is that of the first that has one: a minute's evens out gusts, and is still news. */
    static const struct {
        bool of_floor;
        size_t points;
    } stretches[] = {{false, 64}, {false, 24}, {false, 11}, {true, 64}, {true, 16}};
    struct verdict found = {TREND_UNKNOWN, FIGURE_UNKNOWN, FIGURE_UNKNOWN, false}, regained = found;

    if (trend->recent.slots.count < FEWEST_POINTS)
        return found;
    for (size_t i = 0; i < ARRAY_SIZE(stretches); i++) {
        const struct series *series = stretches[i].of_floor ? &trend->floor : &trend->recent;
        bool retraces = false;
        struct verdict verdict =
            judge_stretch(trend, series, MIN(stretches[i].points, series->slots.count), &retraces);

        if (retraces) {
            if (verdict.span_ms >= TREND_SETTLED_MS && !regained.kind)
                regained = verdict;
        } else if (verdict.kind && (!found.kind || (found.kind == TREND_GROWING &&
                                                    verdict.forecasts > found.forecasts))) {
            found = verdict;
        } else if (verdict.kind && verdict.kind == found.kind && verdict.span_ms > found.span_ms) {
            found.span_ms = verdict.span_ms;
        }
    }
    if (found.kind || regained.kind)
        return found.kind ? found : regained;

    struct extent lately = extent_of_latest(&trend->recent, STEADY_POINTS);

    if (lately.high - lately.low < NOISE)
        return (struct verdict){TREND_STEADY, 0, lately.span_ms, false};
    found.kind = TREND_UNSTEADY;
    return found;
}

int64_t verdict_time_to_fill(const struct verdict *verdict, int64_t room)
{
    if (!verdict->forecasts || verdict->per_second <= 0)
        return FIGURE_UNKNOWN;

    double ms = 1000 * (double)room / (double)verdict->per_second;

    return ms <= HORIZON_IN_SPANS * (double)verdict->span_ms ? llround(ms) : FIGURE_UNKNOWN;
}

void trend_history(const struct trend *trend, int64_t history[HOST_HISTORY])
{
    size_t count = trend->recent.slots.count;

    for (size_t back = 1; back <= HOST_HISTORY; back++)
        history[HOST_HISTORY - back] =
            back <= count ? trend->recent.points[count - back].amount : FIGURE_UNKNOWN;
}
