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

static int64_t unowned_after_walk(struct heap_census *census, int64_t used, int64_t tracked)
{
    static const struct heap_kind kind = {.rounding.step = 16};
    struct heap_set *set = heap_set_create();

    set->malloc_kind = &kind;
    vec_push(&set->heaps,
             (struct heap_summary){.kind = &kind, .used_bytes = used, .resident_bytes = used});
    set->live_bytes = tracked;
    heap_census_update(census, set, 0, CALLS_ALL_SINCE_ATTACH);
    heap_set_release(set);
    return census->unowned;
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
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
