#include "unit.h"

#include "nmtbpf/model/history.h"

#define WEEK_MS (7LL * 24 * 3600 * 1000)

static struct report *report_at(int64_t time_ms, int64_t resident)
{
    struct report *report = report_create();

    report->duration_ms = time_ms;
    report->total.resident_bytes = resident;
    report->total.malloc.allocated_count = time_ms * 3;
    return report;
}

static void add_category(struct report *report, const char *name, int64_t resident)
{
    vec_push(&report->categories,
             (struct category){arena_strdup(&report->arena, name), {.resident_bytes = resident}});
}

static void a_week_stays_bounded_and_keeps_its_shape(void **state)
{
    const int64_t step = 5000, spike_at = WEEK_MS / 3;
    struct history_recorder *recorder = history_recorder_create();
    struct report *report = NULL;
    bool spike_kept = false;

    (void)state;
    for (int64_t time = 0; time <= WEEK_MS; time += step) {
        report_release(report);
        report = report_at(time, time == spike_at ? WEEK_MS * 2 : time);
        add_category(report, "libz", report->total.resident_bytes);
        history_record(recorder, report);
        report->history = history_copy(recorder, &report->arena);
        assert_true(report->history->point_count <= HISTORY_MAX_POINTS);
    }
    history_recorder_destroy(recorder);

    const struct history *history = report->history;
    size_t count = history->point_count;

    assert_int_equal(history->time_ms[0], 0);
    for (size_t i = 1; i < count; i++) {
        assert_in_range(history->time_ms[i] - history->time_ms[i - 1], step, WEEK_MS / 50);
        assert_int_equal(history->categories[0].resident_bytes[i], history->resident_bytes[i]);
        spike_kept |= history->time_ms[i] == spike_at;
    }
    assert_true(spike_kept);
    for (size_t i = 0; i < HISTORY_RECENT_POINTS; i++)
        assert_int_equal(history->time_ms[count - 1 - i], WEEK_MS - (int64_t)i * step);
    assert_int_equal(history_rate(history, history->allocated_count, 60000), 3000);
    report_release(report);
}

static void an_absent_category_is_zero_unless_the_total_is_unknown(void **state)
{
    struct history_recorder *recorder = history_recorder_create();
    struct report *report = NULL;

    (void)state;
    for (int64_t i = 0; i < 3; i++) {
        report_release(report);
        report = report_at(i * 1000, 100);
        report->total.malloc.live_bytes = FIGURE_UNKNOWN;
        if (i == 1)
            add_category(report, "brief", 40);
        history_record(recorder, report);
        report->history = history_copy(recorder, &report->arena);
    }
    const struct history_category *brief = history_find_category(report->history, "brief");

    assert_memory_equal(brief->resident_bytes, ((int64_t[]){0, 40, 0}), 3 * sizeof(int64_t));
    assert_int_equal(brief->malloc_live_bytes[0], FIGURE_UNKNOWN);
    assert_int_equal(brief->malloc_live_bytes[2], FIGURE_UNKNOWN);
    assert_int_equal(history_rate(report->history, report->history->malloc_live_bytes, 5000),
                     FIGURE_UNKNOWN);
    report_release(report);
    history_recorder_destroy(recorder);
}

static void endless_new_categories_keep_the_largest(void **state)
{
    struct history_recorder *recorder = history_recorder_create();
    struct report *report = NULL;

    (void)state;
    for (int i = 1; i <= 500; i++) {
        report_release(report);
        report = report_at(i, 1);
        add_category(report, arena_printf(&report->arena, "plugin%d", i), i);
        history_record(recorder, report);
        report->history = history_copy(recorder, &report->arena);
    }
    assert_int_equal(report->history->category_count, HISTORY_MAX_CATEGORIES);
    assert_null(history_find_category(report->history, "plugin1"));
    assert_int_equal(history_find_category(report->history, "plugin500")->resident_bytes[0],
                     FIGURE_UNKNOWN);
    report_release(report);
    history_recorder_destroy(recorder);
}

static void a_second_report_of_one_moment_replaces_the_first(void **state)
{
    struct history_recorder *recorder = history_recorder_create();
    struct report *first = report_at(10, 1), *second = report_at(10, 2);

    (void)state;
    history_record(recorder, first);
    first->history = history_copy(recorder, &first->arena);
    history_record(recorder, second);
    second->history = history_copy(recorder, &second->arena);
    assert_int_equal(first->history->resident_bytes[0], 1);
    assert_int_equal(second->history->point_count, 1);
    assert_int_equal(second->history->resident_bytes[0], 2);
    report_release(first);
    report_release(second);
    history_recorder_destroy(recorder);
}

static void record_after_spike(struct history_recorder *recorder, struct spike spike,
                               int64_t time_ms, int64_t resident, const char *category)
{
    struct report *report = report_at(time_ms, resident);

    add_category(report, category, resident);
    history_record_spike(recorder, spike, report);
    history_record(recorder, report);
    report_release(report);
}

static void a_spike_gets_a_point_that_rates_leave_out(void **state)
{
    const int64_t mb = 1 << 20;
    struct history_recorder *recorder = history_recorder_create();
    struct arena arena = {0};

    (void)state;
    record_after_spike(recorder, (struct spike){0, 900 * mb}, 1000, 100 * mb, "libz");
    record_after_spike(recorder, (struct spike){1500, 109 * mb}, 2000, 101 * mb, "libz");
    record_after_spike(recorder, (struct spike){2500, 300 * mb}, 3000, 299 * mb, "libz");
    record_after_spike(recorder, (struct spike){3500, 300 * mb}, 4000, 103 * mb, "libz");
    record_after_spike(recorder, (struct spike){5000, 300 * mb}, 5000, 104 * mb, "newcomer");

    const struct history *history = history_copy(recorder, &arena);

    assert_int_equal(history->point_count, 6);
    for (size_t i = 0; i < history->point_count; i++)
        assert_int_equal(history_is_spike(history, i), i == 4);
    assert_int_equal(history->time_ms[4], 4999);
    assert_int_equal(history->resident_bytes[4], 300 * mb);
    assert_true(history->allocated_count[4] == FIGURE_UNKNOWN);
    assert_int_equal(history_rate(history, history->resident_bytes, 1), mb);
    assert_int_equal(history_rate(history, history->allocated_count, 2000), 3000);
    arena_release(&arena);
    history_recorder_destroy(recorder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_week_stays_bounded_and_keeps_its_shape),
        cmocka_unit_test(an_absent_category_is_zero_unless_the_total_is_unknown),
        cmocka_unit_test(a_spike_gets_a_point_that_rates_leave_out),
        cmocka_unit_test(endless_new_categories_keep_the_largest),
        cmocka_unit_test(a_second_report_of_one_moment_replaces_the_first),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
