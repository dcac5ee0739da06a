/* The ways of counting, on a fake clock, against a port that plays a target and its kernel. */
#include "../../src/collect/collector.h"
#include "nmtbpf/heap/heap.h"
#include "unit.h"

#define HIT_NS 1500
#define BLOCK_BYTES 72
#define BLOCK_FOOTPRINT 80
#define CHURN_SITE 1
#define LEAK_SITE 2

struct rig {
    struct collector collector;
    struct process_state state;
    int64_t now_ms, due_ns;
    bool on[PROBE_PARTS];
    struct probe_cost cost;
    struct site_totals churn, leak;

    /* The target: calls in a millisecond. */
    int64_t pairs, leaks, mappings;
    int64_t heap_bytes;
};

static int64_t set_part(void *context, enum probe_part part, bool on)
{
    struct rig *rig = context;

    rig->on[part] = on;
    return rig->now_ms * NS_PER_MS;
}

static bool is_settled(void *context)
{
    return context;
}

static struct probe_cost cost(void *context)
{
    return ((struct rig *)context)->cost;
}

static void read_sites(void *context, site_totals_list *sites)
{
    const struct rig *rig = context;

    vec_push(sites, rig->churn);
    vec_push(sites, rig->leak);
}

static void retire_blocks(void *context)
{
    (void)context;
}

static struct rig *start(const char *mode)
{
    struct rig *rig = mem_alloc(1, sizeof(*rig));

    rig->now_ms = 1000000;
    rig->on[PART_MAPPINGS] = true;
    rig->churn = (struct site_totals){CHURN_SITE, .category = CATEGORY_ID_FIRST_RULE};
    rig->leak = (struct site_totals){LEAK_SITE, .category = CATEGORY_ID_FIRST_RULE};
    rig->collector = (struct collector){
        .ops = collector_named(mode),
        .port = {rig, &rig->state, 0, notes_create(), set_part, is_settled, cost, read_sites,
                 retire_blocks},
        .limit = 0.05,
        .max_blocks = 1 << 22,
        .started_ms = rig->now_ms,
        .rounding = &heap_kind_of_allocator(NULL)->rounding,
        .growth = heap_growth_create(),
    };
    if (rig->collector.ops->start)
        rig->collector.ops->start(&rig->collector, rig->now_ms * NS_PER_MS);
    return rig;
}

static void finish(struct rig *rig)
{
    if (rig->collector.ops->release)
        rig->collector.ops->release(&rig->collector);
    heap_growth_destroy(rig->collector.growth);
    notes_destroy(rig->collector.port.notes);
    free(rig);
}

static void run_target_for_a_millisecond(struct rig *rig)
{
    int64_t hits = rig->on[PART_ALLOCATIONS] * 2 * (rig->pairs + rig->leaks) +
                   rig->on[PART_FREES] * rig->pairs + rig->on[PART_MAPPINGS] * 2 * rig->mappings;

    rig->now_ms++;
    rig->cost.hits += hits;
    rig->cost.ns += hits * HIT_NS;
    rig->heap_bytes += rig->leaks * BLOCK_FOOTPRINT;
    if (!rig->on[PART_ALLOCATIONS] || rig->state.frees_only)
        return;
    rig->churn.freed_count = rig->churn.allocated_count += rig->pairs;
    rig->churn.freed_bytes = rig->churn.allocated_bytes += rig->pairs * BLOCK_BYTES;
    rig->leak.allocated_count += rig->leaks;
    rig->leak.allocated_bytes += rig->leaks * BLOCK_BYTES;
    rig->state.total.live_count += rig->leaks;
    rig->state.total.live_bytes += rig->leaks * BLOCK_BYTES;
    rig->state.categories[CATEGORY_ID_FIRST_RULE].allocated_count += rig->pairs + rig->leaks;
}

/* Returns the probes' share of that time. */
static double run_for(struct rig *rig, int64_t ms)
{
    struct collector *collector = &rig->collector;
    int64_t before_ns = rig->cost.ns;

    for (int64_t until_ms = rig->now_ms + ms; rig->now_ms < until_ms;) {
        run_target_for_a_millisecond(rig);

        int64_t now = rig->now_ms * NS_PER_MS;

        if (collector->ops->step && now >= rig->due_ns)
            rig->due_ns = collector->ops->step(collector, now);
        if (collector->ops->observe && rig->now_ms % SECOND_MS == 0)
            collector->ops->observe(collector, now,
                                    &(struct heap_measure){GAUGE_USED, rig->now_ms,
                                                           (50 << 20) + rig->heap_bytes,
                                                           (int64_t)rig->state.total.live_bytes,
                                                           (int64_t)rig->state.total.live_count});
    }
    return (double)(rig->cost.ns - before_ns) / (double)(ms * NS_PER_MS);
}

static struct alloc_snapshot *take_snapshot(const struct rig *rig)
{
    struct alloc_snapshot *snapshot = alloc_snapshot_create();

    snapshot->counts_calls = rig->collector.ops->counts_calls;
    snapshot->total = rig->state.total;
    vec_push(&snapshot->sites, (struct site_count){.id = CHURN_SITE});
    vec_push(&snapshot->sites, (struct site_count){.id = LEAK_SITE});
    rig->collector.ops->snapshot(&rig->collector, snapshot);
    return snapshot;
}

static void assert_mode(const struct rig *rig, const char *mode)
{
    struct alloc_snapshot *snapshot = take_snapshot(rig);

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

        rig->pairs = rig->mappings = 100;
        assert_true(run_for(rig, 5000) > 0.25);
        assert_true(rig->on[PART_MAPPINGS]);
        assert_int_equal(rig->on[PART_ALLOCATIONS] + rig->on[PART_FREES], 2 * exact);
        assert_mode(rig, exact ? "exact" : "maps");
        finish(rig);
    }
}

static void auto_leaves_exact_once_a_second_has_cost_the_limit(void **state)
{
    (void)state;
    struct rig *rig = start("auto");

    rig->pairs = 1;
    run_for(rig, MINUTE_MS);
    assert_mode(rig, "exact");
    /* At 90% of a core, 5% of a second has gone in 56 ms. */
    rig->pairs = 200;
    run_for(rig, 45);
    assert_mode(rig, "exact");
    run_for(rig, 25);
    assert_mode(rig, "burst");
    assert_false(rig->on[PART_ALLOCATIONS] || rig->on[PART_FREES]);
    finish(rig);
}

static void bursts_keep_to_the_limit_and_find_the_leak(void **state)
{
    (void)state;
    for (int64_t pairs = 20; pairs <= 200; pairs += 90) {
        struct rig *rig = start("burst");

        rig->pairs = pairs;
        rig->leaks = 2;
        for (int minute = 0; minute < 3; minute++)
            assert_in_range(run_for(rig, MINUTE_MS) * 1e4, 10, 500);

        struct alloc_snapshot *snapshot = take_snapshot(rig);
        int64_t leaked = rig->heap_bytes / BLOCK_FOOTPRINT * BLOCK_BYTES;

        assert_int_equal(snapshot->suspects.count, 1);
        assert_int_equal(snapshot->suspects.items[0].site_id, LEAK_SITE);
        assert_int_equal(snapshot->sites.items[0].live_bytes, 0);
        assert_in_range(snapshot->sites.items[1].live_bytes, leaked * 0.9, leaked * 1.1);
        alloc_snapshot_destroy(snapshot);
        finish(rig);
    }
}

static void costly_probes_on_mappings_are_paused_as_a_loss(void **state)
{
    (void)state;
    struct rig *rig = start("burst");

    rig->mappings = 100;
    assert_true(run_for(rig, 2 * MINUTE_MS) < 0.05);
    assert_false(notes_are_clean(rig->collector.port.notes));
    rig->mappings = 0;
    run_for(rig, MINUTE_MS);
    assert_true(rig->on[PART_MAPPINGS]);
    finish(rig);
}

static void an_interruption_ends_the_burst_under_way(void **state)
{
    (void)state;
    struct rig *rig = start("burst");

    rig->pairs = 1;
    while (!rig->on[PART_ALLOCATIONS])
        run_for(rig, 1);
    rig->collector.ops->interrupt(&rig->collector, (rig->now_ms + 1) * NS_PER_MS);
    assert_false(rig->on[PART_ALLOCATIONS] || rig->on[PART_FREES]);

    struct alloc_snapshot *snapshot = take_snapshot(rig);

    assert_int_equal(snapshot->bursts, 1);
    alloc_snapshot_destroy(snapshot);
    finish(rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_fixed_modes_keep_their_probes_whatever_they_cost),
        cmocka_unit_test(auto_leaves_exact_once_a_second_has_cost_the_limit),
        cmocka_unit_test(bursts_keep_to_the_limit_and_find_the_leak),
        cmocka_unit_test(costly_probes_on_mappings_are_paused_as_a_loss),
        cmocka_unit_test(an_interruption_ends_the_burst_under_way),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
