#include "fake_heap.h"
#include "unit.h"

#include "nmtbpf/analysis/heap_verdicts.h"

#define MIB (1 << 20)

static struct heap_set *walk(struct fake_process *process, bool with_libc)
{
    const struct heap_walk_options options = {0};
    struct heap_set *set;

    assert_int_equal(fake_walk(process, &options, with_libc, &set), 0);
    vec_for_each (heap, &set->heaps)
        assert_true(fake_result_is_sane(heap));
    return set;
}

static void glibc_totals_are_exact(void **state)
{
    AUTO_FREE struct fake_process *process = fake_create();

    (void)state;
    fake_glibc(process);

    struct heap_set *set = walk(process, true);
    const struct heap_summary *heap = heap_set_find(set, heap_kind_named("glibc"));

    assert_int_equal(heap->used_bytes, process->used_bytes);
    assert_int_equal(heap->free_bytes, process->free_bytes);
    assert_int_equal(heap->overhead_bytes, 0x8d0 + 32 + 48);
    assert_int_equal(heap->thread_cache_bytes, 32);
    assert_int_equal(heap->reclaimable_bytes, 3 * HEAP_PAGE_BYTES);
    assert_int_equal(heap->stranded_bytes, 5 * HEAP_PAGE_BYTES);
    assert_int_equal(heap->region_count, 4);
    assert_int_equal(set->malloc_ranges.count, 4);
    assert_null(heap->note);
    heap_set_release(set);
}

static void a_chunk_that_moves_during_the_walk_is_found(void **state)
{
    AUTO_FREE struct fake_process *process = fake_create();

    (void)state;
    fake_glibc(process);
    process->late_area = FAKE_ANONYMOUS;

    struct heap_set *set = walk(process, true);

    assert_int_equal(set->heaps.items[0].used_bytes, process->used_bytes);
    assert_false(set->heaps.items[0].partial);
    heap_set_release(set);
}

static void a_double_free_loop_ends(void **state)
{
    AUTO_FREE struct fake_process *process = fake_create();

    (void)state;
    fake_glibc(process);
    *fake_word(process, FAKE_FAST_CHUNK + 16) ^= FAKE_FAST_CHUNK;

    struct heap_set *set = walk(process, true);

    assert_int_equal(set->heaps.items[0].used_bytes, process->used_bytes);
    assert_non_null(strstr(set->heaps.items[0].note, "damaged"));
    heap_set_release(set);
}

static void an_unknown_arena_is_refused(void **state)
{
    AUTO_FREE struct fake_process *process = fake_create();

    (void)state;
    fake_glibc(process);
    /* As if a field had been added after the bins. */
    memmove(fake_word(process, FAKE_MAIN_ARENA + 2168), fake_word(process, FAKE_MAIN_ARENA + 2160),
            40);
    *fake_word(process, FAKE_MAIN_ARENA + 2160) = 0;

    struct heap_set *set = walk(process, true);

    assert_int_equal(set->heaps.count, 0);
    assert_non_null(strstr(set->refusals.items[0], "unknown layout"));
    heap_set_release(set);
}

static void what_is_in_swap_is_said_to_be_unwalked(void **state)
{
    AUTO_FREE struct fake_process *process = fake_create();

    (void)state;
    fake_glibc(process);
    *fake_state(process, FAKE_MAIN_HEAP + 2 * HEAP_PAGE_BYTES) = PAGE_SWAPPED;

    struct heap_set *set = walk(process, true);

    assert_in_range(set->heaps.items[0].unwalked_bytes, HEAP_PAGE_BYTES, 2 * HEAP_PAGE_BYTES);
    assert_non_null(strstr(set->heaps.items[0].note, "swap"));
    assert_false(heap_page_is_resident(
        *heap_page_at(&set->heaps.items[0], FAKE_MAIN_HEAP + 2 * HEAP_PAGE_BYTES)));
    heap_set_release(set);
}

static void boost_drift_is_against_the_managers_counter(void **state)
{
    AUTO_FREE struct fake_process *process = fake_create();

    (void)state;
    fake_boost(process);
    *fake_word(process, FAKE_MANAGER + 80) += 480;

    struct heap_set *set = walk(process, false);
    const struct heap_summary *heap = heap_set_find(set, heap_kind_named("boost-rbtree"));

    assert_int_equal(heap->used_bytes, process->used_bytes);
    assert_int_equal(heap->free_bytes, process->free_bytes);
    assert_int_equal(heap_size(heap), FAKE_AREA_BYTES);
    assert_int_equal(heap->drift_bytes, 480);
    assert_non_null(heap->note);
    heap_set_release(set);
}

static void damage_at_random(void (*build)(struct fake_process *))
{
    uint64_t seed = 1;

    for (int round = 0; round < 1500; round++) {
        struct fake_patch patches[200];
        size_t count = random_below(&seed, ARRAY_SIZE(patches));

        for (size_t i = 0; i < sizeof(patches); i++)
            ((uint8_t *)patches)[i] = random_below(&seed, 256);
        for (size_t i = 0; i < count; i++)
            patches[i].at_read = i % 2 ? 0 : patches[i].at_read % 64;
        if (!fake_survives(build, patches, count * sizeof(*patches)))
            fail_msg("round %d", round);
    }
}

static void damaged_heaps_give_sane_results(void **state)
{
    (void)state;
    damage_at_random(fake_glibc);
    damage_at_random(fake_boost);
}

/* The mmapped chunk is aligned to half a page, and has only the header before its block. */
static void glibc_on_pages_of_16_kb(void **state)
{
    AUTO_FREE struct fake_process *process = fake_create();
    const uint64_t page = 16 << 10, mapping = FAKE_ANONYMOUS + page, offset = page / 2 - 16;

    (void)state;
    fake_glibc(process);
    process->page_bytes = page;
    *fake_word(process, mapping + offset) = offset;
    *fake_word(process, mapping + offset + 8) = (page - offset - 16) | 2;
    *fake_word(process, FAKE_LIBC_DATA + 64) = *fake_word(process, FAKE_LIBC_DATA + 72) = page;

    struct heap_set *set = walk(process, true);
    const struct heap_summary *heap = heap_set_find(set, heap_kind_named("glibc"));

    assert_int_equal(heap->used_bytes, process->used_bytes + page - 3 * HEAP_PAGE_BYTES);
    assert_int_equal(heap->regions[3].start, mapping);
    /* Each top chunk begins within a page that is in use. */
    assert_int_equal(heap->reclaimable_bytes, 0);
    assert_int_equal(heap->stranded_bytes, page);
    assert_null(heap->note);
    heap_set_release(set);
}

static void the_state_of_a_large_page_is_that_of_all_its_parts(void **state)
{
    (void)state;
    for (uint64_t parts = 1; parts <= 16; parts *= 4) {
        uint8_t states[64];

        for (size_t page = 0; page < ARRAY_SIZE(states); page++)
            states[page] = page % 3;
        heap_expand_states(states, ARRAY_SIZE(states), parts * HEAP_PAGE_BYTES);
        for (size_t part = 0; part < ARRAY_SIZE(states); part++)
            assert_int_equal(states[part], part / parts % 3);
    }
}

static void blocks_of_8_bytes_fill_their_pages(void **state)
{
    AUTO_FREE struct fake_process *process = fake_create();
    const struct heap_kind kind = {.name = "slab"};
    const struct heap_walk_options options = {.list_blocks = true};
    struct heap_source source = {process, .page_states = fake_page_states};
    struct heap_set *set = heap_set_create();
    const uint64_t start = FAKE_ANONYMOUS, second = start + HEAP_PAGE_BYTES;
    struct heap_draft draft;
    struct reader reader;
    struct tally tally;

    (void)state;
    reader_init(&reader, &source, &options);
    draft_init(&draft, &kind, "slab", &options);
    tally_init(&tally, start, start + 2 * HEAP_PAGE_BYTES, "slab");
    for (uint64_t at = start; at < tally.end; at += 8)
        draft_add_used(&draft, &tally, at, 8);
    for (uint64_t at = second; at < tally.end; at += 16)
        assert_true(draft_turn_free(&draft, &tally, at, 8));
    assert_false(draft_turn_free(&draft, &tally, second, 8));
    vec_push(&draft.tallies, tally);
    draft_finish(&draft, &reader, set);

    const struct heap_summary *heap = set->heaps.items;

    assert_true(fake_result_is_sane(heap));
    assert_int_equal(heap->regions->block_count, 1024);
    assert_int_equal(heap_page_percent(*heap_page_at(heap, start)), 100);
    assert_int_equal(heap_page_percent(*heap_page_at(heap, second)), 50);
    assert_int_equal(heap->pinned_bytes, HEAP_PAGE_BYTES / 2);
    assert_int_equal(heap->pinning_count, 256);
    draft_release(&draft);
    reader_release(&reader);
    heap_set_release(set);
}

static void every_kind_is_complete_and_has_its_own_names(void **state)
{
    (void)state;
    for (const struct heap_walker *const *walker = heap_walkers; *walker; walker++) {
        const struct heap_kind *kind = &(*walker)->kind;

        assert_ptr_equal(heap_kind_named(kind->name), kind);
        assert_true((*walker)->in_process && kind->rounding.step);
        assert_true(kind->reclaimable.after || kind->stranded.after);
        if (kind->allocator)
            assert_true(heap_kind_of_allocator(kind->allocator) == kind && kind->rounding.error);
    }
    assert_ptr_equal(heap_kind_named("tracked"), heap_kind_of_allocator("one without a walker"));
}

static bool refuse(void *calls, const char *step, uint64_t done, uint64_t total)
{
    (void)step, (void)done, (void)total;
    ++*(int *)calls;
    return false;
}

static void a_cancelled_reader_reads_no_more(void **state)
{
    AUTO_FREE struct fake_process *process = fake_create();
    int calls = 0;
    struct heap_walk_options options = {.context = &calls, .keep_going = refuse};
    struct heap_source source = {process, .read_some = fake_read, .page_states = fake_page_states};
    struct reader reader;

    (void)state;
    reader_init(&reader, &source, &options);
    for (int i = 0; i < 1000; i++)
        reader_peek(&reader, fake_starts[i % 2], 8);
    assert_int_equal(reader.failure, -ECANCELED);
    assert_int_equal(calls, 1);
    assert_in_range(process->reads, 1, 500);
    reader_release(&reader);
}

static struct report *judge(struct heap_summary heap)
{
    struct heap_set *set = heap_set_create();
    struct report *report = report_create();

    heap.name = "glibc";
    heap.kind = heap_kind_named(heap.name);
    vec_push(&set->heaps, heap);
    vec_push(&report->sites, (struct site){.id = 3});
    vec_push(&report->sites, (struct site){.id = 7});
    report_add_heaps(report, set);
    heap_set_release(set);
    return report;
}

static void verdicts_follow_the_pages(void **state)
{
    const struct heap_pin pin = {.site_id = 7, .site = FIGURE_UNKNOWN, .block_count = 5};
    const struct {
        struct heap_summary heap;
        const char *text;
    } cases[] = {
        {{.resident_free_bytes = 15 * MIB, .reclaimable_bytes = 2 * MIB}, NULL},
        {{.resident_free_bytes = 50 * MIB, .reclaimable_bytes = 50 * MIB}, "would return 50.0 MB"},
        {{.resident_free_bytes = 50 * MIB, .stranded_bytes = 50 * MIB}, "top of thread arenas"},
        {{.resident_free_bytes = 40 * MIB}, "40.0 MB is free in gaps"},
        {{.resident_free_bytes = 90 * MIB,
          .pinned_bytes = 90 * MIB,
          .pinning_count = 5,
          .pins = &pin,
          .pin_count = 1},
         "90.0 MB is pinned by 5 small blocks"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct heap_summary heap = cases[i].heap;

        heap.resident_bytes = 100 * MIB;

        struct report *report = judge(heap);

        assert_int_equal(report->findings.count, cases[i].text != NULL);
        vec_for_each (finding, &report->findings) {
            assert_true(cases[i].text && strstr(finding->text, cases[i].text));
            assert_int_equal(finding->site, heap.pin_count ? 1 : FIGURE_UNKNOWN);
        }
        report_release(report);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(glibc_totals_are_exact),
        cmocka_unit_test(a_chunk_that_moves_during_the_walk_is_found),
        cmocka_unit_test(a_double_free_loop_ends),
        cmocka_unit_test(an_unknown_arena_is_refused),
        cmocka_unit_test(what_is_in_swap_is_said_to_be_unwalked),
        cmocka_unit_test(boost_drift_is_against_the_managers_counter),
        cmocka_unit_test(damaged_heaps_give_sane_results),
        cmocka_unit_test(glibc_on_pages_of_16_kb),
        cmocka_unit_test(the_state_of_a_large_page_is_that_of_all_its_parts),
        cmocka_unit_test(blocks_of_8_bytes_fill_their_pages),
        cmocka_unit_test(every_kind_is_complete_and_has_its_own_names),
        cmocka_unit_test(a_cancelled_reader_reads_no_more),
        cmocka_unit_test(verdicts_follow_the_pages),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
