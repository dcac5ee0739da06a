#include "nmtbpf/base/series.h"

#include <math.h>

/* Fewer than a series holds, so that it always reaches back over a whole span. */
#define SLOTS_PER_SPAN 50
/* For 99%, not 95%: a heap's swings last longer than one point, so they are not independent. */
#define DEVIATIONS 2.58
/* From a median distance to the range that holds 95% of a normal distribution. */
#define MEDIANS_OF_NOISE 2.9

static int64_t slot_of(const struct series_slots *slots, struct series_point point)
{
    return (point.at_ms - slots->origin_ms) / slots->width_ms;
}

/* True if the point needs no slot after the last. */
static bool merge(const struct series_slots *slots, struct series_point *last,
                  struct series_plan plan, struct series_point point)
{
    if (slot_of(slots, point) > slot_of(slots, *last))
        return false;
    if (plan.keeps_lowest && point.amount < last->amount && point.at_ms >= last->at_ms)
        *last = point;
    return true;
}

static void widen(struct series_slots *slots, struct series_point *points, struct series_plan plan)
{
    size_t kept = 1;

    slots->width_ms *= 2;
    for (size_t i = 1; i < slots->count; i++) {
        if (!merge(slots, &points[kept - 1], plan, points[i]))
            points[kept++] = points[i];
    }
    slots->count = kept;
}

void series_put(struct series_slots *slots, struct series_point *points, size_t capacity,
                struct series_plan plan, struct series_point point)
{
    if (!slots->count)
        *slots = (struct series_slots){point.at_ms, plan.first_slot_ms, 0};
    while (slot_of(slots, point) >= (int64_t)capacity &&
           (!plan.widest_slot_ms || 2 * slots->width_ms <= plan.widest_slot_ms))
        widen(slots, points, plan);
    if (slots->count && merge(slots, &points[slots->count - 1], plan, point))
        return;
    if (slots->count == capacity)
        memmove(points, points + 1, --slots->count * sizeof(*points));
    points[slots->count++] = point;
}

size_t series_count_since(const struct series *series, int64_t since_ms)
{
    size_t first = series->slots.count;

    while (first > 0 && series->points[--first].at_ms > since_ms)
        continue;
    return series->slots.count - first;
}

struct series_point series_advance(struct series *series, struct series_point now, int64_t span_ms)
{
    int64_t slot_ms = MAX(span_ms / SLOTS_PER_SPAN, 1);

    series_add(series, ((struct series_plan){slot_ms, slot_ms, false}), now);

    struct series_point from =
        series->points[series->slots.count - series_count_since(series, now.at_ms - span_ms)];

    return (struct series_point){now.at_ms - from.at_ms, now.amount - from.amount};
}

double series_rate_between(struct series_point from, struct series_point to)
{
    return 1000 * (double)(to.amount - from.amount) / (double)MAX(to.at_ms - from.at_ms, 1);
}

static int by_value(const void *left, const void *right)
{
    return COMPARE(*(const double *)left, *(const double *)right);
}

/* Sorts them. */
static double median_of(double *values, size_t count)
{
    qsort(values, count, sizeof(*values), by_value);
    return values[count / 2];
}

static void place_line(const struct series_point *points, size_t count, struct series_line *line)
{
    double off[SERIES_POINTS];

    for (size_t i = 0; i < count; i++)
        off[i] = (double)points[i].amount - line->rate * (double)points[i].at_ms / 1000;
    line->origin = median_of(off, count);
    for (size_t i = 0; i < count; i++)
        off[i] = fabs(off[i] - line->origin);
    line->noise = MEDIANS_OF_NOISE * median_of(off, count);
}

struct series_line series_fit(const struct series *series, size_t count)
{
    const struct series_point *points = series->points + series->slots.count - count;
    double rates[SERIES_POINTS * (SERIES_POINTS - 1) / 2], n = (double)count;
    struct series_line line = {.span_ms = points[count - 1].at_ms - points[0].at_ms};
    size_t pairs = 0;

    for (size_t last = 1; last < count; last++) {
        for (size_t first = 0; first < last; first++)
            rates[pairs++] = series_rate_between(points[first], points[last]);
    }

    /* Sen's interval: the rates that lie within chance of the middle rank. */
    double chance = DEVIATIONS * sqrt(n * (n - 1) * (2 * n + 5) / 18);
    size_t outside = (size_t)MAX(((double)pairs - chance) / 2, 0);

    line.rate = median_of(rates, pairs);
    line.lowest_rate = rates[outside];
    line.highest_rate = rates[pairs - 1 - outside];
    place_line(points, count, &line);
    return line;
}

/* Rises */

#define MIN_RISE_POINTS 6
#define MIN_RISE_MS 4000
#define MIN_STEPS 3
/* A step is at least this part of the whole rise. */
#define STEPS_OF_RISE 16
/* Noise about a level seldom spans less than a third of its own range; a sawtooth spans all. */
#define RISE_OVER_FALL 3
/* Probes that come and go make a steady figure this uneven. */
#define STEADY_UNEVENNESS 2.0

static int64_t median_of_three(int64_t a, int64_t b, int64_t c)
{
    return MAX(MIN(a, b), MIN(MAX(a, b), c));
}

static void smooth(const struct series *series, int sign, struct series_point *out)
{
    const struct series_point *in = series->points;
    size_t last = series->slots.count - 1;

    for (size_t i = 1; i < last; i++)
        out[i] = (struct series_point){
            in[i].at_ms, sign * median_of_three(in[i - 1].amount, in[i].amount, in[i + 1].amount)};
    out[0] = (struct series_point){in[0].at_ms, sign * in[0].amount};
}

/* Smoothing hides a spike, and would hide noise too. */
static int64_t second_deepest_drop(const struct series *series, int sign)
{
    int64_t deepest = 0, second = 0;

    for (size_t i = 1; i < series->slots.count; i++) {
        int64_t drop = sign * (series->points[i - 1].amount - series->points[i].amount);

        second = MAX(second, MIN(drop, deepest));
        deepest = MAX(deepest, drop);
    }
    return second;
}

struct steps {
    size_t count, first, last;
    int64_t longest_pause_ms;
    double fastest;
};

static struct steps find_steps(const struct series_point *points, size_t count, int64_t step)
{
    struct steps steps = {0};

    for (size_t i = 1; i < count; i++) {
        if (points[i].amount - points[steps.last].amount < step)
            continue;
        if (steps.count++)
            steps.longest_pause_ms =
                MAX(steps.longest_pause_ms, points[i].at_ms - points[steps.last].at_ms);
        else
            steps.first = i;
        /* Over a second at least, or the swings of a figure that is often read would count. */
        size_t from = i - 1;

        while (from && points[i].at_ms - points[from].at_ms < 900)
            from--;
        steps.fastest = MAX(steps.fastest, series_rate_between(points[from], points[i]));
        steps.last = i;
    }
    return steps;
}

struct series_rise series_judge_rise(const struct series *series, int sign, int64_t least_amount)
{
    struct series_point points[SERIES_POINTS];
    struct series_rise rise = {.unevenness = 1};

    if (series->slots.count < MIN_RISE_POINTS)
        return rise;
    smooth(series, sign, points);

    size_t count = series->slots.count - 1;
    int64_t whole = points[count - 1].amount - points[0].amount, highest = points[0].amount;

    rise.fall = second_deepest_drop(series, sign);
    for (size_t i = 0; i < count; i++) {
        highest = MAX(highest, points[i].amount);
        rise.fall = MAX(rise.fall, highest - points[i].amount);
    }
    if (whole < MAX(least_amount, 1) || whole <= RISE_OVER_FALL * rise.fall)
        return rise;

    struct steps steps = find_steps(points, count, MAX(MAX(whole / STEPS_OF_RISE, rise.fall), 1));
    struct series_point first = points[steps.first], last = points[steps.last];
    int64_t end_ms = points[count - 1].at_ms, gap_ms = (end_ms - points[0].at_ms) / (int64_t)count;

    if (steps.count < MIN_STEPS)
        return rise;

    double seconds = (double)(last.at_ms - first.at_ms) / 1000;
    int64_t pause_ms = (last.at_ms - first.at_ms) / (int64_t)(steps.count - 1);

    rise.rate = series_rate_between(first, last);
    rise.since_ms = MAX(first.at_ms - pause_ms, points[0].at_ms);
    rise.span_ms = series->points[count].at_ms - rise.since_ms;
    if (steps.fastest > STEADY_UNEVENNESS * rise.rate)
        rise.unevenness = steps.fastest / rise.rate;
    /* Either end may be off by a swing, and where it is uneven by the wait for a step. */
    rise.margin =
        ((double)rise.fall +
         rise.rate * (double)(rise.unevenness > 1 ? steps.longest_pause_ms : gap_ms) / 1000) /
        seconds;
    rise.is_rising =
        rise.span_ms >= MIN_RISE_MS && end_ms - last.at_ms <= 2 * steps.longest_pause_ms + gap_ms;
    return rise;
}
