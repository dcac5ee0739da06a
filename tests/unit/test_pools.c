/* The walkers of pymalloc and tcmalloc, on builds and on damage that no real process gives. */
#include "fake_pymalloc.h"
#include "fake_tcmalloc.h"
#include "unit.h"

#include <inttypes.h>

static const struct heap_walk_options ways[] = {{0}, {.roughly = true}, {.list_blocks = true}};

static const struct heap_summary *whole_heap(const struct heap_set *set,
                                             const struct fake_home *home)
{
    const struct heap_summary *heap = set->heaps.items;

    assert_int_equal(set->heaps.count, 1);
    assert_int_equal(heap->used_bytes, home->used_bytes);
    assert_int_equal(heap->used_count, home->used_count);
    assert_true(fake_result_is_sane(heap));
    assert_false(heap->changing || heap->partial || heap->drift_bytes);
    return heap;
}

static void every_shape_of_pymalloc_is_walked_in_every_way(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < PY_VARIANTS; variant++) {
        struct fake_home home = {0};

        fake_pymalloc(&home, variant);
        for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
            struct heap_set *set = home_walk(&home, &pymalloc_walker, ways[i]);
            const struct heap_summary *heap = whole_heap(set, &home);

            assert_int_equal(heap_size(heap), (variant < 8 ? 2 : 3) << (variant % 4 % 3 ? 20 : 18));
            assert_int_equal(heap->reclaimable_bytes, 0);
            heap_set_release(set);
        }
        home_release(&home);
    }
}

static void every_page_size_of_tcmalloc_is_walked_in_every_way(void **state)
{
    (void)state;
    for (unsigned variant = 0; variant < TC_VARIANTS; variant++) {
        struct fake_home home = {0};

        fake_tcmalloc(&home, variant);
        for (size_t i = 0; i < ARRAY_SIZE(ways); i++) {
            struct heap_set *set = home_walk(&home, &tcmalloc_walker, ways[i]);
            const struct heap_summary *heap = whole_heap(set, &home);

            assert_int_equal(heap->thread_cache_bytes, TC_CACHED_BLOCKS * TC_BLOCK_BYTES);
            assert_int_equal(heap->reclaimable_bytes, 3 << (12 + variant % 7));
            heap_set_release(set);
        }
        home_release(&home);
    }
}

/* As when it was joined with the span before, just after the walk had passed that. */
static void a_span_is_found_at_its_last_page_past_old_and_empty_entries(void **state)
{
    (void)state;
    struct fake_home home = {0};
    uint64_t first_entry = TC_LEAF + ((HOME_HEAP >> 13) + 2) % (1 << leaf_bits(13)) * 8;

    fake_tcmalloc(&home, 1);
    *home_word(&home, first_entry) = TC_SPANS;
    *home_word(&home, first_entry + 8) = 0;

    struct heap_set *set = home_walk(&home, &tcmalloc_walker, ways[0]);

    assert_int_equal(whole_heap(set, &home)->reclaimable_bytes, 3 << 13);
    heap_set_release(set);
    home_release(&home);
}

/* The refusal, or else the heap's note, after one word has been changed. */
static void assert_told(home_builder *build, const struct heap_walker *walker, uint64_t address,
                        uint64_t value, const char *words)
{
    struct fake_home home = {0};

    build(&home, 1);
    if (value == PAGE_SWAPPED)
        home.swapped = align_down(address, HEAP_PAGE_BYTES);
    else
        *home_word(&home, address) = value;

    struct heap_set *set = home_walk(&home, walker, ways[0]);

    assert_int_equal(set->refusals.count + set->heaps.count, 1);

    const char *told = set->refusals.count ? set->refusals.items[0] : set->heaps.items[0].note;

    if (!told || !strstr(told, words))
        fail_msg("at %#" PRIx64 ", \"%s\" lacks \"%s\"", address, told ?: "", words);
    heap_set_release(set);
    home_release(&home);
}

static void what_does_not_check_out_is_told(void **state)
{
    (void)state;
    const struct heap_walker *py = &pymalloc_walker, *tc = &tcmalloc_walker;

    assert_told(fake_pymalloc, py, PY_ARRAY + 48 + 16, 7, "unknown layout");
    assert_told(fake_pymalloc, py, PY_FIRST_POOL + 4096 + 40, 0, "holds no valid blocks");
    assert_told(fake_pymalloc, py, PY_FIRST_POOL + 48, PY_FIRST_POOL + 48, "holds no valid blocks");
    assert_told(fake_pymalloc, py, PY_FIRST_POOL, 5, "holds no valid blocks");
    assert_told(fake_pymalloc, py, PY_ARRAY, PAGE_SWAPPED, "in swap");
    assert_told(fake_pymalloc, py, PY_FIRST_POOL + 4096, PAGE_SWAPPED, "in swap");
    assert_told(fake_tcmalloc, tc, TC_CENTRAL + 5 * sizeof(struct central_list) + 8, 6,
                "unknown layout");
    assert_told(fake_tcmalloc, tc, TC_SPANS + 3 * sizeof(struct span), 0, "holds no valid blocks");
    assert_told(fake_tcmalloc, tc, HOME_HEAP + 8192, 8, "holds no valid blocks");
    assert_told(fake_tcmalloc, tc, TC_LEAF, PAGE_SWAPPED, "in swap");
    assert_told(fake_tcmalloc, tc, TC_CACHES, PAGE_SWAPPED, "in swap");
    assert_told(fake_tcmalloc, tc, HOME_HEAP, PAGE_SWAPPED, "in swap");
}

static void random_damage_gives_sane_results(void **state)
{
    (void)state;
    uint8_t data[6 * sizeof(struct fake_patch)];

    for (uint64_t round = 0, seed = 1; round < 150; round++) {
        size_t size = random_below(&seed, sizeof(data));

        for (size_t i = 0; i < size; i++)
            data[i] = random_below(&seed, i % sizeof(struct fake_patch) == 4 ? 20 : 256);
        assert_true(home_survives(fake_pymalloc, &pymalloc_walker, data, size));
        assert_true(home_survives(fake_tcmalloc, &tcmalloc_walker, data, size));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_shape_of_pymalloc_is_walked_in_every_way),
        cmocka_unit_test(every_page_size_of_tcmalloc_is_walked_in_every_way),
        cmocka_unit_test(a_span_is_found_at_its_last_page_past_old_and_empty_entries),
        cmocka_unit_test(what_does_not_check_out_is_told),
        cmocka_unit_test(random_damage_gives_sane_results),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
