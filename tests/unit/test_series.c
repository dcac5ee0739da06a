#include "nmtbpf/base/series.h"
#include "unit.h"

static void a_change_reaches_back_one_span(void **state)
{
    (void)state;
    struct series log = {0};
    uint64_t seed = 3;
    int64_t at_ms = 0;

    series_advance(&log, (struct series_point){0, 0}, 1000);
    for (int step = 0; step < 5000; step++) {
        at_ms += (int64_t)random_below(&seed, 30);

        struct series_point recent =
            series_advance(&log, (struct series_point){at_ms, 7 * at_ms}, 1000);

        assert_int_equal(recent.amount, 7 * recent.at_ms);
        assert_in_range(recent.at_ms, MIN(at_ms, 1000), 1050);
    }
}

static void a_slot_keeps_its_first_or_lowest_point_however_often_it_widens(void **state)
{
    (void)state;
    for (uint64_t round = 1; round <= 200; round++) {
        struct series_plan plan = {.first_slot_ms = 10, .keeps_lowest = round % 2};
        struct series_point all[500];
        struct series series = {0};
        uint64_t seed = round;
        int64_t at_ms = 12345;
        size_t kept = 0;

        for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
            at_ms += 1 + (int64_t)random_below(&seed, 1ULL << random_below(&seed, 14));
            all[i] = (struct series_point){at_ms, (int64_t)random_below(&seed, 1000)};
            series_add(&series, plan, all[i]);
        }

        int64_t width_ms = series.slots.width_ms, origin_ms = all[0].at_ms;

        assert_in_range((at_ms - origin_ms) / width_ms, SERIES_POINTS / 2, SERIES_POINTS - 1);
        for (size_t i = 0; i < ARRAY_SIZE(all); kept++) {
            struct series_point best = all[i];
            int64_t end_ms = best.at_ms + width_ms - (best.at_ms - origin_ms) % width_ms;

            for (; i < ARRAY_SIZE(all) && all[i].at_ms < end_ms; i++)
                best = plan.keeps_lowest && all[i].amount < best.amount ? all[i] : best;
            assert_int_equal(series.points[kept].at_ms, best.at_ms);
        }
        assert_int_equal(series.slots.count, kept);
    }
}

static void spikes_do_not_move_the_line_and_old_points_leave_it(void **state)
{
    (void)state;
    const struct series_plan plan = {.first_slot_ms = 250, .widest_slot_ms = 1000};
    struct series series = {0};

    for (int64_t second = 0; second < 1000; second++) {
        int64_t amount = 500 + 70 * MAX(second, 900) + (second % 10 ? 0 : 1000000);

        series_add(&series, plan, ((struct series_point){second * 1000, amount}));
    }

    struct series_line line = series_fit(&series, series.slots.count);

    assert_int_equal(line.span_ms, (SERIES_POINTS - 1) * 1000);
    assert_true(line.lowest_rate == 70 && line.highest_rate == 70);
    assert_true(line.origin == 500 && line.noise == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_change_reaches_back_one_span),
        cmocka_unit_test(a_slot_keeps_its_first_or_lowest_point_however_often_it_widens),
        cmocka_unit_test(spikes_do_not_move_the_line_and_old_points_leave_it),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
