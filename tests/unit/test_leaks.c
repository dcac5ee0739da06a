#include "../../src/analysis/site_growth.h"
#include "nmtbpf/analysis/turnover.h"
#include "nmtbpf/model/folding.h"
#include "unit.h"

#include <math.h>

#define WEEK (7 * 24 * 3600)

/* Live bytes at second `t` of a run of `end` seconds. */
typedef int64_t (*shape)(int64_t t, int64_t end, uint64_t *seed);

#define SHAPE(name, bytes)                                                                         \
    static int64_t name(int64_t t, int64_t end, uint64_t *seed)                                    \
    {                                                                                              \
        (void)t, (void)end, (void)seed;                                                            \
        return (bytes);                                                                            \
    }

SHAPE(steady, 1000 + 5000 * t)
SHAPE(after_start_up, (t ? 100000000 : 1) + 5000 * t)
SHAPE(late, 1000000 + 5000 * MAX(t - end / 2, 0))
SHAPE(under_churn, 5000 * t + (int64_t)random_below(seed, 250 * end))
SHAPE(in_steps, 100000 * (1 + t / (end / 8)))
SHAPE(doubling, 1024LL << (int)log2((double)t + 1))
SHAPE(churn, 1 + (int64_t)random_below(seed, 100000000))
SHAPE(sawtooth, 1000 + 100000 * (t % (end / 3)))
SHAPE(full_cache, 1000 + 5000 * MIN(t, end * 3 / 4))
SHAPE(evicting_cache, 5000 * MIN(t, end / 2) + 1 + (int64_t)random_below(seed, 20000))
SHAPE(filling_cache, (int64_t)(1e8 * (1.01 - exp(-6.0 * (double)t / (double)end))))
SHAPE(one_step, t < end - 2 ? 1000 : 100000000)

static int64_t rate_of(shape live_at, int64_t end, uint64_t seed)
{
    struct site_sample sample = {0, live_at(0, end, &seed), 0};
    bool churns = live_at == churn || live_at == under_churn || live_at == evicting_cache;
    struct site_growth growth;

    site_growth_start(&growth, sample);
    for (int64_t t = 1; t <= end; t++) {
        int64_t live = live_at(t, end, &seed);

        sample.allocated_bytes += churns ? 1000000000 : MAX(live - sample.live_bytes, 0);
        sample.at_ms = t * 1000 + (int64_t)random_below(&seed, 20);
        sample.live_bytes = live;
        site_growth_add(&growth, sample);
    }
    return site_growth_rate(&growth);
}

static void leaks_are_told_from_other_shapes_in_runs_of_any_length(void **state)
{
    (void)state;
    const shape leaks[] = {steady, after_start_up, late, under_churn, in_steps, doubling};
    const shape others[] = {churn, sawtooth, full_cache, evicting_cache, filling_cache, one_step};

    for (int64_t end = 16; end < WEEK; end = end < 2000 ? end * 9 / 8 : end * 4) {
        for (size_t i = 0; i < ARRAY_SIZE(leaks); i++) {
            if (!rate_of(leaks[i], end, end))
                fail_msg("leak %zu was missed in a run of %ld s", i, end);
        }
        for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
            if (rate_of(others[i], end, end))
                fail_msg("shape %zu was called a leak in a run of %ld s", i, end);
        }
    }
}

static void the_rate_is_right_from_the_fourth_sample_to_a_week(void **state)
{
    (void)state;
    const int64_t ends[] = {3, 10, 1000, WEEK};

    for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
        assert_in_range(rate_of(steady, ends[i], 1), 4950, 5050);
}

static void churn_is_hardly_ever_a_leak_by_chance(void **state)
{
    (void)state;
    size_t mistakes = 0;

    for (uint64_t seed = 0; seed < 20000; seed++)
        mistakes += rate_of(churn, 2 + (int64_t)seed % 20, seed) > 0;
    assert_in_range(mistakes, 0, 10);
}

static void count_naming(struct site *site, void *count)
{
    static char names[1000][16];
    static struct frame owners[1000];
    static const struct frame callers[1000], *frames[1000][2];

    *(size_t *)count += !site->frames;
    /* Sites 0 and 10 have one owner, which they reach by different paths. */
    snprintf(names[site->id], sizeof(*names), "hoard%d", site->id == 10 ? 0 : (int)site->id);
    owners[site->id] = (struct frame){.function = names[site->id], .module = "app"};
    frames[site->id][0] = &owners[site->id];
    frames[site->id][1] = &callers[site->id];
    site->frames = frames[site->id];
    site->frame_count = 2;
}

/* Of 1000 sites, every tenth grows, and the rest come and go. */
static struct report *report_at(int64_t second)
{
    struct report *report = report_create();

    report->duration_ms = second * 1000;
    for (int64_t id = 0; id < 1000; id++) {
        int64_t bytes = id % 10 ? (id + second) % 3 * 4096 : (second + 1) * (id + 1024);

        vec_push(&report->sites, (struct site){.id = id,
                                               .live_bytes = bytes,
                                               .resident_bytes = bytes,
                                               .live_count = 2,
                                               .allocated_bytes = bytes,
                                               .mean_age_ms = 2500});
    }
    return report;
}

static void leaking_sites_are_found_and_joined(void **state)
{
    (void)state;
    struct leak_detector *detector = leak_detector_create();
    struct report *report = NULL;
    leak_suspect_list suspects = {0};
    int64_t total = 0;
    size_t named = 0;

    for (int64_t second = 0; second < 10; second++) {
        report_release(report);
        report = report_at(second);
        leak_detector_observe(detector, report->duration_ms, report->sites.items, 1000);
    }

    struct site_trends *trends = leak_detector_trends(detector, &(struct turnover_rates){0});

    assert_int_equal(named, 0);
    site_trends_find_suspects(trends, report, count_naming, &named, &suspects);
    site_trends_destroy(trends);
    report_add_leaks(report, &suspects, count_naming, &named);
    vec_free(&suspects);
    assert_int_equal(report->findings.count, 51);
    assert_int_equal(report->findings.items[0].site, 10);
    assert_string_equal(report->findings.items[0].text,
                        "hoard0 holds 20.1 KB in 4 blocks from 2 sites, 2.5s old on average, "
                        "rising by 2.0 KB/s for 9.0s so far");
    assert_int_equal(report->findings.items[1].site, 990);
    assert_string_equal(report->findings.items[1].text,
                        "hoard990 holds 19.7 KB in 2 blocks, 2.5s old on average, rising by 2.0 "
                        "KB/s for 9.0s so far");
    vec_for_each (finding, &report->findings)
        total += finding->bytes;
    assert_int_equal(total, 10 * (100 * 1024 + 49500));
    report_release(report);
    leak_detector_destroy(detector);
}

/* Owner n has 100 sites of n + 1 bytes, or twice that for its 40th, each younger than the last. */
static struct report *report_left_by(size_t owners)
{
    struct report *report = report_create();

    report->target.from_start = report->target.exited = true;
    for (size_t id = 0; id < 100 * owners; id++) {
        size_t owner = id % owners, nth = id / owners;
        struct frame frame = {.function = arena_printf(&report->arena, "hoard%zu", owner),
                              .module = "app"};
        const struct frame *kept = arena_copy(&report->arena, &frame, sizeof(frame));

        vec_push(&report->sites,
                 (struct site){.id = id,
                               .live_bytes = (int64_t)(owner + 1) << (nth == 40),
                               .resident_bytes = FIGURE_UNKNOWN,
                               .live_count = 1,
                               .mean_age_ms = 100 - (int64_t)nth,
                               .frames = arena_copy(&report->arena, &kept, sizeof(kept)),
                               .frame_count = 1});
    }
    return report;
}

static void the_largest_owners_are_listed_and_two_or_more_others_summed(void **state)
{
    (void)state;
    for (size_t owners = 49; owners < 60; owners++) {
        struct report *report = report_left_by(owners);
        size_t listed = owners > 51 ? 50 : owners, others = owners - listed;

        report_add_leaks(report, &(leak_suspect_list){0}, NULL, NULL);
        assert_int_equal(report->findings.count, listed + (others > 0));
        for (size_t i = 0; i < listed; i++) {
            assert_int_equal(report->findings.items[i].bytes, 101 * (owners - i));
            assert_int_equal(report->findings.items[i].site, 41 * owners - 1 - i);
            assert_int_equal(report->findings.items[i].age_ms, 50);
        }
        if (others)
            assert_int_equal(report->findings.items[listed].bytes, 101 * others * (others + 1) / 2);
        report_release(report);
    }
}

static size_t count_left(const struct turnover *turnover, int64_t bytes_per_second)
{
    bool is_turnover;
    struct rising_cause cause = {.bytes_per_second = bytes_per_second, .is_turnover = &is_turnover};

    turnover_judge(&turnover->rates, 0, &(rising_cause_list){&cause, 1, 1});
    return !is_turnover;
}

static size_t suspects_left(int64_t heap_growth, int64_t tracked_growth)
{
    struct turnover turnover = {0};

    turnover_observe(&turnover, 1000, 50000, 0, NULL);
    turnover_observe(&turnover, 2000, 50000 + heap_growth, tracked_growth, NULL);
    return count_left(&turnover, 1000);
}

static void only_growth_that_replaces_older_blocks_is_dropped(void **state)
{
    (void)state;
    assert_int_equal(suspects_left(0, 1000), 0);
    assert_int_equal(suspects_left(1000, 1000), 1);
    assert_int_equal(suspects_left(1000, 9000), 1);
    assert_int_equal(suspects_left(0, 0), 1);
}

static void a_holders_gain_proves_nothing_if_as_much_is_replaced_during_an_inspection(void **state)
{
    (void)state;
    for (int is_renewed = 0; is_renewed < 2; is_renewed++) {
        struct turnover turnover = {0};
        struct holder_trends holders = {.span_ms = 4000, .longest_ms = 200, .grown_bytes = 4000};
        bool is_turnover;
        struct rising_cause cause = {1 << 20,
                                     1000,
                                     is_renewed ? 100000 : 1000,
                                     {1 << 20, 4000},
                                     .is_turnover = &is_turnover};

        turnover_observe(&turnover, 1000, 50000, 0, NULL);
        turnover_observe(&turnover, 2000, 50000, 1000, NULL);
        turnover.rates.holders = &holders;
        turnover_judge(&turnover.rates, 0, &(rising_cause_list){&cause, 1, 1});
        assert_int_equal(is_turnover, is_renewed);
    }
}

static void a_turnover_that_has_ended_clears_no_leak_however_the_heap_swings(void **state)
{
    (void)state;
    for (uint64_t round = 1; round <= 500; round++) {
        struct turnover turnover = {0};
        uint64_t seed = round;

        for (int64_t at_ms = 0; at_ms <= 4000; at_ms += 100) {
            int64_t used = 30000000 + 100 * at_ms + (int64_t)random_below(&seed, 10000000);
            int64_t older = 50000 * MAX(200 - at_ms, 0) + (int64_t)random_below(&seed, 4000000);

            turnover_observe(&turnover, at_ms, used, used - older, NULL);
        }
        assert_int_equal(count_left(&turnover, 100000), 1);
    }
}

static void missing_stacks_are_warned_of(void **state)
{
    (void)state;
    struct report *report = report_create();

    vec_push(&report->sites, (struct site){.live_bytes = 1000, .allocated_bytes = 5000});
    vec_push(&report->sites, (struct site){.stack = STACK_BROKEN, .live_bytes = 1});
    report_warn_of_missing_stacks(report);
    assert_int_equal(report->warnings.count, 0);
    vec_push(&report->sites,
             (struct site){.stack = STACK_DROPPED, .live_bytes = 2999, .allocated_bytes = 5000});
    report_warn_of_missing_stacks(report);
    assert_int_equal(report->warnings.count, 1);
    assert_true(starts_with(report->warnings.items[0], "75% of live malloc bytes (50% of all"));
    report_release(report);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(leaks_are_told_from_other_shapes_in_runs_of_any_length),
        cmocka_unit_test(the_rate_is_right_from_the_fourth_sample_to_a_week),
        cmocka_unit_test(churn_is_hardly_ever_a_leak_by_chance),
        cmocka_unit_test(leaking_sites_are_found_and_joined),
        cmocka_unit_test(the_largest_owners_are_listed_and_two_or_more_others_summed),
        cmocka_unit_test(only_growth_that_replaces_older_blocks_is_dropped),
        cmocka_unit_test(a_holders_gain_proves_nothing_if_as_much_is_replaced_during_an_inspection),
        cmocka_unit_test(a_turnover_that_has_ended_clears_no_leak_however_the_heap_swings),
        cmocka_unit_test(missing_stacks_are_warned_of),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
