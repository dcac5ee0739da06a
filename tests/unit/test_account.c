/* Accounts on a fake clock, fed with the sites of a recorded run. */
#include "nmtbpf/account/account.h"
#include "nmtbpf/account/ended.h"
#include "nmtbpf/model/history.h"
#include "nmtbpf/output/report_json.h"
#include "unit.h"

#define RECORDING "tests/samples/version-1-children.json"
#define LEAK_BYTES_A_SECOND 50000
#define STARTED_AT 1799157930000

struct rig {
    struct stack_source stacks;
    struct report *loaded;
    const struct report *recorded; /* the child with the most sites */
    struct rule_set rules;
    struct subject subject;
    struct image image;
    struct mapping_summary mappings;
    struct account *account;
};

static void keep(void *self)
{
    (void)self;
}

static void name_as_recorded(struct stack_source *source, const struct image *image,
                             struct site *site)
{
    const struct site *recorded = &((struct rig *)source)->recorded->sites.items[site->id - 1];

    (void)image;
    site->frames = recorded->frames;
    site->frame_count = recorded->frame_count;
}

static struct rig *start(void)
{
    struct rig *rig = mem_alloc(1, sizeof(*rig));

    assert_int_equal(report_load(RECORDING, &rig->loaded, NULL), 0);
    rig->recorded = rig->loaded;
    vec_for_each (child, &rig->loaded->children) {
        if ((*child)->total.malloc.live_bytes > rig->recorded->total.malloc.live_bytes)
            rig->recorded = *child;
    }
    rig->stacks = (struct stack_source){SHARED(keep), name_as_recorded};
    rig->image = (struct image){SHARED(keep), .allocator = "any"};
    rig->subject = (struct subject){
        .shared = SHARED(keep),
        .run.rules = &rig->rules,
        .categories = categories_create(NULL, 0),
        .notes = notes_create(),
        .command = (char *)rig->recorded->target.command,
        .program = (char *)rig->recorded->target.program,
    };
    rig->account = account_create(&rig->subject, &rig->stacks);
    return rig;
}

static void finish(struct rig *rig)
{
    account_destroy(rig->account);
    assert_int_equal(rig->stacks.shared.references, 1);
    assert_int_equal(rig->image.shared.references, 1);
    categories_destroy(rig->subject.categories);
    notes_destroy(rig->subject.notes);
    report_release(rig->loaded);
    free(rig);
}

static const struct site *largest_site(const struct report *report)
{
    const struct site *largest = NULL;

    vec_for_each (site, &report->sites) {
        if (site->kind == SITE_MALLOC && (!largest || site->live_bytes > largest->live_bytes))
            largest = site;
    }
    return largest;
}

/* The recorded sites, with `more` bytes at the largest. */
static const struct account_snapshot *observe(struct rig *rig, int64_t at_ms, int64_t more,
                                              bool on_beat)
{
    struct alloc_snapshot *allocations = alloc_snapshot_create();

    allocations->mode = "exact";
    allocations->counts_calls = true;
    vec_for_each (site, &rig->recorded->sites) {
        uint16_t category = categories_id(rig->subject.categories, site->category);
        int64_t bytes = site->live_bytes + (site == largest_site(rig->recorded) ? more : 0);

        if (site->kind != SITE_MALLOC)
            continue;
        vec_push(&allocations->sites,
                 (struct site_count){site - rig->recorded->sites.items + 1, category,
                                     .live_bytes = bytes, .live_count = site->live_count});
        allocations->categories[category].live_bytes += bytes;
        allocations->categories[category].allocated_count += site->allocated_count;
        allocations->total.live_bytes += bytes;
    }

    const struct account_snapshot *snapshot = account_update(
        rig->account, &(struct observation){.now_ms = at_ms,
                                            .wall_ms = STARTED_AT + at_ms,
                                            .on_beat = on_beat,
                                            .image = &rig->image,
                                            .allocations = allocations,
                                            .scan = &(struct scan){.summary = &rig->mappings}});

    alloc_snapshot_destroy(allocations);
    return snapshot;
}

static char *as_json(const struct account_snapshot *snapshot)
{
    struct report *report = account_report(snapshot, true);
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    assert_int_equal(report_write_json(out, report, NULL), 0);
    fclose(out);
    report_release(report);
    return text;
}

static void a_report_has_the_recorded_figures_and_outlasts_its_snapshot(void **state)
{
    (void)state;
    struct rig *rig = start();
    const struct account_snapshot *snapshot = observe(rig, 1500, 0, true);
    struct report *report = account_report(snapshot, true);

    shared_release(snapshot);
    assert_true(report->total.malloc.live_bytes > 0);
    assert_int_equal(report->total.malloc.live_bytes, rig->recorded->total.malloc.live_bytes);
    vec_for_each (recorded, &rig->recorded->categories) {
        if (recorded->usage.malloc.live_bytes > 0)
            assert_int_equal(report_find_category(report, recorded->name)->usage.malloc.live_bytes,
                             recorded->usage.malloc.live_bytes);
    }
    assert_ptr_equal(largest_site(report)->frames, largest_site(rig->recorded)->frames);
    assert_int_equal(report->duration_ms, 1500);
    assert_int_equal(report->history->point_count, 1);
    report_release(report);
    finish(rig);
}

/* Between the beats the site swings widely, which would hide its leak from a trend that saw it. */
static char *run_a_leak(uint64_t seed, unsigned most_requests)
{
    struct rig *rig = start();

    for (int64_t second = 0; second < 30; second++) {
        shared_release(observe(rig, second * 1000, second * LEAK_BYTES_A_SECOND, true));
        for (int64_t i = 0, count = (int64_t)random_below(&seed, most_requests + 1); i < count;
             i++) {
            const struct account_snapshot *asked =
                observe(rig, second * 1000 + 100 * (i + 1),
                        (int64_t)random_below(&seed, second * LEAK_BYTES_A_SECOND + 1), false);

            free(as_json(asked));
            shared_release(asked);
        }
    }

    const struct account_snapshot *last = observe(rig, 30000, 30 * LEAK_BYTES_A_SECOND, true);
    struct report *report = account_report(last, false);
    char *text = as_json(last);

    assert_int_equal(report->findings.count, 1);
    assert_int_equal(report->findings.items[0].bytes_per_second, LEAK_BYTES_A_SECOND);
    report_release(report);
    shared_release(last);
    finish(rig);
    return text;
}

static void findings_do_not_depend_on_who_asks_for_reports(void **state)
{
    (void)state;
    AUTO_FREE char *unasked = run_a_leak(0, 0);

    for (uint64_t seed = 1; seed < 10; seed++) {
        AUTO_FREE char *asked = run_a_leak(seed, 8);

        assert_string_equal(asked, unasked);
    }
}

static void a_snapshot_gives_the_same_report_whatever_comes_after_it(void **state)
{
    (void)state;
    struct rig *rig = start();
    const struct account_snapshot *snapshot = observe(rig, 0, 0, true);
    AUTO_FREE char *first = as_json(snapshot);

    notes_add_loss(rig->subject.notes, "exec_gap", 1);
    for (int64_t second = 1; second < 20; second++)
        shared_release(observe(rig, second * 1000, second * LEAK_BYTES_A_SECOND, true));

    AUTO_FREE char *again = as_json(snapshot);

    assert_string_equal(again, first);
    shared_release(snapshot);
    finish(rig);
}

/* For 200 s, of which the site gains 26 MB from the 30th to the 55th. */
static struct report *run_an_incident(uint64_t seed, bool frees_it)
{
    struct rig *rig = start();
    struct report *report = NULL;

    for (int64_t second = 0; second <= 200; second++) {
        int64_t leaked = frees_it && second > 100 ? 0 : MIN(MAX(second - 30, 0), 25) * 1040000;
        const struct account_snapshot *snapshot = observe(rig, second * 1000, leaked, true);

        report_release(report);
        report = account_report(snapshot, false);
        account_remember(snapshot, second % 2 ? report : NULL);
        shared_release(snapshot);
        if (second == 50)
            assert_in_range(report->findings.items[0].first_seen_at - STARTED_AT, 31000, 40000);
        for (int64_t i = 0; seed && i < 3; i++) {
            snapshot =
                observe(rig, second * 1000 + 1 + i, (int64_t)random_below(&seed, 1 << 26), false);
            free(as_json(snapshot));
            shared_release(snapshot);
        }
    }

    /* The rig's snapshots must go before it does. */
    struct report *past = report_create();

    assert_int_equal(report->findings.count, 0);
    assert_int_equal(report->past_findings.count, 1);
    vec_push(&past->past_findings, report->past_findings.items[0]);
    past->past_findings.items->text = arena_strdup(&past->arena, report->past_findings.items->text);
    report_release(report);
    finish(rig);
    return past;
}

static void a_leak_that_has_stopped_stays_with_its_times(void **state)
{
    (void)state;
    struct report *runs[] = {run_an_incident(0, false), run_an_incident(1, true)};
    const struct past_finding *kept = runs[0]->past_findings.items;
    const struct past_finding *freed = runs[1]->past_findings.items;

    assert_int_equal(kept->kind, FINDING_LEAK);
    assert_in_range(kept->first_seen_at - STARTED_AT, 31000, 40000);
    assert_int_equal(kept->largest_at - STARTED_AT, 55000);
    assert_in_range(kept->last_seen_at - STARTED_AT, 55000, 100000);
    assert_int_equal(kept->bytes, 100 * 65536 + 26000000); /* with what the recorded site held */
    assert_int_equal(kept->held_bytes, kept->bytes);
    assert_int_equal(freed->held_bytes, kept->bytes - 26000000);
    assert_int_equal(freed->first_seen_at, kept->first_seen_at);
    assert_int_equal(freed->last_seen_at, kept->last_seen_at);
    assert_string_equal(freed->text, kept->text);
    report_release(runs[0]);
    report_release(runs[1]);
}

static struct report *child_of(const char *program, int64_t peak, int64_t left)
{
    struct report *child = report_create();

    child->target = (struct report_target){.program = program, .exited = true};
    child->total.peak_resident_bytes = peak;
    child->total.malloc.allocated_count = 3;
    vec_push(&child->sites,
             (struct site){.category = program, .live_bytes = left, .live_count = 1});
    return child;
}

static void children_with_command_lines_of_their_own_are_kept_longer(void **state)
{
    (void)state;
    struct ended_children *ended = ended_children_create();
    struct report *report = report_create();

    for (int i = 0; i < ENDED_KEPT_AS_TESTS + 20; i++) {
        struct report *child = child_of("test", 1, 8);

        child->target.command = arena_printf(&child->arena, "test case%d", i);
        ended_children_add(ended, child);
    }
    ended_children_report(ended, report);
    assert_int_equal(report->children.count, ENDED_KEPT_AS_TESTS);
    assert_int_equal(report->folded_children->count, 20);
    assert_true(report->complete);
    report_release(report);
    ended_children_destroy(ended);
}

static void only_children_that_others_stand_for_are_folded(void **state)
{
    (void)state;
    struct ended_children *ended = ended_children_create();
    struct report *report = report_create();

    for (int i = 0; i < ENDED_ALWAYS_KEPT + 5000; i++)
        ended_children_add(ended, child_of("cc", 1000 - i % 100, 8));
    ended_children_add(ended, child_of("cc", 1001, 8));
    ended_children_add(ended, child_of("cc", 1, 7));
    ended_children_add(ended, child_of("ld", 1, 8));
    ended_children_add(ended, child_of("ld", 1, 8));
    ended_children_report(ended, report);
    assert_int_equal(report->children.count, ENDED_ALWAYS_KEPT + 3);
    assert_int_equal(report->folded_children->count, 5001);
    assert_int_equal(report->folded_children->malloc_allocated_count, 3 * 5001);
    assert_int_equal(report->folded_children->peak_resident_bytes, 1000);
    assert_true(report->complete);
    report_release(report);
    ended_children_destroy(ended);
}

static void of_a_services_workers_the_latest_and_the_largest_are_kept(void **state)
{
    (void)state;
    struct ended_children *ended = ended_children_create();
    struct report *report = report_create();
    const int workers = 2 * ENDED_MOST_KEPT;

    /* Each is the largest so far, until the middle; and none leaves the same behind. */
    ended_children_add_worker(ended, child_of("helper", 1, 8));
    for (int i = 0; i < workers; i++)
        ended_children_add_worker(ended, child_of("worker", MIN(i, workers - i), i));
    ended_children_report(ended, report);
    /* The helper, the largest, and the first, which holds the records that all share. */
    assert_int_equal(report->children.count, 3 + ENDED_LATEST_WORKERS);
    assert_int_equal(report->children.items[2]->total.peak_resident_bytes, workers / 2);
    assert_int_equal((*vec_last(&report->children))->total.peak_resident_bytes, 1);
    assert_int_equal(report->folded_children->count + report->children.count, workers + 1);
    assert_true(report->complete);
    report_release(report);
    ended_children_destroy(ended);
}

static void children_past_the_bound_are_a_loss(void **state)
{
    (void)state;
    struct ended_children *ended = ended_children_create();
    struct report *report = report_create();

    for (int i = 0; i < ENDED_MOST_KEPT + 20; i++)
        ended_children_add(ended, child_of("cc", i, 8));
    ended_children_report(ended, report);
    assert_int_equal(report->children.count, ENDED_MOST_KEPT);
    assert_int_equal(report->losses.items[0].count, 20);
    assert_false(report->complete);
    report_release(report);
    ended_children_destroy(ended);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_report_has_the_recorded_figures_and_outlasts_its_snapshot),
        cmocka_unit_test(findings_do_not_depend_on_who_asks_for_reports),
        cmocka_unit_test(a_snapshot_gives_the_same_report_whatever_comes_after_it),
        cmocka_unit_test(a_leak_that_has_stopped_stays_with_its_times),
        cmocka_unit_test(children_with_command_lines_of_their_own_are_kept_longer),
        cmocka_unit_test(only_children_that_others_stand_for_are_folded),
        cmocka_unit_test(children_past_the_bound_are_a_loss),
        cmocka_unit_test(of_a_services_workers_the_latest_and_the_largest_are_kept),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
