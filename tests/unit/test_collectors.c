/* The ways of counting, and what they cost. */
#include "fake_service.h"

#define CHURN 0
#define LEAK 1

static struct rig *start(const char *mode)
{
    struct rig *rig = rig_start(mode, 0);

    rig->sources[CHURN] = (struct source){72, .life_ms = 0};
    rig->sources[LEAK] = (struct source){72, .life_ms = FOR_EVER};
    return rig;
}

static void assert_mode(const struct rig *rig, const char *mode)
{
    struct alloc_snapshot *snapshot = rig_snapshot(rig);

    assert_string_equal(snapshot->mode, mode);
    assert_int_equal(snapshot->estimated, strcmp(mode, "burst") == 0);
    assert_int_equal(snapshot->lists_blocks, strcmp(mode, "exact") == 0);
    alloc_snapshot_destroy(snapshot);
}

static void the_fixed_modes_keep_their_probes_whatever_they_cost(void **state)
{
    (void)state;
    for (int exact = 0; exact < 2; exact++) {
        struct rig *rig = start(exact ? "exact" : "maps");

        rig->sources[CHURN].per_ms = 100;
        rig->mappings = 150;
        assert_true(rig_run(rig, 5000) > 0.25);
        assert_true(rig->on[PART_MAPPINGS]);
        assert_int_equal(rig->on[PART_ALLOCATIONS] + rig->on[PART_FREES], 2 * exact);
        assert_mode(rig, exact ? "exact" : "maps");
        rig_finish(rig);
    }
}

static void auto_leaves_exact_once_a_second_has_cost_the_limit(void **state)
{
    (void)state;
    struct rig *rig = start("auto");

    rig->sources[CHURN].per_ms = 1;
    rig_run(rig, MINUTE_MS);
    assert_mode(rig, "exact");
    /* At 90% of a core, 5% of a second has gone in 56 ms. */
    rig->sources[CHURN].per_ms = 300;
    rig_run(rig, 45);
    assert_mode(rig, "exact");
    rig_run(rig, 25);
    assert_mode(rig, "burst");
    assert_false(rig->on[PART_ALLOCATIONS] || rig->on[PART_FREES]);
    rig_finish(rig);
}

static void bursts_keep_to_the_limit_and_find_the_leak(void **state)
{
    (void)state;
    for (int64_t pairs = 20; pairs <= 1000; pairs += 490) {
        struct rig *rig = start("burst");

        rig->sources[CHURN].per_ms = (double)pairs;
        rig->sources[LEAK].per_ms = 2;
        for (int minute = 0; minute < 3; minute++)
            assert_in_range(rig_run(rig, MINUTE_MS) * 1e4, 10, 500);

        struct alloc_snapshot *snapshot = rig_snapshot(rig);
        int64_t leaked = rig->sources[LEAK].bytes;

        assert_int_equal(snapshot->suspects.count, 1);
        assert_int_equal(snapshot->suspects.items[0].site_id, LEAK + 1);
        assert_int_equal(snapshot->sites.items[0].live_bytes, 0);
        assert_in_range(snapshot->sites.items[1].live_bytes, leaked * 0.9, leaked * 1.1);
        alloc_snapshot_destroy(snapshot);
        rig_finish(rig);
    }
}

static void growth_that_an_interpreters_outweighs_gets_fewer_probes(void **state)
{
    double costs[2];

    (void)state;
    for (int outweighed = 0; outweighed < 2; outweighed++) {
        struct rig *rig = start("burst");

        /* The leak is so rare that the doubt lasts. */
        rig->sources[CHURN] = (struct source){72, .life_ms = 1, .per_ms = 500};
        rig->sources[LEAK].per_ms = 0.1;
        rig->collector.pools_rate = outweighed * 1e6;
        costs[outweighed] = rig_run(rig, MINUTE_MS);
        rig_finish(rig);
    }
    assert_true(costs[1] < 0.7 * costs[0]);
}

static void costly_probes_on_mappings_are_paused_as_a_loss(void **state)
{
    (void)state;
    struct rig *rig = start("burst");

    rig->mappings = 100;
    assert_true(rig_run(rig, 2 * MINUTE_MS) < 0.05);
    assert_false(notes_are_clean(rig->collector.port.notes));
    rig->mappings = 0;
    rig_run(rig, MINUTE_MS);
    assert_true(rig->on[PART_MAPPINGS]);
    rig_finish(rig);
}

static void an_interruption_ends_the_burst_under_way(void **state)
{
    (void)state;
    struct rig *rig = start("burst");

    rig->sources[CHURN].per_ms = 1;
    while (!rig->on[PART_ALLOCATIONS])
        rig_run(rig, 1);
    rig->collector.ops->interrupt(&rig->collector, (rig->now_ms + 1) * NS_PER_MS);
    assert_false(rig->on[PART_ALLOCATIONS] || rig->on[PART_FREES]);

    struct alloc_snapshot *snapshot = rig_snapshot(rig);

    assert_int_equal(snapshot->bursts, 1);
    alloc_snapshot_destroy(snapshot);
    rig_finish(rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_fixed_modes_keep_their_probes_whatever_they_cost),
        cmocka_unit_test(auto_leaves_exact_once_a_second_has_cost_the_limit),
        cmocka_unit_test(bursts_keep_to_the_limit_and_find_the_leak),
        cmocka_unit_test(growth_that_an_interpreters_outweighs_gets_fewer_probes),
        cmocka_unit_test(costly_probes_on_mappings_are_paused_as_a_loss),
        cmocka_unit_test(an_interruption_ends_the_burst_under_way),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
