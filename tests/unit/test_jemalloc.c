#include "fake_jemalloc.h"
#include "unit.h"

static const struct je_build usual = {3, 12, 4, 48, true};

static bool lists(const struct heap_summary *heap, uint64_t address, uint64_t size)
{
    for (size_t i = 0; i < heap->region_count; i++) {
        for (size_t j = 0; j < heap->regions[i].block_count; j++) {
            const struct heap_block *block = &heap->regions[i].blocks[j];

            if (block->address == address)
                return block->size == size && !block->is_free;
        }
    }
    return false;
}

static void every_build_is_walked_exactly(void **state)
{
    (void)state;
    for (unsigned n = 0; n < JE_BUILDS; n++) {
        AUTO_FREE struct je_fake *fake = je_create(je_build_number(n));
        struct heap_set *set = je_walk(fake, true);
        const struct heap_summary *heap = set->heaps.items;
        int64_t claimed = 0;

        assert_int_equal(set->heaps.count, 1);
        assert_int_equal(heap->used_bytes, fake->used_bytes);
        assert_int_equal(heap->used_count, fake->used_count);
        assert_int_equal(heap->thread_cache_bytes, fake->cached_bytes);
        assert_int_equal(heap->reclaimable_bytes, fake->dirty_bytes);
        assert_true(lists(heap, fake->large_block, 10ULL << fake->build.lg_page));
        assert_true(!heap->partial && !heap->changing && !heap->note && fake_result_is_sane(heap));
        vec_for_each (range, &set->malloc_ranges)
            claimed += (int64_t)(range->end - range->start);
        assert_int_equal(claimed, JE_AREA_BYTES + (84 << fake->build.lg_page));
        assert_int_equal(claimed, heap_size(heap) + set->spare_bytes);
        heap_set_release(set);
    }
}

static void assert_refused(struct je_fake *fake, const char *words)
{
    struct heap_set *set = je_walk(fake, false);

    assert_int_equal(set->heaps.count, 0);
    assert_int_equal(set->refusals.count, 1);
    assert_non_null(strstr(set->refusals.items[0], words));
    heap_set_release(set);
}

static void records_of_another_format_are_refused(void **state)
{
    AUTO_FREE struct je_fake *fake = je_create(usual);

    (void)state;
    for (uint64_t record = JE_RECORDS; record < fake->next_record; record += 128) {
        uint64_t *bits = je_word(fake, record);

        *bits = *bits % (1 << 17) | *bits >> 17 << 18;
    }
    assert_refused(fake, "unknown layout");
}

static void metadata_in_swap_stays_there(void **state)
{
    AUTO_FREE struct je_fake *fake = je_create(usual);

    (void)state;
    fake->swapped = JE_RECORDS;
    assert_refused(fake, "in swap");
}

static void a_damaged_record_is_unwalked(void **state)
{
    AUTO_FREE struct je_fake *fake = je_create(usual);

    (void)state;
    *je_word(fake, fake->large_record) ^= 16 << 20;

    struct heap_set *set = je_walk(fake, false);

    assert_int_equal(set->heaps.items[0].unwalked_bytes, 11 * HEAP_PAGE_BYTES);
    assert_int_equal(set->heaps.items[0].used_bytes, fake->used_bytes - 10L * HEAP_PAGE_BYTES);
    assert_non_null(strstr(set->heaps.items[0].note, "damaged"));
    heap_set_release(set);
}

static void resident_pages_of_a_retained_extent_are_stranded(void **state)
{
    AUTO_FREE struct je_fake *fake = je_create(usual);

    (void)state;
    *je_word(fake, JE_HEAP + (4 << 20) + 0x5000) = 0;

    struct heap_set *set = je_walk(fake, false);

    assert_int_equal(set->heaps.items[0].stranded_bytes, HEAP_PAGE_BYTES);
    heap_set_release(set);
}

static void damage_is_survived(void **state)
{
    (void)state;
    for (uint64_t round = 0; round < 500; round++) {
        uint64_t seed = round;
        struct fake_patch patches[8];

        /* Most of what matters is near the start of a page. */
        for (size_t i = 0; i < ARRAY_SIZE(patches); i++)
            patches[i] = (struct fake_patch){
                random_below(&seed, 256), random_below(&seed, 256), random_below(&seed, 150),
                i % 2 * random_below(&seed, 100), random_below(&seed, UINT64_MAX)};
        assert_true(je_survives((const uint8_t *)patches, sizeof(patches) - round % 2));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_build_is_walked_exactly),
        cmocka_unit_test(records_of_another_format_are_refused),
        cmocka_unit_test(metadata_in_swap_stays_there),
        cmocka_unit_test(a_damaged_record_is_unwalked),
        cmocka_unit_test(resident_pages_of_a_retained_extent_are_stranded),
        cmocka_unit_test(damage_is_survived),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
