#include "nmtbpf/analysis/finding_log.h"
#include "nmtbpf/base/shared.h"
#include "unit.h"

#define STARTED_AT 1799157930000
#define AT(second) (STARTED_AT + (second)*1000LL)

static const struct finding_log *log_so_far;

static int forget(void **state)
{
    (void)state;
    shared_release(log_so_far);
    log_so_far = NULL;
    return 0;
}

static struct finding found(enum finding_kind kind, const char *category, int64_t bytes)
{
    return (struct finding){.kind = kind,
                            .category = category,
                            .text = category,
                            .bytes = bytes,
                            .bytes_per_second = 1};
}

/* The report of a refresh with this finding, or with none if it has no text. */
static struct report *refresh(int64_t second, struct finding finding)
{
    struct report *report = report_create();
    const struct finding_log *earlier = log_so_far;

    report->duration_ms = second * 1000;
    report->taken_at = AT(second);
    if (finding.text)
        vec_push(&report->findings, finding);
    report_add_past(report, earlier);
    log_so_far = finding_log_advance(earlier, report);
    shared_release(earlier);
    return report;
}

static void pass(int64_t from, int64_t to, struct finding finding)
{
    for (int64_t second = from; second <= to; second++)
        report_release(refresh(second, finding));
}

static void a_flicker_is_one_finding_and_a_relapse_another(void **state)
{
    (void)state;
    struct finding leak = found(FINDING_LEAK, "app", 100), nothing = {0};

    pass(10, 20, leak);
    pass(21, 25, nothing);
    pass(26, 30, found(FINDING_LEAK, "app", 500));
    pass(31, 33, leak);
    pass(34, 99, nothing);
    pass(100, 105, leak);

    struct report *report = refresh(106, leak);

    assert_int_equal(report->findings.items[0].first_seen_at, AT(100));
    assert_int_equal(report->past_findings.count, 1);
    assert_int_equal(report->past_findings.items[0].first_seen_at, AT(10));
    assert_int_equal(report->past_findings.items[0].last_seen_at, AT(33));
    assert_int_equal(report->past_findings.items[0].bytes, 500);
    assert_true(report->past_findings.items[0].held_bytes == FIGURE_UNKNOWN);
    report_release(report);
}

static void rare_refreshes_do_not_split_a_finding(void **state)
{
    (void)state;
    struct finding leak = found(FINDING_LEAK, "app", 100);

    pass(60, 60, leak);

    struct report *report = refresh(3660, leak);

    assert_int_equal(report->findings.items[0].first_seen_at, AT(60));
    assert_int_equal(report->past_findings.count, 0);
    report_release(report);
}

static void growth_has_not_ended_when_its_cause_is_found(void **state)
{
    (void)state;
    const struct {
        struct finding next;
        size_t ended;
    } cases[] = {{found(FINDING_LEAK, "app", 100), 0},
                 {found(FINDING_LEAK, "app", 10), 1},
                 {found(FINDING_LEAK, "libz", 100), 1}};

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        pass(1, 5, found(FINDING_GROWTH, "app", 100));

        struct report *report = refresh(6, cases[i].next);

        assert_int_equal(report->past_findings.count, cases[i].ended);
        report_release(report);
        forget(NULL);
    }
}

static void of_a_weeks_findings_the_latest_and_the_largest_stay(void **state)
{
    (void)state;
    const int64_t hours = 24LL * 7, worst_hour = 3;

    for (int64_t hour = 0; hour < hours; hour++) {
        pass(hour * 3600, hour * 3600 + 5,
             found(FINDING_LEAK, "app", hour == worst_hour ? 9000 : 1000 - hour));
        pass(hour * 3600 + 6, hour * 3600 + 7, (struct finding){0});
    }

    struct report *report = refresh(hours * 3600, (struct finding){0});
    bool has_worst = false;

    assert_int_equal(report->past_findings.count, MOST_PAST_FINDINGS);
    for (int64_t i = 0; i < MOST_PAST_FINDINGS / 2; i++)
        assert_int_equal(report->past_findings.items[i].first_seen_at, AT((hours - 1 - i) * 3600));
    vec_for_each (past, &report->past_findings)
        has_worst |= past->first_seen_at == AT(worst_hour * 3600);
    assert_true(has_worst);
    report_release(report);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_flicker_is_one_finding_and_a_relapse_another, forget),
        cmocka_unit_test_teardown(rare_refreshes_do_not_split_a_finding, forget),
        cmocka_unit_test_teardown(growth_has_not_ended_when_its_cause_is_found, forget),
        cmocka_unit_test_teardown(of_a_weeks_findings_the_latest_and_the_largest_stay, forget),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
