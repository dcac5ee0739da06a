#include "site_growth.h"

#include <math.h>

#define MIN_GROWTH_BYTES 1024
/* Growth is judged in this many parts, each of which must rise. */
#define PARTS 3
/* A site that frees most of what it allocates can rise a few times in a row by chance. */
#define MIN_CHURNING_STEPS 5
#define MIN_NOISY_SAMPLES 12
#define LEAP_FACTOR 1.4
#define MIN_LEAPS 4

static const struct series_plan floor_plan = {.first_slot_ms = 50, .keeps_lowest = true};

static struct series_point point_of(struct site_sample sample)
{
    return (struct series_point){sample.at_ms, sample.live_bytes};
}

void site_growth_start(struct site_growth *growth, struct site_sample sample)
{
    *growth = (struct site_growth){.first = sample, .last = sample};
    series_add(&growth->floor, floor_plan, point_of(sample));
}

void site_growth_add(struct site_growth *growth, struct site_sample sample)
{
    int64_t before = growth->last.live_bytes, width_ms = growth->floor.slots.width_ms;

    series_add(&growth->floor, floor_plan, point_of(sample));
    for (; width_ms < growth->floor.slots.width_ms; width_ms *= 2) {
        growth->falls[1] = growth->falls[0];
        growth->falls[0] = 0;
    }
    growth->falls[0] = MAX(growth->falls[0], before - sample.live_bytes);
    if ((double)sample.live_bytes > (double)before * LEAP_FACTOR) {
        growth->leaps++;
        growth->last_leap_ms = sample.at_ms;
    } else if (sample.live_bytes != before) {
        growth->leaps = 0;
    }
    growth->last = sample;
    growth->samples += growth->samples < MIN_NOISY_SAMPLES;
}

static int64_t largest_fall(const struct site_growth *growth)
{
    return MAX(growth->falls[0], growth->falls[1]);
}

/* Every part rises by more than `noise`, and the last at no less than half the pace of one before
 * it. */
static bool keeps_its_pace(const struct series_point *points, size_t steps, int64_t noise)
{
    double slowest = INFINITY;

    for (size_t part = 0; part < PARTS; part++) {
        struct series_point from = points[steps * part / PARTS],
                            to = points[steps * (part + 1) / PARTS];
        double rate = series_rate_between(from, to);

        if (to.amount - from.amount <= noise || (part == PARTS - 1 && rate < slowest / 2))
            return false;
        slowest = MIN(slowest, rate);
    }
    return true;
}

static bool is_churning(const struct site_growth *growth)
{
    return largest_fall(growth) > 0 ||
           (growth->last.allocated_bytes - growth->first.allocated_bytes) / 2 >
               growth->last.live_bytes - growth->first.live_bytes;
}

/* The last point before the floor rose above that at `start`. */
static size_t end_of_level(const struct series_point *points, size_t count, size_t start)
{
    size_t end = start;

    while (end + 1 < count && points[end + 1].amount <= points[start].amount)
        end++;
    return end;
}

static double steady_rate(const struct site_growth *growth)
{
    struct series_point points[FLOOR_POINTS];
    size_t count = growth->floor.slots.count;
    int64_t fall = largest_fall(growth);

    if (count <= PARTS || (fall > 0 && growth->samples < MIN_NOISY_SAMPLES))
        return 0;
    memcpy(points, growth->floor.points, sizeof(points));
    /* Without churn, the latest figure is a floor too, and a fresher one. */
    if (fall == 0)
        points[count - 1] = point_of(growth->last);

    /* The first quarter is left out, since start-up says little about what follows. */
    size_t start = end_of_level(points, count, MIN(count / 4, count - 1 - PARTS));
    size_t steps = count - 1 - start;

    if (steps < (is_churning(growth) ? MIN_CHURNING_STEPS : PARTS) ||
        points[count - 1].amount - points[start].amount < MIN_GROWTH_BYTES ||
        !keeps_its_pace(points + start, steps, fall))
        return 0;
    return series_rate_between(points[start], points[count - 1]);
}

/* An array that doubles when it is full lies level for up to half of its life. */
static bool grows_in_leaps(const struct site_growth *growth)
{
    return growth->leaps >= MIN_LEAPS && growth->last.live_bytes >= MIN_GROWTH_BYTES &&
           growth->last.at_ms - growth->last_leap_ms <=
               growth->last_leap_ms - growth->first.at_ms &&
           largest_fall(growth) == 0 &&
           growth->last.allocated_bytes - growth->first.allocated_bytes <=
               4 * growth->last.live_bytes;
}

int64_t site_growth_rate(const struct site_growth *growth)
{
    double rate = steady_rate(growth);

    if (rate == 0 && grows_in_leaps(growth))
        rate = series_rate_between(point_of(growth->first), point_of(growth->last));
    return (int64_t)ceil(MAX(rate, 0));
}
