#include "unit.h"

#include "nmtbpf/ledger/ledger.h"

#define MIB (1LL << 20)

static int64_t up_to(uint64_t *seed, int64_t most)
{
    return (int64_t)random_below(seed, most + 1);
}

/* A census may be much older than the remainder, so the two are drawn apart. */
static void the_rows_add_up_whatever_the_census_says(void **state)
{
    uint64_t seed = 7;

    (void)state;
    for (int round = 0; round < 20000; round++) {
        enum call_coverage coverage = (enum call_coverage)up_to(&seed, CALLS_ALL);
        struct heap_census census = {.taken = up_to(&seed, 9), .whole = up_to(&seed, 1)};
        struct share all = {.reserved = up_to(&seed, 300 * MIB)}, rows[HEAP_ROWS], sum = {0};

        census.unowned_resident = up_to(&seed, census.unowned = up_to(&seed, 100 * MIB));
        census.free_resident = up_to(&seed, census.free = up_to(&seed, 100 * MIB));
        census.fixed_overhead = up_to(&seed, 10 * MIB);
        census.block_overhead = (double)up_to(&seed, 24);
        all.committed = up_to(&seed, all.reserved);
        all.pages.resident = up_to(&seed, all.committed);
        all.pages.swapped = up_to(&seed, all.committed - all.pages.resident);
        all.pages.huge = up_to(&seed, all.pages.resident);
        heap_census_split(&census, coverage, up_to(&seed, 100000), all, rows);
        for (const struct share *row = rows; row < rows + HEAP_ROWS; row++) {
            assert_in_range(row->committed, 0, row->reserved);
            assert_in_range(row->pages.resident + row->pages.swapped, 0, row->committed);
            assert_in_range(row->pages.huge, 0, row->pages.resident);
            sum.reserved += row->reserved;
            sum.committed += row->committed;
            pages_add(&sum.pages, row->pages);
        }
        assert_memory_equal(&sum, &all, sizeof(sum));
        if (coverage != CALLS_ALL_SINCE_ATTACH)
            assert_int_equal(rows[HEAP_ROW_BEFORE_ATTACH].committed, 0);
    }
}

static const struct allocator_list glibc = {{{"glibc", true}}, 1};
static const struct heap_kind other = {.allocator = "other", .rounding.step = 16};

static void add_heap(struct heap_set *set, const struct heap_kind *kind, int64_t used, int64_t free)
{
    vec_push(&set->heaps, (struct heap_summary){.kind = kind,
                                                .used_bytes = used,
                                                .free_bytes = free,
                                                .resident_bytes = used + free,
                                                .resident_free_bytes = free});
}

static int64_t unowned_after_walk(struct heap_census *census, int64_t used, int64_t tracked)
{
    struct heap_set *set = heap_set_create();

    add_heap(set, heap_kind_named("glibc"), used, 0);
    set->live.bytes = tracked;
    heap_census_update(census, set, &glibc, CALLS_ALL_SINCE_ATTACH);
    heap_set_release(set);
    return census->unowned;
}

/* Takes the set. `resident` is what the tracked blocks leave of the allocators' mappings. */
static void expect_rows(struct heap_set *set, struct allocator_list allocators,
                        enum call_coverage coverage, int64_t resident,
                        const int expected[HEAP_ROWS])
{
    struct heap_census census = {0};
    struct share rows[HEAP_ROWS];

    heap_census_update(&census, set, &allocators, coverage);
    heap_census_split(&census, coverage, 0,
                      (struct share){resident, resident, .pages.resident = resident}, rows);
    for (size_t row = 0; row < HEAP_ROWS; row++)
        assert_int_equal(rows[row].pages.resident, expected[row] * MIB);
    heap_set_release(set);
}

/* glibc's has 10 MB of tracked blocks, 20 of others and 3 free. */
static struct heap_set *glibc_and(const struct heap_kind *kind, int64_t used, int64_t free)
{
    struct heap_set *set = heap_set_create();

    add_heap(set, heap_kind_named("glibc"), 30 * MIB, 3 * MIB);
    if (kind)
        add_heap(set, kind, used * MIB, free * MIB);
    set->live.bytes = 10 * MIB;
    return set;
}

static void several_heaps_share_the_rows(void **state)
{
    const struct allocator_list two = {{{"glibc", true}, {"glibc", true}}, 2};

    (void)state;
    expect_rows(glibc_and(heap_kind_named("glibc"), 40, 5), two, CALLS_ALL_SINCE_ATTACH, 68 * MIB,
                (int[HEAP_ROWS]){[HEAP_ROW_BEFORE_ATTACH] = 60, [HEAP_ROW_FREE] = 8});
}

static void the_blocks_of_a_stripped_allocator_are_untracked(void **state)
{
    (void)state;
    expect_rows(glibc_and(&other, 40, 5), glibc, CALLS_ALL_SINCE_ATTACH, 68 * MIB,
                (int[HEAP_ROWS]){
                    [HEAP_ROW_BEFORE_ATTACH] = 20, [HEAP_ROW_FREE] = 8, [HEAP_ROW_UNTRACKED] = 40});
    expect_rows(
        glibc_and(&other, 40, 5), glibc, CALLS_ALL, 68 * MIB,
        (int[HEAP_ROWS]){[HEAP_ROW_OVERHEAD] = 20, [HEAP_ROW_FREE] = 8, [HEAP_ROW_UNTRACKED] = 40});
    /* Of two copies, either may be the one with symbols. */
    expect_rows(glibc_and(heap_kind_named("glibc"), 40, 5), glibc, CALLS_ALL, 68 * MIB,
                (int[HEAP_ROWS]){[HEAP_ROW_FREE] = 8, [HEAP_ROW_UNTRACKED] = 60});
}

static void a_refused_heap_is_untracked_and_no_measure(void **state)
{
    /* 7 MB of the tracked blocks are in the refused heap, beside 50 MB of whatever else. */
    struct heap_set *set = glibc_and(heap_kind_named("tracked"), 7, 0);

    (void)state;
    set->live.bytes += 7 * MIB;
    assert_true(heap_sum_malloc(set, &glibc).is_measure);
    set->malloc_refused = true;
    assert_false(heap_sum_malloc(set, &glibc).is_measure);
    expect_rows(set, glibc, CALLS_ALL_SINCE_ATTACH, 73 * MIB,
                (int[HEAP_ROWS]){
                    [HEAP_ROW_BEFORE_ATTACH] = 20, [HEAP_ROW_FREE] = 3, [HEAP_ROW_UNTRACKED] = 50});
}

static void blocks_from_before_the_attach_can_only_go(void **state)
{
    struct heap_census census = {0};

    (void)state;
    assert_int_equal(unowned_after_walk(&census, 50 * MIB, 0), 50 * MIB);
    assert_int_equal(unowned_after_walk(&census, 90 * MIB, 35 * MIB), 50 * MIB);
    assert_int_equal(unowned_after_walk(&census, 60 * MIB, 40 * MIB), 20 * MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_rows_add_up_whatever_the_census_says),
        cmocka_unit_test(blocks_from_before_the_attach_can_only_go),
        cmocka_unit_test(several_heaps_share_the_rows),
        cmocka_unit_test(the_blocks_of_a_stripped_allocator_are_untracked),
        cmocka_unit_test(a_refused_heap_is_untracked_and_no_measure),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
