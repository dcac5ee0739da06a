#include "nmtbpf/analysis/outside_growth.h"

#include "nmtbpf/base/table.h"
#include "unit.h"

#define MB (1LL << 20)

struct verdict {
    int64_t rate;
    int first_second, last_second; /* of a finding; 0 if there was none */
};

static struct verdict watch(enum outside_kind kind, int64_t (*bytes_at)(int second), int seconds,
                            int64_t resident_per_byte)
{
    AUTO_FREE struct outside_growth *growth = mem_alloc(1, sizeof(*growth));
    struct verdict verdict = {0};

    for (int second = 0; second <= seconds; second++) {
        struct outside_rss outside = {.sampled_at_ms = second * 1000LL};
        struct report *report = report_create();

        outside.parts[kind].bytes = bytes_at(second);
        report->total.resident_bytes = resident_per_byte * bytes_at(second);
        report->outside_rss = &outside;
        outside_growth_observe(growth, report);
        outside_growth_report(growth, report);
        verdict.rate = report->outside_rss->parts[kind].bytes_per_second;
        if (report->findings.count) {
            verdict.first_second = verdict.first_second ?: second;
            verdict.last_second = second;
        }
        report_release(report);
    }
    return verdict;
}

static int64_t ramp(int second)
{
    return 2 * MB * second;
}

static int64_t drip(int second)
{
    return 16384LL * second;
}

static int64_t late_ramp(int second)
{
    return 100 * MB + ramp(MAX(second - 3000, 0));
}

static int64_t warm_up(int second)
{
    return ramp(MIN(second, 30));
}

static int64_t step(int second)
{
    return second < 40 ? 0 : 500 * MB;
}

static int64_t sawtooth(int second)
{
    return ramp(second % 20);
}

static int64_t noise(int second)
{
    return (int64_t)(hash_bytes(1, &second, sizeof(second)) % (40 * MB));
}

static void growth_is_found_however_slow_or_late(void **state)
{
    struct verdict fast = watch(OUTSIDE_SOCKETS, ramp, 100, 0);
    struct verdict slow = watch(OUTSIDE_HELD_FILES, drip, 700, 0);

    (void)state;
    assert_int_equal(fast.rate, 2 * MB);
    assert_int_equal(fast.first_second, 5);
    assert_int_equal(fast.last_second, 100);
    assert_int_equal(slow.rate, 16384);
    assert_in_range(slow.first_second, 512, 550);
    assert_in_range(watch(OUTSIDE_SOCKETS, late_ramp, 3030, 0).first_second, 3005, 3012);
}

static void what_has_stopped_or_comes_back_is_no_growth(void **state)
{
    struct verdict warm = watch(OUTSIDE_SOCKETS, warm_up, 200, 0);

    (void)state;
    assert_in_range(warm.last_second, 30, 45);
    assert_int_equal(warm.rate, 0);
    assert_int_equal(watch(OUTSIDE_HELD_FILES, step, 200, 0).first_second, 0);
    assert_int_equal(watch(OUTSIDE_SOCKETS, sawtooth, 300, 0).last_second, 19);
    assert_int_equal(watch(OUTSIDE_SOCKETS, noise, 300, 0).first_second, 0);
}

static void page_tables_may_grow_with_the_memory_that_they_map(void **state)
{
    (void)state;
    assert_int_equal(watch(OUTSIDE_PAGE_TABLES, ramp, 30, 512).first_second, 0);
    assert_int_equal(watch(OUTSIDE_PAGE_TABLES, ramp, 30, 4).first_second, 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(growth_is_found_however_slow_or_late),
        cmocka_unit_test(what_has_stopped_or_comes_back_is_no_growth),
        cmocka_unit_test(page_tables_may_grow_with_the_memory_that_they_map),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
