#include "slope.h"

#include "nmtbpf/base/util.h"

#include <math.h>

#define MIN_SPACING_MS 200
#define MIN_POINTS 6
#define MIN_SPAN_MS 4000
#define MIN_GROWTH_BYTES (64 * 1024)
/* For 99%, not 95%: a heap's swings last longer than one point, so they are not independent. */
#define DEVIATIONS 2.58
/* From a median distance to the range that holds 95% of a normal distribution. */
#define MEDIANS_OF_NOISE 2.9

struct fit {
    double low, median, high; /* in bytes a second */
};

void series_add(struct series *series, struct series_point point)
{
    struct series_point *points = series->points;

    if (series->count &&
        point.at_ms - points[series->count - 1].at_ms < MAX(series->spacing_ms, MIN_SPACING_MS))
        return;
    if (series->count == SERIES_POINTS) {
        int64_t spacing_ms = (points[SERIES_POINTS - 1].at_ms - points[0].at_ms) / SERIES_POINTS;
        bool slides = series->max_spacing_ms && spacing_ms >= series->max_spacing_ms;

        series->count = slides ? SERIES_POINTS - 1 : SERIES_POINTS / 2;
        for (size_t i = 0; i < series->count; i++)
            points[i] = points[slides ? i + 1 : 2 * i];
        series->spacing_ms = slides ? series->max_spacing_ms : 2 * spacing_ms;
    }
    points[series->count++] = point;
}

static int by_value(const void *left, const void *right)
{
    return COMPARE(*(const double *)left, *(const double *)right);
}

static double median_of(double *values, size_t count)
{
    qsort(values, count, sizeof(*values), by_value);
    return values[count / 2];
}

/* Sen's interval: the slopes that lie within chance of the middle rank. */
static struct fit fit_line(const struct series_point *points, size_t count)
{
    double slopes[SERIES_POINTS * (SERIES_POINTS - 1) / 2], n = (double)count;
    size_t pairs = 0;

    for (size_t last = 1; last < count; last++) {
        for (size_t first = 0; first < last; first++)
            slopes[pairs++] = 1000 * (double)(points[last].bytes - points[first].bytes) /
                              (double)(points[last].at_ms - points[first].at_ms);
    }

    double median = median_of(slopes, pairs);
    double chance = DEVIATIONS * sqrt(n * (n - 1) * (2 * n + 5) / 18);
    size_t outside = (size_t)MAX(((double)pairs - chance) / 2, 0);

    return (struct fit){slopes[outside], median, slopes[pairs - 1 - outside]};
}

static void place_line(const struct series *series, struct slope *slope)
{
    double off[SERIES_POINTS];

    for (size_t i = 0; i < series->count; i++)
        off[i] = (double)series->points[i].bytes -
                 slope->bytes_per_second * (double)series->points[i].at_ms / 1000;
    slope->origin_bytes = median_of(off, series->count);
    for (size_t i = 0; i < series->count; i++)
        off[i] = fabs(off[i] - slope->origin_bytes);
    slope->noise_bytes = MEDIANS_OF_NOISE * median_of(off, series->count);
}

struct slope series_slope(const struct series *series)
{
    size_t count = series->count, tail = MAX(count / 3, 3);

    if (count < MIN_POINTS)
        return (struct slope){0};

    struct fit whole = fit_line(series->points, count);
    struct fit recent = fit_line(series->points + count - tail, tail);
    int64_t span_ms = series->points[count - 1].at_ms - series->points[0].at_ms;
    struct slope slope = {
        .growing = span_ms >= MIN_SPAN_MS && whole.low > 0 && recent.high >= whole.median / 2 &&
                   whole.median * (double)span_ms / 1000 >= MIN_GROWTH_BYTES,
        .bytes_per_second = whole.median,
        .margin = MAX(whole.high - whole.median, whole.median - whole.low),
        .span_ms = span_ms,
    };

    place_line(series, &slope);
    return slope;
}
