/* What follows from two inspections, and what findings say of it. */
#include "nmtbpf/analysis/holders.h"
#include "nmtbpf/model/row_parts.h"
#include "unit.h"

#include <math.h>

#define MIB (1LL << 20)
#define LEAK_SITE 1
#define TABLE_SITE 2

/* In MiB. Each holder has one type, and blocks of its own site. */
struct heap {
    int64_t orders, sessions, unheld;
    bool leak_is_unheld, is_unsampled;
    int64_t fallen, gained_since; /* between the two inspections; in ten seconds after them */
};

static void destroy(void *self)
{
    arena_release(&((struct inspection *)self)->arena);
    free(self);
}

static const struct holder_trends *observe(struct holder_watch *watch, int second, struct heap heap,
                                           struct placements *placements)
{
    struct inspection *inspection = mem_alloc(1, sizeof(*inspection));
    struct arena *arena = &inspection->arena;
    struct object_type types[] = {{"Order", .bytes = heap.orders * MIB},
                                  {"48 B", .bytes = heap.sessions * MIB}};
    const struct object_type *kept = arena_copy(arena, types, sizeof(types));
    struct object_holder holders[] = {
        {"orders", .bytes = types[0].bytes, .types = {kept, 1}},
        {"sessions", .bytes = types[1].bytes, .types = {kept + 1, 1}}};
    struct site_share shares[] = {
        {LEAK_SITE, 6, heap.leak_is_unheld ? NULL : "orders", "Order", 10, 480},
        {TABLE_SITE, 6, "sessions", "48 B", 10, 480}};
    struct placements unwanted;

    inspection->shared = SHARED(destroy);
    inspection->objects = (struct object_summary){
        .bytes = (heap.orders + heap.sessions + heap.unheld) * MIB,
        .held_bytes = (heap.orders + heap.sessions) * MIB,
        .holders = arena_copy(arena, holders, sizeof(holders)),
        .holder_count = ARRAY_SIZE(holders),
        .shares = arena_copy(arena, shares, sizeof(shares)),
        .share_count = heap.is_unsampled ? 0 : ARRAY_SIZE(shares),
    };

    const struct holder_trends *trends =
        holder_watch_observe(watch, inspection, 1000LL * second, placements ?: &unwanted);

    if (!placements)
        vec_free(&unwanted.samples);
    shared_release(inspection);
    return trends;
}

/* Ten seconds after both holders had 100 MiB. */
static const struct holder_trends *after(struct heap heap, struct placements *placements)
{
    struct holder_watch *watch = holder_watch_create();

    shared_release(observe(watch, 1, (struct heap){100, .sessions = 100}, NULL));
    holder_watch_note_walk(watch, (200 + heap.fallen) * MIB);
    holder_watch_note_walk(watch, 200 * MIB);

    const struct holder_trends *trends = observe(watch, 11, heap, placements);

    holder_watch_destroy(watch);
    return trends;
}

static void samples_get_the_growth_of_their_holder(void **state)
{
    struct placements placements;
    const struct holder_trends *trends = after((struct heap){110, .sessions = 101}, &placements);

    (void)state;
    assert_int_equal(llround(placements.growth), llround(1.1 * MIB));
    assert_true(placements.samples.items[0].growth >= MIB);
    assert_int_equal(llround(placements.samples.items[1].growth), llround(0.1 * MIB));
    assert_int_equal(holder_trends_of_site(trends, LEAK_SITE).grown_bytes, 10 * MIB);
    assert_int_equal(holder_trends_of_site(trends, TABLE_SITE).grown_bytes, MIB);
    vec_free(&placements.samples);
    shared_release(trends);
}

/* Of a finding that rises by 1 MiB a second. */
static void expect(struct heap heap, enum finding_kind kind, const char *category,
                   const char *holder, const char *text)
{
    const struct holder_trends *trends = after(heap, NULL);
    struct report *report = report_create();
    const int64_t site = 0;

    report->own_heaps = &(struct own_heap){.category = "libpython"};
    report->own_heap_count = 1;
    report->heaps = &(struct heap_summary){.used_bytes = trends->inspection->objects.bytes +
                                                         heap.gained_since * MIB,
                                           .walked_at_ms = 21000};
    report->heap_count = 1;
    vec_push(&report->sites, (struct site){.id = LEAK_SITE});
    vec_push(&report->findings,
             (struct finding){kind, .sites = &site, .site_count = kind == FINDING_LEAK,
                              .category = category, .bytes_per_second = MIB, .text = "",
                              .advice = ""});
    report_name_holders(report, trends);
    assert_string_equal(report->findings.items->holder ?: "", holder);
    assert_string_equal(report->findings.items->text, text);
    report_release(report);
    shared_release(trends);
}

static void an_interpreters_heap_without_a_holder_leads_to_inspect(void **state)
{
    struct report *report = report_create();
    const struct finding pool = {.kind = FINDING_LEAK,
                                 .category = "libpython",
                                 .pool = true,
                                 .bytes_per_second = MIB,
                                 .advice = ""};

    (void)state;
    report->own_heaps = &(struct own_heap){.category = "libpython"};
    report->own_heap_count = 1;
    vec_push(&report->sites, (struct site){.kind = SITE_MMAP});
    vec_push(&report->findings, pool);
    vec_push(&report->findings, (struct finding){.kind = FINDING_GROWTH, .category = "libpython"});
    vec_push(&report->findings, pool);
    vec_last(&report->findings)->category = "libapr";
    report_name_holders(report, NULL);
    assert_non_null(strstr(report->findings.items[0].advice, "nmtbpf inspect"));
    assert_non_null(strstr(report->findings.items[1].advice, "nmtbpf inspect"));
    assert_string_equal(report->findings.items[2].advice, "");
    report_release(report);
}

static void a_leak_is_held_where_its_blocks_are(void **state)
{
    (void)state;
    expect((struct heap){110, .sessions = 110}, FINDING_LEAK, NULL, "orders",
           "; held by orders as Order");
    /* Its blocks are mostly a flat cache's, and the rest may be a part of what grows. */
    expect((struct heap){100, .sessions = 150}, FINDING_LEAK, NULL, "", "");
    expect((struct heap){100, 110, 10, .leak_is_unheld = true}, FINDING_LEAK, NULL, "",
           "; no pointer to these blocks was found");
}

static void without_its_blocks_only_a_lone_match_of_rates_names_a_holder(void **state)
{
    (void)state;
    expect((struct heap){100, 110, .is_unsampled = true}, FINDING_LEAK, NULL, "sessions",
           "; held by sessions in blocks of 48 B");
    expect((struct heap){110, 110, .is_unsampled = true}, FINDING_LEAK, NULL, "", "");
    expect((struct heap){102, 100, .is_unsampled = true}, FINDING_LEAK, NULL, "", "");
}

static void growth_names_the_holders_only_in_a_heap_that_is_inspected(void **state)
{
    const char *gain = "; orders gains 1.0 MB/s as Order";

    (void)state;
    expect((struct heap){110, .sessions = 101}, FINDING_GROWTH, NULL, "orders", gain);
    expect((struct heap){110, .sessions = 100}, FINDING_GROWTH, "libpython", "orders", gain);
    expect((struct heap){110, .sessions = 100}, FINDING_GROWTH, "V8 Heap", "", "");
    /* A sawtooth, and a leak beside one. */
    expect((struct heap){110, 100, .fallen = 12}, FINDING_GROWTH, NULL, "", "");
    expect((struct heap){110, 100, .fallen = 12, .gained_since = 8}, FINDING_GROWTH, NULL, "orders",
           gain);
    /* Blocks that move from one holder to another are no growth. */
    expect((struct heap){110, .sessions = 90}, FINDING_GROWTH, NULL, "", "");
}

static void a_holder_that_has_fallen_back_is_not_rising(void **state)
{
    struct holder_watch *watch = holder_watch_create();
    const int64_t orders[] = {10, 90, 30};

    (void)state;
    for (int i = 0; i < 3; i++) {
        const struct holder_trends *trends =
            observe(watch, 5 * i, (struct heap){.orders = orders[i]}, NULL);

        assert_int_equal(trends->rising_count, i == 1);
        shared_release(trends);
    }
    holder_watch_destroy(watch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(samples_get_the_growth_of_their_holder),
        cmocka_unit_test(an_interpreters_heap_without_a_holder_leads_to_inspect),
        cmocka_unit_test(a_leak_is_held_where_its_blocks_are),
        cmocka_unit_test(without_its_blocks_only_a_lone_match_of_rates_names_a_holder),
        cmocka_unit_test(growth_names_the_holders_only_in_a_heap_that_is_inspected),
        cmocka_unit_test(a_holder_that_has_fallen_back_is_not_rising),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
