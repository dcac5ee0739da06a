#include "trend.h"

#include "nmtbpf/base/util.h"

#include <math.h>

#define FIRST_SLOT_MS 50
#define EMPTY (-1)
#define MIN_GROWTH_BYTES 1024
/* Growth is judged in this many parts, each of which must rise. */
#define PARTS 3
/* A site that frees most of what it allocates can rise a few times in a row by chance. */
#define MIN_CHURNING_STEPS 5
#define MIN_NOISY_SAMPLES 12
#define LEAP_FACTOR 1.4
#define MIN_LEAPS 4

struct point {
    double seconds;
    int64_t bytes;
};

static double seconds_since_first(const struct trend *trend, int64_t at_ms)
{
    return (double)(at_ms - trend->first.at_ms) / 1000;
}

static void lower_floor(struct trend *trend, size_t slot, int64_t bytes, float seconds)
{
    if (bytes != EMPTY && (trend->floors[slot] == EMPTY || bytes < trend->floors[slot])) {
        trend->floors[slot] = bytes;
        trend->floor_seconds[slot] = seconds;
    }
}

static void widen(struct trend *trend)
{
    for (size_t slot = 1; slot < TREND_SLOTS; slot++) {
        int64_t bytes = trend->floors[slot];

        trend->floors[slot] = EMPTY;
        lower_floor(trend, slot / 2, bytes, trend->floor_seconds[slot]);
    }
    trend->slot_ms *= 2;
    trend->falls[1] = trend->falls[0];
    trend->falls[0] = 0;
}

void trend_start(struct trend *trend, struct trend_sample sample)
{
    *trend = (struct trend){.first = sample, .last = sample, .slot_ms = FIRST_SLOT_MS};
    for (size_t slot = 0; slot < TREND_SLOTS; slot++)
        trend->floors[slot] = slot ? EMPTY : sample.live_bytes;
}

void trend_add(struct trend *trend, struct trend_sample sample)
{
    int64_t age_ms = MAX(sample.at_ms - trend->first.at_ms, 0), before = trend->last.live_bytes;

    while (age_ms >= trend->slot_ms * TREND_SLOTS)
        widen(trend);
    lower_floor(trend, age_ms / trend->slot_ms, sample.live_bytes, (float)age_ms / 1000);
    trend->falls[0] = MAX(trend->falls[0], before - sample.live_bytes);
    if ((double)sample.live_bytes > (double)before * LEAP_FACTOR) {
        trend->leaps++;
        trend->last_leap_ms = sample.at_ms;
    } else if (sample.live_bytes != before) {
        trend->leaps = 0;
    }
    trend->last = sample;
    trend->samples += trend->samples < MIN_NOISY_SAMPLES;
}

static int64_t largest_fall(const struct trend *trend)
{
    return MAX(trend->falls[0], trend->falls[1]);
}

static size_t list_points(const struct trend *trend, struct point points[TREND_SLOTS])
{
    size_t count = 0;

    for (size_t slot = 0; slot < TREND_SLOTS; slot++) {
        if (trend->floors[slot] != EMPTY)
            points[count++] = (struct point){trend->floor_seconds[slot], trend->floors[slot]};
    }
    /* Without churn, the latest figure is a floor too, and a fresher one. */
    if (count > 1 && largest_fall(trend) == 0)
        points[count - 1] =
            (struct point){seconds_since_first(trend, trend->last.at_ms), trend->last.live_bytes};
    return count;
}

static double rate_between(struct point from, struct point to)
{
    return (double)(to.bytes - from.bytes) / MAX(to.seconds - from.seconds, 0.001);
}

/* Every part rises by more than `noise`, and the last at no less than half the pace of one before
 * it. */
static bool keeps_its_pace(const struct point *points, size_t steps, int64_t noise)
{
    double slowest = INFINITY;

    for (size_t part = 0; part < PARTS; part++) {
        struct point from = points[steps * part / PARTS], to = points[steps * (part + 1) / PARTS];
        double rate = rate_between(from, to);

        if (to.bytes - from.bytes <= noise || (part == PARTS - 1 && rate < slowest / 2))
            return false;
        slowest = MIN(slowest, rate);
    }
    return true;
}

static bool is_churning(const struct trend *trend)
{
    return largest_fall(trend) > 0 ||
           (trend->last.allocated_bytes - trend->first.allocated_bytes) / 2 >
               trend->last.live_bytes - trend->first.live_bytes;
}

/* The last point before the floor rose above that at `start`. */
static size_t end_of_level(const struct point *points, size_t count, size_t start)
{
    size_t end = start;

    while (end + 1 < count && points[end + 1].bytes <= points[start].bytes)
        end++;
    return end;
}

static bool grows_steadily(const struct trend *trend, struct point *from, struct point *to)
{
    struct point points[TREND_SLOTS];
    size_t count = list_points(trend, points);

    if (count <= PARTS || (largest_fall(trend) > 0 && trend->samples < MIN_NOISY_SAMPLES))
        return false;

    /* The first quarter is left out, since start-up says little about what follows. */
    size_t start = end_of_level(points, count, MIN(count / 4, count - 1 - PARTS));
    size_t steps = count - 1 - start;
    int64_t grown = points[count - 1].bytes - points[start].bytes;

    *from = points[start];
    *to = points[count - 1];
    return steps >= (is_churning(trend) ? MIN_CHURNING_STEPS : PARTS) &&
           grown >= MIN_GROWTH_BYTES && keeps_its_pace(points + start, steps, largest_fall(trend));
}

/* An array that doubles when it is full lies level for up to half of its life. */
static bool grows_in_leaps(const struct trend *trend)
{
    return trend->leaps >= MIN_LEAPS && trend->last.live_bytes >= MIN_GROWTH_BYTES &&
           trend->last.at_ms - trend->last_leap_ms <= trend->last_leap_ms - trend->first.at_ms &&
           largest_fall(trend) == 0 &&
           trend->last.allocated_bytes - trend->first.allocated_bytes <= 4 * trend->last.live_bytes;
}

bool trend_is_growing(const struct trend *trend, struct growth *growth)
{
    struct point from, to;

    if (!grows_steadily(trend, &from, &to)) {
        if (!grows_in_leaps(trend))
            return false;
        from = (struct point){0, trend->first.live_bytes};
        to = (struct point){seconds_since_first(trend, trend->last.at_ms), trend->last.live_bytes};
    }
    growth->bytes_per_second = (int64_t)ceil(rate_between(from, to));
    growth->for_ms = trend->last.at_ms - trend->first.at_ms;
    return true;
}
