/* Which rows have grown, and when that is a finding. */
#include "nmtbpf/analysis/growth.h"
#include "nmtbpf/model/growth_summary.h"
#include "unit.h"

#define MIB (1LL << 20)

static const char *const names[] = {CATEGORY_UNKNOWN, "libpool", "V8 Heap"};

/* Each row has so many MiB of mappings. */
static struct report *report_at(int second, const int64_t *rows)
{
    struct report *report = report_create();

    report->resident_sampled_at_ms = 1000LL * second;
    report->total = (struct usage){0};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        int64_t bytes = rows[i] * MIB;

        vec_push(
            &report->categories,
            (struct category){names[i], {.resident_bytes = bytes, .mmap.resident_bytes = bytes}});
        report->total.resident_bytes += bytes;
    }
    return report;
}

static struct report *judge(int seconds, void (*fill)(int second, int64_t *rows))
{
    struct growth_watch *watch = growth_watch_create();
    struct growth_evidence evidence = {0};
    struct report *report = NULL;

    for (int second = 0; second <= seconds; second++) {
        int64_t rows[ARRAY_SIZE(names)] = {0};

        fill(second, rows);
        report_release(report);
        report = report_at(second, rows);
        growth_watch_observe(watch, report);
    }
    growth_watch_evidence(watch, &evidence);
    report_add_growth(report, &evidence, &(leak_suspect_list){0}, &(leak_suspect_list){0});
    growth_watch_destroy(watch);
    return report;
}

static void expect(struct report *report, const char *category, int64_t mebibytes,
                   const char *advice)
{
    assert_int_equal(report->findings.count, category != NULL);
    assert_int_equal(report->growth->bytes, mebibytes * MIB);
    assert_int_equal(report->growth->explained_bytes, 0);
    vec_for_each (finding, &report->findings) {
        assert_string_equal(finding->category, category);
        assert_int_equal(finding->bytes, mebibytes * MIB);
        assert_non_null(strstr(finding->advice, advice));
    }
    report_release(report);
}

static void found_late(int second, int64_t *rows)
{
    rows[second < 3 ? 0 : 1] = 300;
    rows[2] = 2LL * second;
}

static void an_owner_that_is_found_late_has_not_grown(void **state)
{
    (void)state;
    expect(judge(20, found_late), "V8 Heap", 40, "heap snapshots");
}

static void lost_now_and_then(int second, int64_t *rows)
{
    rows[second % 4 != 1] = 10 + second;
}

static void growth_that_passes_through_unknown_ends_with_its_owner(void **state)
{
    (void)state;
    expect(judge(20, lost_now_and_then), "libpool", 20, "--detail");
}

static void saw(int second, int64_t *rows)
{
    rows[1] = 100 + 5 * (second % 10);
}

static void a_saw_and_a_short_run_give_the_figure_and_no_finding(void **state)
{
    (void)state;
    expect(judge(27, saw), NULL, 35, "");
    expect(judge(3, saw), NULL, 15, "");
}

/* A leak of 30 MiB in so many blocks, and 60 MiB that is free, of which `spare` has come with it.
 */
static struct report *judge_free_memory(int64_t blocks, int64_t spare)
{
    struct report *report = report_create();
    struct growth_evidence evidence = {(30 + spare) * MIB, 30000,
                                       .parts[0].bytes = (30 + spare) * MIB,
                                       .heap.measured_bytes = 30 * MIB};
    leak_suspect_list accused = {&(struct leak_suspect){.site_id = 1}, 1, 1};

    vec_push(&report->sites, (struct site){1, .live_bytes = 30 * MIB, .live_count = blocks});
    vec_push(&report->findings,
             (struct finding){FINDING_RETENTION, 60 * MIB, 60 * MIB, .text = ""});
    vec_push(&report->findings, (struct finding){FINDING_LEAK, 30 * MIB, 30 * MIB,
                                                 .bytes_per_second = MIB, .text = ""});
    report_add_growth(report, &evidence, &accused, &(leak_suspect_list){0});
    report_sort(report);
    return report;
}

static void the_copies_that_a_buffer_leaves_behind_are_part_of_its_finding(void **state)
{
    struct report *buffer = judge_free_memory(1, 50);
    struct report *others[] = {judge_free_memory(1000, 50), judge_free_memory(1, 10)};

    (void)state;
    assert_int_equal(buffer->findings.count, 1);
    assert_int_equal(buffer->findings.items[0].kind, FINDING_LEAK);
    assert_in_range(buffer->findings.items[0].resident_bytes, 79 * MIB, 80 * MIB);
    assert_int_equal(buffer->growth->explained_bytes, 80 * MIB);
    report_release(buffer);
    for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
        assert_int_equal(others[i]->findings.items[0].kind, FINDING_RETENTION);
        assert_int_equal(others[i]->findings.items[1].resident_bytes, 30 * MIB);
        report_release(others[i]);
    }
}

static void a_rise_that_began_late_is_not_stretched_over_the_run(void **state)
{
    (void)state;
    struct report *report = report_create();
    /* 1 MiB/s in the last 30 s of an hour. */
    struct growth_evidence evidence = {
        .bytes = 30 * MIB,
        .span_ms = 3600000,
        .parts[0].bytes = 30 * MIB,
        .heap = {.measured_bytes = 30 * MIB, .groups[0].bytes = 3600 * MIB, .group_count = 1}};

    report_add_growth(report, &evidence, &(leak_suspect_list){0}, &(leak_suspect_list){0});
    assert_int_equal(report->findings.count, 1);
    assert_int_equal(report->findings.items[0].bytes, 30 * MIB);
    report_release(report);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_owner_that_is_found_late_has_not_grown),
        cmocka_unit_test(growth_that_passes_through_unknown_ends_with_its_owner),
        cmocka_unit_test(a_saw_and_a_short_run_give_the_figure_and_no_finding),
        cmocka_unit_test(the_copies_that_a_buffer_leaves_behind_are_part_of_its_finding),
        cmocka_unit_test(a_rise_that_began_late_is_not_stretched_over_the_run),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
