/* One limit for many processes, on a clock of the test's own. */
#include "unit.h"

#include "nmtbpf/base/util.h"
#include "nmtbpf/collect/budget.h"

#define LIMIT 0.05
#define TICK_NS 25000000LL
#define TICKS_A_SECOND 40
#define MOST_MEMBERS 200

struct worker {
    struct budget_member member;
    double share; /* of a core, that its probes take while it counts exactly */
    int64_t cost_ns;
    int wakes;
};

struct rig {
    struct budget *budget;
    struct worker workers[MOST_MEMBERS];
    size_t count;
    int64_t now_ns, own_ns, spent_ns;
    double scan_seconds, burst_seconds, fixed_share; /* what nmtbpf's own work takes */
    double scans;
    int bursts;
};

static int64_t tell_cost(void *context)
{
    return ((struct worker *)context)->cost_ns;
}

static void wake(void *context)
{
    struct worker *worker = context;

    worker->wakes++;
    worker->member.samples = worker->member.must_sample;
}

static struct rig *start(void)
{
    struct rig *rig = mem_alloc(1, sizeof(*rig));

    rig->budget = budget_create(LIMIT, true);
    rig->now_ns = rig->own_ns = 1000 * TICK_NS;
    budget_count_own_work(rig->budget);
    return rig;
}

static struct worker *join(struct rig *rig, double share)
{
    struct worker *worker = &rig->workers[rig->count++];

    worker->share = share;
    worker->member.context = worker;
    worker->member.cost_ns = tell_cost;
    worker->member.wake = wake;
    budget_join(rig->budget, &worker->member);
    return worker;
}

/* Returns the share of a core that all has taken. */
static double run(struct rig *rig, int seconds)
{
    int64_t before_ns = rig->spent_ns;

    for (int tick = 0; tick < seconds * TICKS_A_SECOND; tick++) {
        double scans = budget_updates_per_second(rig->budget) / TICKS_A_SECOND;
        bool bursts = budget_take_turn(rig->budget, TURN_SURVEY, rig->now_ns);
        int64_t own_ns = (int64_t)(1e9 * (scans * rig->scan_seconds + bursts * rig->burst_seconds +
                                          rig->fixed_share / TICKS_A_SECOND));

        for (struct worker *worker = rig->workers; worker < rig->workers + rig->count; worker++) {
            int64_t cost_ns = worker->member.must_sample ? 0 : (int64_t)(worker->share * TICK_NS);

            worker->cost_ns += cost_ns;
            rig->spent_ns += cost_ns;
        }
        rig->scans += scans;
        rig->bursts += bursts;
        rig->spent_ns += own_ns;
        budget_tick(rig->budget, rig->now_ns += TICK_NS, rig->own_ns += own_ns);
    }
    return (double)(rig->spent_ns - before_ns) / 1e9 / seconds;
}

static void finish(struct rig *rig)
{
    for (size_t i = 0; i < rig->count; i++)
        budget_leave(rig->budget, &rig->workers[i].member);
    budget_destroy(rig->budget);
    free(rig);
}

static void one_busy_process_may_use_what_the_quiet_leave(void **state)
{
    (void)state;
    struct rig *rig = start();
    struct worker *busy = join(rig, LIMIT / 2);

    while (rig->count < 50)
        join(rig, 0);
    run(rig, 60);
    assert_int_equal(busy->wakes, 0);
    busy->share = 0.9;
    assert_true(run(rig, 1) < LIMIT);
    for (size_t i = 0; i < rig->count; i++)
        assert_int_equal(rig->workers[i].member.must_sample, i == 0);
    finish(rig);
}

static void many_that_each_keep_to_the_limit_do_not_pass_it_together(void **state)
{
    (void)state;
    struct rig *rig = start();
    struct worker *quiet = join(rig, 1e-6);

    while (rig->count < MOST_MEMBERS)
        join(rig, LIMIT / 10);
    assert_true(run(rig, 5) < LIMIT * 2);
    assert_true(run(rig, 60) < LIMIT);
    assert_false(quiet->member.must_sample);
    finish(rig);
}

static void own_work_is_stretched_to_fit_whatever_it_costs(void **state)
{
    (void)state;
    for (int costly = 1; costly <= 16; costly *= 2) {
        struct rig *rig = start();

        rig->scan_seconds = 0.001 * costly;
        rig->burst_seconds = 0.01 * costly;
        join(rig, LIMIT / 4);
        run(rig, 30);

        double share = run(rig, 60);

        assert_true(share > LIMIT * 0.7 && share < LIMIT);
        assert_in_range(budget_overhead_ppm(rig->budget), share * 0.9e6, share * 1.1e6);
        assert_true(rig->scans > 30 && rig->bursts > 2);
        finish(rig);
    }
}

static void new_processes_wait_while_nothing_else_can_give_way(void **state)
{
    (void)state;
    struct rig *rig = start();

    rig->fixed_share = LIMIT / 2;
    run(rig, 60);
    assert_true(budget_admits(rig->budget) && !budget_is_exceeded(rig->budget));
    rig->fixed_share = 1;
    run(rig, 600);
    assert_true(!budget_admits(rig->budget) && budget_is_exceeded(rig->budget));
    rig->fixed_share = 0;
    run(rig, 20);
    assert_true(budget_admits(rig->budget));
    finish(rig);
}

static void short_lives_add_up(void **state)
{
    (void)state;
    struct rig *rig = start();
    int sampled = 0;

    /* Each is gone before it has cost the limit alone. */
    for (int life = 0; life < 100; life++) {
        struct worker *worker = join(rig, 0);

        sampled += worker->member.must_sample;
        worker->cost_ns = worker->member.must_sample ? 0 : TICK_NS / 2;
        budget_leave(rig->budget, &worker->member);
        budget_tick(rig->budget, rig->now_ns += TICK_NS, -1);
    }
    assert_in_range(sampled, 88, 95);
    finish(rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_busy_process_may_use_what_the_quiet_leave),
        cmocka_unit_test(many_that_each_keep_to_the_limit_do_not_pass_it_together),
        cmocka_unit_test(own_work_is_stretched_to_fit_whatever_it_costs),
        cmocka_unit_test(new_processes_wait_while_nothing_else_can_give_way),
        cmocka_unit_test(short_lives_add_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
