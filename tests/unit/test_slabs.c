#include "../../src/heap/slabs.h"
#include "unit.h"

#include "nmtbpf/analysis/heap_verdicts.h"

#include <sys/mman.h>

#define START 0x10000000ULL
#define PAGE ((uint64_t)HEAP_PAGE_BYTES)
#define PAGES 4096

static const struct heap_kind kind = {.name = "slabs", .allocator = "slabs"};

struct bench {
    struct vma_list maps;
    struct heap_source source;
    struct heap_walk_options options;
    struct walk walk;
    struct slab_heap *heap;
};

static int all_resident(void *context, uint64_t start, size_t pages, uint8_t *states)
{
    (void)context, (void)start;
    memset(states, PAGE_RESIDENT, pages);
    return 0;
}

static void begin(struct bench *bench, bool list_blocks)
{
    *bench = (struct bench){.source = {.maps = &bench->maps, .page_states = all_resident},
                            .options.list_blocks = list_blocks};
    vec_push(&bench->maps.vmas,
             (struct vma){.start = START, .end = START + PAGES * PAGE, .prot = PROT_READ});
    bench->walk = (struct walk){.source = &bench->source,
                                .options = &bench->options,
                                .set = heap_set_create(),
                                .bytes_left = WALK_MAX_BYTES};
    reader_init(&bench->walk.reader, &bench->source, &bench->options);
    bench->heap = slab_heap_create(&bench->walk, &kind, "slabs");
}

static const struct heap_summary *finish(struct bench *bench)
{
    slab_heap_finish(bench->heap);
    assert_int_equal(bench->walk.set->heaps.count, 1);
    return bench->walk.set->heaps.items;
}

static void end(struct bench *bench)
{
    slab_heap_destroy(bench->heap);
    reader_release(&bench->walk.reader);
    vec_free(&bench->walk.arenas);
    heap_set_release(bench->walk.set);
    vma_list_release(&bench->maps);
}

static struct slab_layout slab_at(uint64_t page, uint64_t pages, uint64_t header, uint64_t size)
{
    uint64_t start = START + page * PAGE;

    return (struct slab_layout){start, pages * PAGE, start + header, size,
                                (pages * PAGE - header) / size};
}

/* The truth is kept a unit at a time. */
struct model {
    uint8_t is_free[PAGES * PAGE_UNITS];
    int64_t used_bytes, free_bytes, block_count;
};

static void add_random_slab(struct bench *bench, struct model *model, uint64_t page, uint64_t *seed)
{
    struct slab_layout layout = slab_at(page, 4, 8 * random_below(seed, 9),
                                        8 + 8 * random_below(seed, 1 << (page % 9 + 1)));
    uint64_t fresh = random_below(seed, layout.count + 1), bits[32] = {0};
    struct slab *slab = slab_heap_add(bench->heap, layout);

    slab_free_from(bench->heap, slab, fresh);
    for (uint64_t i = 0; i < layout.count; i++) {
        uint64_t at = layout.first + i * layout.block_size, way = random_below(seed, 4);
        bool is_free = i >= fresh || way < 2;

        if (way == 0)
            assert_int_equal(slab_free_block(bench->heap, slab, at), i < fresh);
        bits[i / 64] |= (uint64_t)(way == 1) << i % 64;
        memset(&model->is_free[(at - START) / 8], is_free, layout.block_size / 8);
        *(is_free ? &model->free_bytes : &model->used_bytes) += (int64_t)layout.block_size;
    }
    slab_free_bits(bench->heap, slab, bits);
    model->block_count += (int64_t)layout.count;
}

static void compare_region(const struct heap_region *region, const struct model *model)
{
    for (size_t i = 0; i < region->block_count; i++) {
        assert_true(!i || region->blocks[i].address > region->blocks[i - 1].address);
        assert_int_equal(region->blocks[i].is_free,
                         model->is_free[(region->blocks[i].address - START) / 8]);
    }
    for (size_t page = 0; page < region->page_count; page++) {
        const uint8_t *units = &model->is_free[(region->start - START) / 8 + page * PAGE_UNITS];
        unsigned used = 0;

        for (size_t unit = 0; unit < PAGE_UNITS; unit++)
            used += !units[unit];
        assert_int_equal(heap_page_percent(region->pages[page]),
                         (used * 100 + PAGE_UNITS - 1) / PAGE_UNITS);
    }
}

static void blocks_and_pages_agree_with_a_model(void **state)
{
    (void)state;
    for (uint64_t round = 0; round < 20; round++) {
        AUTO_FREE struct model *model = mem_alloc(1, sizeof(*model));
        uint64_t seed = round;
        int64_t listed = 0, slabs = 0;
        struct bench bench;

        begin(&bench, true);
        for (uint64_t i = 0; i < 64; i++) {
            if (random_below(&seed, 5) && ++slabs)
                add_random_slab(&bench, model, i * 37 % 64 * 4, &seed);
        }

        const struct heap_summary *heap = finish(&bench);

        assert_int_equal(heap->used_bytes, model->used_bytes);
        assert_int_equal(heap->free_bytes, model->free_bytes);
        assert_int_equal(heap->resident_free_bytes, model->free_bytes);
        assert_int_equal(heap_size(heap), slabs * 4 * PAGE);
        assert_int_equal(heap->reclaimable_bytes, 0);
        for (size_t i = 0; i < heap->region_count; i++) {
            compare_region(&heap->regions[i], model);
            listed += (int64_t)heap->regions[i].block_count;
        }
        assert_int_equal(listed, model->block_count);
        end(&bench);
    }
}

static void each_kind_of_piece_has_its_figure(void **state)
{
    struct bench bench;

    (void)state;
    begin(&bench, false);
    assert_true(slab_heap_add_piece(bench.heap, PIECE_STRANDED, START + 3 * PAGE, 2 * PAGE));
    assert_true(slab_heap_add_piece(bench.heap, PIECE_RECLAIMABLE, START, 3 * PAGE));
    assert_true(slab_heap_add_piece(bench.heap, PIECE_OVERHEAD, START + 5 * PAGE, PAGE));
    assert_true(slab_heap_add_piece(bench.heap, PIECE_UNWALKED, START + 6 * PAGE, 4 * PAGE));
    assert_non_null(slab_heap_add(bench.heap, slab_at(20, 1, 0, 64)));
    assert_true(slab_heap_free_cached(bench.heap, START + 20 * PAGE + 64));
    assert_false(slab_heap_free_cached(bench.heap, START + 20 * PAGE + 64));
    assert_false(slab_heap_free_cached(bench.heap, START + 20 * PAGE + 8));
    assert_false(slab_heap_free_cached(bench.heap, START));

    const struct heap_summary *heap = finish(&bench);

    assert_int_equal(heap->reclaimable_bytes, 3 * PAGE);
    assert_int_equal(heap->stranded_bytes, 2 * PAGE);
    assert_int_equal(heap->overhead_bytes, PAGE);
    assert_int_equal(heap->unwalked_bytes, 4 * PAGE);
    assert_int_equal(heap->thread_cache_bytes, 64);
    assert_int_equal(heap->region_count, 2);
    assert_true(heap->partial);
    end(&bench);
}

static void absurd_and_overlapping_pieces_are_left_out(void **state)
{
    struct slab_layout crowded = slab_at(0, 1, 0, 64), before = crowded;
    struct bench bench;

    (void)state;
    begin(&bench, false);
    crowded.count++;
    before.first -= 64;
    assert_null(slab_heap_add(bench.heap, crowded));
    assert_null(slab_heap_add(bench.heap, before));
    assert_null(slab_heap_add(bench.heap, slab_at(PAGES - 1, 2, 0, 64)));
    assert_null(slab_heap_add(bench.heap, slab_at(0, 1, 0, 12)));
    assert_false(slab_heap_add_piece(bench.heap, PIECE_OVERHEAD, START, -PAGE));
    assert_non_null(slab_heap_add(bench.heap, slab_at(1, 2, 0, 32)));
    assert_non_null(slab_heap_add(bench.heap, slab_at(0, 2, 0, 64)));

    const struct heap_summary *heap = finish(&bench);

    assert_int_equal(heap->used_count, 2 * PAGE / 64);
    assert_true(heap->changing);
    end(&bench);
}

static void the_verdict_names_the_sizes_at_fault(void **state)
{
    struct report *report = report_create();
    struct bench bench;

    (void)state;
    begin(&bench, false);
    for (uint64_t i = 0; i < PAGES / 16; i++) {
        struct slab_layout layout = slab_at(i * 16, 16, 0, i % 2 ? 32 : i % 8 ? 256 : 1024);

        slab_heap_add_counted(bench.heap, layout, i % 2 ? layout.count : layout.count / 16);
    }
    assert_int_equal(finish(&bench)->pinned_bytes, PAGES / 2 * PAGE * 15 / 16);
    report_add_heaps(report, bench.walk.set);
    assert_int_equal(report->findings.count, 1);
    assert_non_null(strstr(report->findings.items[0].text, "at fault: 256 B (75%), 1024 B (25%)."));
    report_release(report);
    end(&bench);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_and_pages_agree_with_a_model),
        cmocka_unit_test(each_kind_of_piece_has_its_figure),
        cmocka_unit_test(absurd_and_overlapping_pieces_are_left_out),
        cmocka_unit_test(the_verdict_names_the_sizes_at_fault),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
