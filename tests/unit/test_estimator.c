/* The estimators, on a simulated heap whose true figures are known. */
#include "nmtbpf/analysis/estimator.h"
#include "nmtbpf/heap/heap.h"
#include "unit.h"

#include <math.h>

#define BLOCK_BYTES 72
#define BLOCK_FOOTPRINT 80
#define SITES 3
#define MS 1000000

struct source {
    double per_ms;  /* allocations */
    double life_ms; /* of each; INFINITY for a leak */
};

struct simulation {
    struct source sources[SITES];
    uint64_t seed;
    int64_t now_ms, step_bytes;
    struct site_totals totals[SITES];
    struct heap_growth *growth;
    struct estimator *estimator;
    struct estimator_verdict verdict;
    int long_watches;
    int64_t long_watch_ms, long_survivors[SITES];
};

static int64_t draw_count(uint64_t *seed, double mean)
{
    int64_t count = 0;

    for (int64_t trial = 0; trial < llround(mean * 16); trial++)
        count += random_below(seed, 16) == 0;
    return count;
}

static void run_burst(struct simulation *run)
{
    bool is_long = run->verdict.wants_long_watch && !run->long_watches++;
    int64_t window_ms = is_long ? 40 : 5, watch_ms = is_long ? 3000 : 20;
    struct burst burst = {run->now_ms, window_ms * MS, .watch_ns = watch_ms * MS,
                          .long_watch = is_long};

    for (size_t i = 0; i < SITES; i++) {
        struct site_totals *site = &run->totals[i];
        int64_t count = draw_count(&run->seed, run->sources[i].per_ms * (double)window_ms);

        site->id = i + 1;
        site->allocated_count += count;
        site->freed_count += run->sources[i].life_ms < (double)watch_ms ? count : 0;
        site->allocated_bytes = site->allocated_count * BLOCK_BYTES;
        site->freed_bytes = site->freed_count * BLOCK_BYTES;
        burst.window_allocations += count;
        if (is_long) {
            run->long_watch_ms = run->now_ms;
            run->long_survivors[i] = run->sources[i].life_ms < (double)watch_ms ? 0 : count;
        } else if ((double)(run->now_ms - run->long_watch_ms) > run->sources[i].life_ms) {
            int64_t seen = draw_count(&run->seed, (double)run->long_survivors[i] / 50);

            run->long_survivors[i] -= seen;
            site->late_frees += seen;
            site->later_frees += seen;
        }
    }
    burst.watch_frees = burst.window_allocations * watch_ms / window_ms;
    estimator_add_burst(run->estimator, &burst, run->totals, SITES);
}

static void run_for(struct simulation *run, int seconds)
{
    if (!run->growth) {
        run->growth = heap_growth_create();
        run->estimator = estimator_create(0, NULL, 0);
        heap_growth_observe(run->growth, GAUGE_USED, 0, 100 << 20, FIGURE_UNKNOWN);
    }
    for (int second = 0; second < seconds; second++) {
        int64_t used = (100 << 20) + run->step_bytes + (int64_t)random_below(&run->seed, 100000);

        run->now_ms += 1000;
        for (size_t i = 0; i < SITES; i++) {
            if (isinf(run->sources[i].life_ms))
                used += llround(run->sources[i].per_ms * BLOCK_FOOTPRINT) * run->now_ms;
        }
        heap_growth_observe(run->growth, GAUGE_USED, run->now_ms, used, FIGURE_UNKNOWN);
        run_burst(run);

        struct growth_figures figures = heap_growth_figures(run->growth, run->now_ms);

        run->verdict = estimator_estimate(run->estimator, run->now_ms,
                                          &heap_kind_of_allocator("glibc")->rounding, &figures);
    }
}

static void end(struct simulation *run)
{
    heap_growth_destroy(run->growth);
    estimator_destroy(run->estimator);
}

static bool leaks(const struct simulation *run, size_t source)
{
    leak_suspect_list suspects = {0};
    bool found = false;

    estimator_suspects(run->estimator, &suspects);
    vec_for_each (suspect, &suspects)
        found |= suspect->site_id == source + 1;
    vec_free(&suspects);
    return found;
}

static bool is_within_margin(const struct simulation *run, size_t source)
{
    const struct site_estimate *site = estimator_find_site(run->estimator, source + 1);
    double truth = run->sources[source].per_ms * (double)run->now_ms * BLOCK_BYTES;

    return fabs((double)site->live_bytes - truth) <= (double)site->margin_bytes;
}

static void margins_hold_the_truth_for_two_leaks_amid_any_churn(void **state)
{
    (void)state;
    int within = 0;

    for (uint64_t seed = 1; seed <= 50; seed++) {
        struct simulation run = {{{6, INFINITY}, {2, INFINITY}, {300, seed % 2 ? 1 : 1000}},
                                 .seed = seed};

        run_for(&run, 30);
        assert_true(leaks(&run, 0) && leaks(&run, 1) && !leaks(&run, 2));
        assert_true(estimator_find_site(run.estimator, 1)->margin_bytes <
                    estimator_find_site(run.estimator, 1)->live_bytes / 4);
        within += is_within_margin(&run, 0) + is_within_margin(&run, 1);
        end(&run);
    }
    assert_in_range(within, 92, 100);
}

static void a_flat_heap_never_has_a_leak(void **state)
{
    (void)state;
    for (uint64_t seed = 1; seed <= 20; seed++) {
        struct simulation run = {{{50, 60000}, {5, 1000}, {100, 1}}, .seed = seed};

        for (int second = 0; second < 60; second++) {
            run_for(&run, 1);
            assert_false(leaks(&run, 0) || leaks(&run, 1) || leaks(&run, 2));
        }
        end(&run);
    }
}

static void churn_that_outlives_every_watch_is_not_blamed(void **state)
{
    (void)state;
    struct simulation run = {{{2, INFINITY}, {200, 60000}}, .seed = 1};

    run_for(&run, 30);
    assert_int_equal(run.verdict.cause, GROWTH_AMID_CHURN);
    assert_false(leaks(&run, 1));
    assert_true(is_within_margin(&run, 0));
    end(&run);
}

static void a_full_cache_as_busy_as_the_leak_is_cleared_when_its_blocks_go(void **state)
{
    (void)state;
    struct simulation run = {{{5, INFINITY}, {4, 7000}}, .seed = 1};

    run_for(&run, 30);
    assert_true(leaks(&run, 0) && is_within_margin(&run, 0));
    assert_false(leaks(&run, 1));
    end(&run);
}

static void a_site_that_has_stopped_growing_is_no_leak_beside_one_that_goes_on(void **state)
{
    (void)state;
    struct simulation run = {{{5, INFINITY}, {5, INFINITY}}, .seed = 1};

    run_for(&run, 15);
    assert_true(leaks(&run, 1));
    run.sources[1].life_ms = 1;
    run.step_bytes = 5 * BLOCK_FOOTPRINT * run.now_ms;
    run_for(&run, 25);
    assert_true(leaks(&run, 0));
    assert_false(leaks(&run, 1));
    end(&run);
}

static void a_sudden_step_goes_to_no_site_and_hides_no_leak(void **state)
{
    (void)state;
    struct simulation run = {{{5, INFINITY}, {100, 1}}, .seed = 1};

    run_for(&run, 30);
    run.step_bytes = 500 << 20;
    run_for(&run, 1);
    assert_true(leaks(&run, 0) && is_within_margin(&run, 0));
    assert_in_range(run.verdict.sudden_bytes, 499 << 20, 501 << 20);
    end(&run);
}

static void an_hours_leak_keeps_its_size_as_samples_fade(void **state)
{
    (void)state;
    struct simulation run = {{{5, INFINITY}, {10, 1}}, .seed = 1};

    run_for(&run, 3600);
    assert_true(leaks(&run, 0));
    assert_in_range(estimator_find_site(run.estimator, 1)->live_count, 17500000, 18500000);
    end(&run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(margins_hold_the_truth_for_two_leaks_amid_any_churn),
        cmocka_unit_test(a_flat_heap_never_has_a_leak),
        cmocka_unit_test(churn_that_outlives_every_watch_is_not_blamed),
        cmocka_unit_test(a_full_cache_as_busy_as_the_leak_is_cleared_when_its_blocks_go),
        cmocka_unit_test(a_site_that_has_stopped_growing_is_no_leak_beside_one_that_goes_on),
        cmocka_unit_test(a_sudden_step_goes_to_no_site_and_hides_no_leak),
        cmocka_unit_test(an_hours_leak_keeps_its_size_as_samples_fade),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
