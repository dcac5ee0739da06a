/* What `top` says of seeded shapes of memory, at every moment of ten minutes. */
#include "unit.h"

#include "../../src/host/trend.h"

#include <math.h>

#define MIB (1024.0 * 1024)
#define RUN_MS 600000
#define SEEDS 60

struct shape {
    uint64_t seed;
    double size, period, rate, noise; /* bytes and seconds */
    double from, until;               /* of the rate */
    double phase, wander, level;
    bool in_steps;
};

struct tally {
    int moments, growing, forecasts;
    double first_forecast, last_forecast, worst_ratio; /* of a forecast's rate to the true one */
};

static double between(struct shape *shape, double low, double high)
{
    return low + (high - low) * (double)random_below(&shape->seed, 1 << 20) / (1 << 20);
}

static double about(struct shape *shape, double low, double high)
{
    return exp(between(shape, log(low), log(high)));
}

static int64_t amount_at(struct shape *shape, double at)
{
    double within = shape->period ? fmod(at + shape->phase, shape->period) : 0;
    double grown = MAX(MIN(at, shape->until ?: at) - shape->from, 0);

    shape->level += between(shape, -shape->wander, shape->wander);
    return (int64_t)(4096 * MIB + shape->level + between(shape, 0, shape->noise) +
                     shape->rate * (shape->in_steps ? grown - within : grown) +
                     (shape->size ? shape->size * within / shape->period : 0));
}

/* Counts from `since`. The peak of a saw is known from the start, as a process's is. */
static struct tally watch(struct shape *shape, double since, bool knows_peak)
{
    struct trend trend = {.known_high = knows_peak ? (int64_t)(4096 * MIB + shape->size * 1.1) : 0};
    struct tally tally = {.worst_ratio = 1};

    for (int64_t beat = 0; beat < RUN_MS; beat += 1000) {
        int64_t at_ms = beat + (beat ? (int64_t)random_below(&shape->seed, 333) : 0);
        double at = (double)at_ms / 1000;

        trend_add(&trend, at_ms, amount_at(shape, at));

        struct verdict verdict = trend_judge(&trend);
        double ratio = (double)verdict.per_second / shape->rate;

        if (at < since)
            continue;
        tally.moments++;
        tally.growing += verdict.kind == TREND_GROWING;
        if (!verdict.forecasts)
            continue;
        tally.first_forecast = tally.forecasts++ ? tally.first_forecast : at;
        tally.last_forecast = at;
        tally.worst_ratio = MAX(tally.worst_ratio, MAX(ratio, 1 / ratio));
    }
    return tally;
}

#define for_each_seed(shape, base)                                                                 \
    for (uint64_t seed_ = (base); seed_ < (base) + SEEDS; seed_++)                                 \
        for (struct shape shape = {.seed = seed_ * 7919}, *once_ = &(shape); once_; once_ = NULL)

static void a_few_points_are_no_trend(void **state)
{
    struct trend trend = {0};

    (void)state;
    for (int64_t second = 0; second <= 9; second++) {
        trend_add(&trend, 1000 * second, second << 24);

        struct verdict verdict = trend_judge(&trend);

        assert_int_equal(verdict.kind, second < 5 ? TREND_UNKNOWN : TREND_GROWING);
        assert_int_equal(verdict.per_second, second < 5 ? FIGURE_UNKNOWN : 1 << 24);
        assert_int_equal(verdict_time_to_fill(&verdict, 60 << 24),
                         second < 8 ? FIGURE_UNKNOWN : 60000);
        assert_int_equal(verdict_time_to_fill(&verdict, 3600LL << 24), FIGURE_UNKNOWN);
    }
}

static void noise_is_no_growth(void **state)
{
    (void)state;
    for_each_seed(shape, 100)
    {
        shape.noise = about(&shape, 0.1 * MIB, 500 * MIB);

        struct tally tally = watch(&shape, 0, false);

        assert_int_equal(tally.forecasts, 0);
        assert_in_range(tally.growing, 0, 3);
    }
}

/* It does grow at times, and nothing tells that from a leak that pauses. */
static void a_random_walk_is_seldom_carried_on(void **state)
{
    int moments = 0, forecasts = 0;

    (void)state;
    for_each_seed(shape, 200)
    {
        shape.wander = about(&shape, 0.5 * MIB, 50 * MIB);

        struct tally tally = watch(&shape, 0, false);

        moments += tally.moments;
        forecasts += tally.forecasts;
    }
    assert_in_range(forecasts, 0, moments / 25);
}

static void a_saw_has_no_forecast(void **state)
{
    (void)state;
    for_each_seed(shape, 300)
    {
        shape.size = about(&shape, 2 * MIB, 1000 * MIB);
        shape.period = about(&shape, 0.3, 58);
        shape.phase = between(&shape, 0, shape.period);
        shape.noise = between(&shape, 0, shape.size / 20);
        assert_int_equal(watch(&shape, 0, true).forecasts, 0);
        /* Without its peak, or with long teeth, from the first fall on. */
        shape.period = about(&shape, 2, 300);
        shape.phase = between(&shape, 0, shape.period * 0.8);
        assert_int_equal(watch(&shape, shape.period - shape.phase, false).forecasts, 0);
    }
}

static void a_saw_in_step_with_the_scans_does_not_creep(void **state)
{
    (void)state;
    for_each_seed(shape, 400)
    {
        shape.size = 100 * MIB;
        shape.period = between(&shape, 0.97, 1.03);
        shape.phase = between(&shape, 0, 1);
        assert_int_equal(watch(&shape, 0, true).forecasts, 0);
    }
}

static void a_leak_is_forecast_while_it_lasts(void **state)
{
    (void)state;
    for_each_seed(shape, 500)
    {
        shape.rate = about(&shape, 0.15 * MIB, 50 * MIB);
        shape.from = between(&shape, 0, 200);
        shape.until = shape.from + between(&shape, 30, 300);

        struct tally tally = watch(&shape, 0, false);

        assert_in_range(tally.first_forecast - shape.from, 6, 12);
        assert_in_range(tally.last_forecast, shape.until - 1, shape.until + 17);
        assert_true(tally.forecasts >= tally.last_forecast - tally.first_forecast - 2);
        assert_true(tally.worst_ratio < 1.3);
    }
}

static void a_leak_shows_through_what_else_goes_on(void **state)
{
    (void)state;
    for_each_seed(shape, 600)
    {
        shape.rate = about(&shape, 0.02 * MIB, 5 * MIB);
        shape.period = about(&shape, 2, 20);
        shape.in_steps = seed_ % 3 == 0;
        shape.size = seed_ % 3 == 1 ? shape.rate * between(&shape, 5, 40) : 0;
        shape.noise = seed_ % 3 == 2 ? shape.rate * between(&shape, 1, 40) : 0;

        struct tally tally = watch(&shape, 200, false);

        assert_in_range(tally.forecasts, tally.moments * 9 / 10, tally.moments);
        assert_true(tally.worst_ratio < 2);
    }
}

static void a_leak_below_an_old_peak_is_not_hidden(void **state)
{
    struct trend trend = {0};

    (void)state;
    for (int64_t second = 0; second < 600; second++) {
        trend_add(&trend, 1000 * second, second < 10 ? 4LL << 30 : second << 20);

        struct verdict verdict = trend_judge(&trend);

        if (second > 80)
            assert_int_equal(verdict.per_second, 1 << 20);
        if (second > 550)
            assert_true(verdict.forecasts);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_few_points_are_no_trend),
        cmocka_unit_test(noise_is_no_growth),
        cmocka_unit_test(a_random_walk_is_seldom_carried_on),
        cmocka_unit_test(a_saw_has_no_forecast),
        cmocka_unit_test(a_saw_in_step_with_the_scans_does_not_creep),
        cmocka_unit_test(a_leak_is_forecast_while_it_lasts),
        cmocka_unit_test(a_leak_shows_through_what_else_goes_on),
        cmocka_unit_test(a_leak_below_an_old_peak_is_not_hidden),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
