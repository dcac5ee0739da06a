/* Who is blamed for growth, on a simulated service whose true figures are known. */
#include "seeded_services.h"

#define MIB (1 << 20)
/* With a leak of 72 bytes. */
#define SHORT_CHURN                                                                                \
    {                                                                                              \
        72, 300, .life_ms = 0                                                                      \
    }
#define LEAK(size, per_ms)                                                                         \
    {                                                                                              \
        size, per_ms, .life_ms = FOR_EVER                                                          \
    }

static struct rig *run(uint64_t seed, int seconds, const struct source *sources)
{
    struct rig *rig = rig_start("burst", seed);

    for (size_t i = 0; sources[i].size; i++)
        rig->sources[i] = sources[i];
    rig_run(rig, seconds * 1000LL);
    return rig;
}

#define RUN(seed, seconds, ...) run(seed, seconds, (const struct source[]){__VA_ARGS__, {0}})

static bool is_within_margin(const struct rig *rig, size_t site)
{
    struct site_count count = rig_site(rig, site);

    return llabs(count.live_bytes - rig->sources[site].bytes) <= count.margin_bytes;
}

static bool is_near(const struct rig *rig, size_t site, double part)
{
    return fabs((double)rig_site(rig, site).live_bytes / (double)rig->sources[site].bytes - 1) <=
           part;
}

static void expect(struct rig *rig, unsigned accused)
{
    assert_int_equal(rig_accused(rig), accused);
    for (size_t i = 0; i < FAKE_SITES; i++) {
        if (accused >> i & 1)
            assert_true(is_near(rig, i, 0.25));
    }
    rig_finish(rig);
}

static void size_classes_end_where_they_say(void **state)
{
    (void)state;
    for (uint32_t index = 1; index < SIZE_CLASSES - 1; index++) {
        assert_int_equal(size_class(size_class_top(index)), index);
        assert_int_equal(size_class(size_class_top(index) + 1), index + 1);
    }
    assert_int_equal(size_class(UINT64_MAX), SIZE_CLASSES - 1);
}

static void margins_hold_the_truth_for_two_leaks_amid_any_churn(void **state)
{
    int within = 0;

    (void)state;
    for (uint64_t seed = 1; seed <= 20; seed++) {
        struct rig *rig =
            RUN(seed, 30, LEAK(72, 6), LEAK(200, 2), {72, 100, .life_ms = seed % 2 ? 1 : 1000});

        assert_true(rig_site(rig, 0).margin_bytes < rig_site(rig, 0).live_bytes / 4);
        within += is_within_margin(rig, 0) + is_within_margin(rig, 1);
        expect(rig, 3);
    }
    assert_in_range(within, 38, 40);
}

static void a_flat_heap_never_has_a_leak(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 10; seed++) {
        struct rig *rig = RUN(seed, 0, {72, 5, .life_ms = 60000}, {9000, 0.05, .life_ms = 1000},
                              {MIB, 0.01, .life_ms = 900}, SHORT_CHURN);

        for (int second = 0; second < 60; second++) {
            rig_run(rig, 1000);
            assert_int_equal(rig_accused(rig), 0);
        }
        rig_finish(rig);
    }
}

static void a_table_that_turns_over_is_not_blamed_for_a_leak_of_another_size(void **state)
{
    (void)state;
    expect(RUN(1, 30, LEAK(256, 3), {300, 5, .life_ms = 200000}, SHORT_CHURN), 1);
    expect(RUN(1, 30, LEAK(MIB, 0.001), {300, 5, .life_ms = 200000}, SHORT_CHURN), 1);
}

static void churn_that_outlives_every_watch_is_not_blamed(void **state)
{
    (void)state;
    expect(RUN(1, 30, LEAK(72, 2), {72, 50, .life_ms = 600000}), 1);

    struct rig *rig = RUN(1, 30, LEAK(72, 2), {72, 2, .life_ms = 600000});
    struct alloc_snapshot *snapshot = rig_snapshot(rig);

    assert_int_equal(snapshot->suspects.count, 2);
    assert_true(is_within_margin(rig, 0));
    alloc_snapshot_destroy(snapshot);
    expect(rig, 0);
}

static void a_full_cache_as_busy_as_the_leak_is_cleared_when_its_blocks_go(void **state)
{
    (void)state;
    expect(RUN(1, 30, LEAK(72, 5), {72, 4, .life_ms = 7000}, SHORT_CHURN), 1);
}

static void rare_large_and_gusty_leaks_are_found(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 5; seed++) {
        expect(RUN(seed, 30, LEAK(1024, 0.03), SHORT_CHURN), 1);
        expect(RUN(seed, 30, LEAK(16 * MIB, 0.00025), {16 * MIB, 0.02, .life_ms = 0}, SHORT_CHURN),
               1);
        expect(RUN(seed, 30, {72, 3, FOR_EVER, .gust_ms = 5000}, {72, 200, 0, .gust_ms = 5000}), 1);
    }
}

static void churn_can_explain_only_what_its_own_sizes_have_grown_by(void **state)
{
    (void)state;
    expect(RUN(1, 30, {16000, 0.03, FOR_EVER, .most = 24000},
               {16000, 0.04, 600000, .is_steady = true}, SHORT_CHURN),
           1);
}

static void counted_calls_that_match_the_growth_clear_those_that_do_not(void **state)
{
    (void)state;
    expect(RUN(1, 30, LEAK(MIB, 0.002), {MIB, 0.0014, 60000, .is_steady = true}, SHORT_CHURN), 1);
    expect(RUN(1, 30, LEAK(MIB, 0.002), {MIB, 0.0028, 60000, .is_steady = true}, SHORT_CHURN), 1);
    expect(RUN(1, 30, LEAK(MIB, 0.002), {MIB, 0.002, 60000, .is_steady = true}, SHORT_CHURN), 0);
}

static void a_target_that_pauses_is_not_short_of_processor_time(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 5; seed++) {
        struct rig *rig =
            RUN(700 * seed, 30, {72, 3, FOR_EVER, .gust_ms = 4000}, {72, 100, 20, .gust_ms = 4000});
        struct alloc_snapshot *snapshot = rig_snapshot(rig);

        assert_int_equal(snapshot->remarks->warnings.count, 0);
        alloc_snapshot_destroy(snapshot);
        expect(rig, 1);
    }
}

/* A leak and a table that nothing else tells apart. */
static unsigned accused_with_holders(double leak_holder_rate, double table_holder_rate)
{
    struct rig *rig = RUN(1, 20, LEAK(72, 2), {72, 2, .life_ms = 600000});
    struct placements placements = {.growth = MAX(leak_holder_rate, table_holder_rate)};

    vec_push(&placements.samples, (struct placement){1, size_class(80), 50, leak_holder_rate});
    vec_push(&placements.samples, (struct placement){2, size_class(80), 50, table_holder_rate});
    rig->collector.ops->place(&rig->collector, rig->now_ms * NS_PER_MS, placements);

    unsigned accused = rig_accused(rig);

    expect(rig, accused);
    return accused;
}

static void samples_under_a_flat_holder_clear_their_site(void **state)
{
    (void)state;
    assert_int_equal(accused_with_holders(160000, 1000), 1);
    assert_int_equal(accused_with_holders(160000, 160000), 0);
    /* The inspections have not seen the growth, so they say nothing of it. */
    assert_int_equal(accused_with_holders(1000, 50000), 0);
}

static void seeded_services_get_the_right_cause(void **state)
{
    int outcomes[OUTCOMES] = {0}, within = 0;

    (void)state;
    for (uint64_t seed = 0; seed < 30; seed++) {
        struct rig *rig = draw_service(seed);
        bool margin_holds;

        rig_run(rig, SERVICE_MS);
        outcomes[judge_service(rig, &margin_holds)]++;
        within += margin_holds;
        rig_finish(rig);
    }
    assert_in_range(outcomes[OUTCOME_RIGHT], 29, 30);
    assert_in_range(within, 29, 30);
    assert_int_equal(outcomes[OUTCOME_ACCUSED], 0);
}

static void a_buffer_that_doubles_is_found(void **state)
{
    (void)state;
    struct rig *rig = RUN(1, 25, {MIB, 0.001, FOR_EVER, .growth = 2}, SHORT_CHURN);
    struct alloc_snapshot *snapshot = rig_snapshot(rig);

    assert_in_range(snapshot->suspects.items[0].bytes_per_second, MIB * 0.4, MIB * 1.25);
    alloc_snapshot_destroy(snapshot);
    expect(rig, 1);
}

static void sizes_that_vary_are_no_buffer(void **state)
{
    (void)state;
    struct rig *rig = RUN(1, 5, {2 * MIB, 0.0002, .life_ms = 5000}, SHORT_CHURN);

    for (int step = 0; step < 3; step++) {
        rig->sources[0].size += MIB / 3;
        rig_run(rig, 5000);
        assert_int_equal(rig_accused(rig), 0);
    }
    rig_finish(rig);
}

static void without_walks_churn_is_not_blamed_for_unsampled_growth(void **state)
{
    (void)state;
    struct rig *rig = RUN(1, 0, {200, 400, .life_ms = 200});

    rig->walk_ms = 0;
    for (int second = 0; second < 30; second++) {
        rig->stepped = (struct source){MIB, .count = 3 * second};
        rig_run(rig, 1000);
        assert_int_equal(rig_accused(rig), 0);
    }
    rig_finish(rig);
}

static void a_heap_that_is_seldom_or_never_walked_goes_by_its_resident_size(void **state)
{
    (void)state;
    for (int64_t walk_ms = 0; walk_ms <= 8000; walk_ms += 8000) {
        struct rig *rig = RUN(1, 0, LEAK(72, 10), {200, 100, .life_ms = 1000});

        rig->walk_ms = walk_ms;
        rig_run(rig, 30000);
        expect(rig, 1);
    }
}

static void a_site_that_has_stopped_growing_is_no_leak_and_keeps_what_it_holds(void **state)
{
    (void)state;
    struct rig *rig = RUN(1, 15, LEAK(72, 5), LEAK(200, 5), SHORT_CHURN);

    assert_int_equal(rig_accused(rig), 3);
    rig->sources[1].per_ms = 0;
    rig_run(rig, 25000);
    assert_true(is_within_margin(rig, 1) && is_near(rig, 1, 0.3));
    expect(rig, 1);
}

static void a_saw_and_a_trade_of_sizes_are_no_leaks(void **state)
{
    (void)state;
    struct rig *rig = RUN(1, 17, LEAK(256, 10), SHORT_CHURN);

    rig->sources[0].count = rig->sources[0].bytes = 0;
    rig_run(rig, 2000);
    for (int second = 0; second < 14; second++) {
        rig_run(rig, 1000);
        assert_int_equal(rig_accused(rig), 0);
    }
    rig_finish(rig);
    rig = RUN(1, 0, LEAK(2200, 0.5), SHORT_CHURN);
    for (int second = 0; second < 30; second++) {
        rig->stepped = (struct source){1100, .count = 90000 - 1000 * second};
        rig_run(rig, 1000);
    }
    expect(rig, 0);
}

static void a_sudden_step_goes_to_no_site_and_hides_no_leak(void **state)
{
    (void)state;
    struct rig *rig = RUN(1, 30, LEAK(72, 5), SHORT_CHURN);

    rig->stepped = (struct source){MIB, .count = 500};
    rig_run(rig, 3000);

    struct alloc_snapshot *snapshot = rig_snapshot(rig);

    assert_in_range(snapshot->category_margins[CATEGORY_ID_FIRST_RULE], 499 * MIB, 510 * MIB);
    assert_true(is_within_margin(rig, 0));
    alloc_snapshot_destroy(snapshot);
    expect(rig, 1);
}

static void an_hours_leak_keeps_its_size_as_samples_fade(void **state)
{
    (void)state;
    struct rig *rig = RUN(1, 3600, LEAK(72, 5), {72, 10, .life_ms = 0});

    assert_true(is_near(rig, 0, 0.03));
    expect(rig, 1);
}

static double grown_after(struct heap_growth *growth, enum heap_gauge gauge, int64_t at_ms,
                          int64_t bytes)
{
    struct growth_figures figures;

    heap_growth_observe(growth, &(struct heap_measure){gauge, at_ms, .bytes = bytes},
                        at_ms ? FIGURE_UNKNOWN : 0);
    heap_growth_figures(growth, 9000, &figures);
    return figures.bytes;
}

/* Scans outnumber walks here, so the trend follows what is resident. */
static void one_walk_shows_that_resident_growth_was_freed(void **state)
{
    (void)state;
    for (int walked_before = 0; walked_before < 2; walked_before++) {
        struct heap_growth *growth = heap_growth_create();

        if (walked_before)
            grown_after(growth, GAUGE_USED, 0, 0);
        grown_after(growth, GAUGE_RESIDENT, 0, MIB);
        for (int64_t at_ms = 1000; at_ms < 9000; at_ms += 1000)
            grown_after(growth, GAUGE_RESIDENT, at_ms, 200 * MIB);
        assert_int_equal(grown_after(growth, GAUGE_RESIDENT, 9000, 200 * MIB), 199 * MIB);
        assert_int_equal(grown_after(growth, GAUGE_USED, 8500, 5 * MIB), 5 * MIB);
        heap_growth_destroy(growth);
    }
}

static void a_jump_in_the_last_scan_is_no_part_of_the_rise_before_it(void **state)
{
    struct heap_growth *growth = heap_growth_create();
    struct growth_figures figures;

    (void)state;
    for (int64_t at_ms = 0; at_ms < 9000; at_ms += 250)
        grown_after(growth, GAUGE_RESIDENT, at_ms, at_ms * MIB / 1000);
    grown_after(growth, GAUGE_RESIDENT, 9000, 60 * MIB);
    heap_growth_figures(growth, 9000, &figures);
    assert_int_equal(figures.bytes, 60 * MIB);
    assert_int_equal(figures.group_count, 1);
    assert_in_range(figures.groups[0].bytes, 8 * MIB, 10 * MIB);
    heap_growth_destroy(growth);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(size_classes_end_where_they_say),
        cmocka_unit_test(margins_hold_the_truth_for_two_leaks_amid_any_churn),
        cmocka_unit_test(a_flat_heap_never_has_a_leak),
        cmocka_unit_test(a_table_that_turns_over_is_not_blamed_for_a_leak_of_another_size),
        cmocka_unit_test(churn_that_outlives_every_watch_is_not_blamed),
        cmocka_unit_test(a_full_cache_as_busy_as_the_leak_is_cleared_when_its_blocks_go),
        cmocka_unit_test(rare_large_and_gusty_leaks_are_found),
        cmocka_unit_test(churn_can_explain_only_what_its_own_sizes_have_grown_by),
        cmocka_unit_test(counted_calls_that_match_the_growth_clear_those_that_do_not),
        cmocka_unit_test(a_target_that_pauses_is_not_short_of_processor_time),
        cmocka_unit_test(samples_under_a_flat_holder_clear_their_site),
        cmocka_unit_test(seeded_services_get_the_right_cause),
        cmocka_unit_test(a_buffer_that_doubles_is_found),
        cmocka_unit_test(sizes_that_vary_are_no_buffer),
        cmocka_unit_test(without_walks_churn_is_not_blamed_for_unsampled_growth),
        cmocka_unit_test(a_heap_that_is_seldom_or_never_walked_goes_by_its_resident_size),
        cmocka_unit_test(a_site_that_has_stopped_growing_is_no_leak_and_keeps_what_it_holds),
        cmocka_unit_test(a_saw_and_a_trade_of_sizes_are_no_leaks),
        cmocka_unit_test(a_sudden_step_goes_to_no_site_and_hides_no_leak),
        cmocka_unit_test(a_jump_in_the_last_scan_is_no_part_of_the_rise_before_it),
        cmocka_unit_test(one_walk_shows_that_resident_growth_was_freed),
        cmocka_unit_test(an_hours_leak_keeps_its_size_as_samples_fade),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
