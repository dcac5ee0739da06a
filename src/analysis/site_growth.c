#include "site_growth.h"

#include <math.h>

/* Growth is judged in this many parts, each of which must rise. */
#define PARTS 3
/* A site that frees most of what it allocates can rise a few times in a row by chance. */
#define MIN_CHURNING_STEPS 5
#define MIN_NOISY_SAMPLES 12
#define MIN_LEAPS 4
/* A pause or a tooth may well be this many times as long as any before. */
#define PATIENCE 2

static const struct series_plan floor_plan = {.first_slot_ms = 50, .keeps_lowest = true};

static struct series_point point_of(struct site_sample sample)
{
    return (struct series_point){sample.at_ms, sample.live_bytes};
}

void site_growth_start(struct site_growth *growth, struct site_sample sample)
{
    *growth = (struct site_growth){
        .first = sample, .last = sample, .highest = sample.live_bytes, .rose_ms = sample.at_ms};
    series_add(&growth->floor, floor_plan, point_of(sample));
}

static int64_t largest_fall(const struct site_growth *growth)
{
    return MAX(growth->falls[0], growth->falls[1]);
}

/* Every part rises by more than `noise`, and the last at no less than half the pace of one before
 * it. Churn can lift a level floor by chance, so there the pace of the whole is the measure. */
static bool keeps_its_pace(const struct series_point *points, size_t steps, int64_t noise,
                           bool churns)
{
    double pace = churns ? series_rate_between(points[0], points[steps]) : INFINITY;

    for (size_t part = 0; part < PARTS; part++) {
        struct series_point from = points[steps * part / PARTS],
                            to = points[steps * (part + 1) / PARTS];
        double rate = series_rate_between(from, to);

        if (to.amount - from.amount <= noise || (part == PARTS - 1 && rate < pace / 2))
            return false;
        pace = churns ? pace : MIN(pace, rate);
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
    /* It takes less to stay a leak than to become one, or a finding would flicker. */
    int64_t noise = growth->rate ? fall / 2 : fall;

    if (steps < (is_churning(growth) ? MIN_CHURNING_STEPS : PARTS) ||
        points[count - 1].amount - points[start].amount < MIN_GROWTH_BYTES ||
        !keeps_its_pace(points + start, steps, noise, is_churning(growth)))
        return 0;
    return series_rate_between(points[start], points[count - 1]);
}

/* An array that doubles when it is full lies level for twice as long each time. At each leap its
 * contents were as large as the block that it outgrew, which gives their rate. */
static double leaping_rate(const struct site_growth *growth)
{
    const struct series_point *outgrown = growth->outgrown;
    int64_t level_ms = growth->last.at_ms - outgrown[0].at_ms;

    if (growth->leaps < MIN_LEAPS || growth->last.live_bytes < MIN_GROWTH_BYTES ||
        level_ms > PATIENCE * (outgrown[0].at_ms - outgrown[2].at_ms) || largest_fall(growth) > 0 ||
        growth->last.allocated_bytes - growth->first.allocated_bytes > 4 * growth->last.live_bytes)
        return 0;
    return series_rate_between(outgrown[2], outgrown[0]);
}

/* A sawtooth rises for nearly all of the time. */
static bool may_be_next_tooth(const struct site_growth *growth)
{
    return growth->last.at_ms - growth->tooth.at_ms < PATIENCE * growth->tooth.rise_ms &&
           growth->last.live_bytes < PATIENCE * growth->tooth.bytes;
}

/* So that a finding does not come and go with the gusts of a leak. */
static bool only_pauses(const struct site_growth *growth)
{
    int64_t now_ms = growth->last.at_ms;

    return !largest_fall(growth) &&
           now_ms - growth->rose_ms <= PATIENCE * growth->longest_pause_ms &&
           now_ms - growth->verdict_ms <= (now_ms - growth->first.at_ms) / PARTS;
}

static void judge(struct site_growth *growth)
{
    double rate = leaping_rate(growth) ?: steady_rate(growth);

    if (may_be_next_tooth(growth) || (rate <= 0 && !only_pauses(growth))) {
        growth->rate = 0;
    } else if (rate > 0) {
        growth->rate = (int64_t)ceil(rate);
        growth->verdict_ms = growth->last.at_ms;
    }
}

static void note_change(struct site_growth *growth, struct site_sample sample)
{
    int64_t before = growth->last.live_bytes;

    /* The last sample caught an array while it was being copied. */
    if (growth->leaps && before - sample.live_bytes == growth->outgrown[0].amount)
        return;
    growth->falls[0] = MAX(growth->falls[0], before - sample.live_bytes);
    if ((double)sample.live_bytes > (double)before * LEAP_FACTOR) {
        growth->leaps++;
        memmove(growth->outgrown + 1, growth->outgrown, 2 * sizeof(*growth->outgrown));
        growth->outgrown[0] = (struct series_point){sample.at_ms, before};
    } else if (sample.live_bytes != before) {
        growth->leaps = 0;
    }
    if (sample.live_bytes > growth->highest) {
        growth->longest_pause_ms =
            MAX(growth->longest_pause_ms, growth->last.at_ms - growth->rose_ms);
        growth->rose_ms = sample.at_ms;
        growth->highest = sample.live_bytes;
    }
    if (sample.live_bytes < growth->highest / 2) {
        growth->tooth.rise_ms = sample.at_ms - MAX(growth->tooth.at_ms, growth->first.at_ms);
        growth->tooth.at_ms = sample.at_ms;
        growth->tooth.bytes = growth->highest;
        growth->highest = sample.live_bytes;
        growth->rate = growth->longest_pause_ms = 0;
    }
}

/* A site that has given everything back has leaked nothing so far. */
static void start_again(struct site_growth *growth, struct site_sample sample)
{
    __typeof__(growth->tooth) tooth = growth->tooth;

    site_growth_start(growth, sample);
    growth->tooth = tooth;
}

void site_growth_add(struct site_growth *growth, struct site_sample sample)
{
    int64_t width_ms = growth->floor.slots.width_ms;

    if (!growth->last.live_bytes) {
        start_again(growth, sample);
        return;
    }
    series_add(&growth->floor, floor_plan, point_of(sample));
    for (; width_ms < growth->floor.slots.width_ms; width_ms *= 2) {
        growth->falls[1] = growth->falls[0];
        growth->falls[0] = 0;
    }
    note_change(growth, sample);
    growth->last = sample;
    growth->samples += growth->samples < MIN_NOISY_SAMPLES;
    judge(growth);
}

int64_t site_growth_rate(const struct site_growth *growth)
{
    return growth->rate;
}
