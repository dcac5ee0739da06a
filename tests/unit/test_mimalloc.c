#include "fake_mimalloc.h"
#include "unit.h"

static struct heap_set *walk(struct fake_home *home, struct heap_walk_options options)
{
    return home_walk(home, &mimalloc_walker, options);
}

static void every_layout_is_walked_exactly(void **state)
{
    (void)state;
    for (unsigned n = 0; n < ARRAY_SIZE(mi_builds); n++) {
        for (int way = 0; way < 3; way++) {
            struct fake_home home = {0};

            fake_mimalloc(&home, n);

            struct heap_set *set = walk(
                &home, (struct heap_walk_options){.list_blocks = way == 1, .roughly = way == 2});
            const struct heap_summary *heap = set->heaps.items;
            int64_t purged = mi_builds[n].purges ? 9 : 0;

            assert_int_equal(set->heaps.count, 1);
            assert_int_equal(heap->used_bytes, home.used_bytes);
            assert_int_equal(heap->used_count, home.used_count);
            assert_int_equal(heap->reclaimable_bytes, purged * SLICE_BYTES);
            assert_int_equal(heap->stranded_bytes,
                             (MI_SLICES - MI_EMPTY_SLICE - purged) * SLICE_BYTES);
            assert_true(!heap->partial && !heap->changing && !heap->note);
            assert_true(fake_result_is_sane(heap));
            heap_set_release(set);
            home_release(&home);
        }
    }
}

/* As in a secure build, which has two keys in each description. */
static void pages_of_another_layout_are_refused(void **state)
{
    (void)state;
    for (unsigned n = 0; n < ARRAY_SIZE(mi_builds); n++) {
        struct fake_home home = {0};

        fake_mimalloc(&home, n);
        ((struct mimalloc_notes *)home.notes)->version = 20107;
        for (uint64_t i = MI_FIRST_SLICE; i <= MI_EMPTY_SLICE; i++)
            home_put(&home, mi_description(&mi_builds[n], i) + 40, MI_COOKIE);

        struct heap_set *set = walk(&home, (struct heap_walk_options){0});

        assert_int_equal(set->heaps.count, 0);
        assert_int_equal(set->refusals.count, 1);
        assert_non_null(strstr(set->refusals.items[0], "mimalloc 2.1.7 in server has a layout"));
        heap_set_release(set);
        home_release(&home);
    }
}

static void the_segments_of_another_copy_are_left_to_it(void **state)
{
    struct fake_home home = {0};

    (void)state;
    fake_mimalloc(&home, 1);
    home_put(&home, MI_THREAD_HEAP + 32, ~MI_COOKIE);

    struct heap_set *set = walk(&home, (struct heap_walk_options){0});

    assert_int_equal(set->heaps.count + set->refusals.count, 0);
    heap_set_release(set);
    home_release(&home);
}

static void a_broken_list_is_told_and_the_pages_own_count_stands(void **state)
{
    (void)state;
    for (unsigned n = 0; n < ARRAY_SIZE(mi_builds); n++) {
        struct fake_home home = {0};
        uint64_t first = mi_slice(MI_FIRST_SLICE) + mi_builds[n].first_of_48;

        fake_mimalloc(&home, n);
        home_put(&home, first + 20ULL * 48, first + 45ULL * 48);

        struct heap_set *set = walk(&home, (struct heap_walk_options){0});

        assert_int_equal(set->heaps.items->used_bytes, home.used_bytes);
        assert_int_equal(set->heaps.items->drift_bytes, 4 * 48);
        assert_non_null(strstr(set->heaps.items->note, "damaged"));
        heap_set_release(set);
        home_release(&home);
    }
}

static void damaged_heaps_give_sane_results(void **state)
{
    uint64_t seed = 1;

    (void)state;
    for (int round = 0; round < 300; round++) {
        uint8_t data[6 * sizeof(struct fake_patch)];
        size_t size = 1 + random_below(&seed, sizeof(data));

        for (size_t i = 0; i < size; i++)
            data[i] = random_below(
                &seed,
                i % sizeof(struct fake_patch) == offsetof(struct fake_patch, at_read) ? 8 : 256);
        assert_true(home_survives(fake_mimalloc, &mimalloc_walker, data, size));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layout_is_walked_exactly),
        cmocka_unit_test(pages_of_another_layout_are_refused),
        cmocka_unit_test(the_segments_of_another_copy_are_left_to_it),
        cmocka_unit_test(a_broken_list_is_told_and_the_pages_own_count_stands),
        cmocka_unit_test(damaged_heaps_give_sane_results),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
