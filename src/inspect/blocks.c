#include "blocks.h"

#include <sys/mman.h>

/* The last huge page of a smaller array would be a large part of it. */
#define LEAST_HUGE_ARRAY (8 << 20)

void prefer_huge_pages(void *array, size_t bytes)
{
    uintptr_t start = align_down((uintptr_t)array, page_size());

    if (bytes >= LEAST_HUGE_ARRAY)
        madvise((void *)start, (uintptr_t)array + bytes - start, MADV_HUGEPAGE);
}

struct listed_region {
    struct heap_region *region;
    const struct heap_summary *heap;
};

static int by_start(const void *left, const void *right)
{
    return COMPARE(((const struct listed_region *)left)->region->start,
                   ((const struct listed_region *)right)->region->start);
}

static void mark_zones(struct block_index *index, const struct span *span)
{
    uint64_t first = span->start >> ZONE_SHIFT, last = span->end >> ZONE_SHIFT;

    for (uint64_t zone = first - !!first; zone <= last + 1 && zone / 8 < sizeof(index->zones);
         zone++)
        index->zones[zone / 8] |= 1 << (zone % 8);
}

static void add_block(struct block_index *index, const struct span *span, uint64_t address,
                      uint64_t usable)
{
    const struct size_rounding *rounding = &span->heap->kind->rounding;
    /* A block that has a mapping of its own has a larger header. */
    uint64_t bytes = align_up(usable + rounding->header, rounding->header ? rounding->step : 1);
    uint64_t words = MIN(bytes / WORD_BYTES, WORDS_OF_HUGE);

    if (words == WORDS_OF_HUGE)
        table_put(&index->huge_sizes, index->blocks.count, (void *)(uintptr_t)bytes);
    vec_push(&index->blocks, (struct packed_block){address % HEAP_PAGE_BYTES / WORD_BYTES, words});
    index->bytes += bytes;
}

struct choice {
    bool (*wanted)(void *context, uint64_t address, uint64_t usable);
    void *context;
};

/* Two heaps may share a page, which then goes to the lower. */
static void add_region(struct block_index *index, struct listed_region listed, struct choice choice)
{
    const struct heap_region *region = listed.region;
    struct span span = {MAX(region->start, index->spans.count ? vec_last(&index->spans)->end : 0),
                        region->start + region->page_count * HEAP_PAGE_BYTES,
                        .header_bytes = listed.heap->kind->rounding.header, .heap = listed.heap};

    if (span.start >= span.end || span.end > ADDRESS_MASK)
        return;

    uint64_t pages = (span.end - span.start) / HEAP_PAGE_BYTES, page = 0, free_from = span.start;

    span.first = mem_resize(NULL, pages + 1, sizeof(*span.first));
    for (size_t i = 0; i < region->block_count; i++) {
        struct heap_block block = region->blocks[i];

        if (block.is_free || block.address < free_from || block.address >= span.end ||
            block.address % WORD_BYTES || block.size < WORD_BYTES ||
            (choice.wanted && !choice.wanted(choice.context, block.address, block.size)))
            continue;
        while (page <= (block.address - span.start) / HEAP_PAGE_BYTES)
            span.first[page++] = index->blocks.count;
        add_block(index, &span, block.address, block.size);
        free_from = block.address + block.size;
    }
    while (page <= pages)
        span.first[page++] = index->blocks.count;
    vec_push(&index->spans, span);
    mark_zones(index, &span);
}

static void drop_lists(struct heap_set *set, const struct listed_region *regions, size_t count)
{
    struct table lists = {0};

    for (size_t i = 0; i < count; i++) {
        table_put(&lists, (uintptr_t)regions[i].region->blocks, set);
        regions[i].region->blocks = NULL;
        regions[i].region->block_count = 0;
    }
    vec_for_each (array, &set->arrays) {
        if (table_get(&lists, (uintptr_t)*array)) {
            free(*array);
            *array = NULL;
        }
    }
    table_release(&lists);
}

void block_index_fill(struct block_index *index, struct heap_set *set,
                      bool (*wanted)(void *context, uint64_t address, uint64_t usable),
                      void *context)
{
    VEC(struct listed_region) regions = {0};

    vec_for_each (heap, &set->heaps) {
        for (size_t i = 0; i < heap->region_count; i++)
            vec_push(&regions,
                     (struct listed_region){(struct heap_region *)&heap->regions[i], heap});
    }
    vec_sort(&regions, by_start);
    vec_reserve_large(&index->blocks, wanted ? 0 : heap_set_used_count(set));
    vec_for_each (region, &regions)
        add_region(index, *region, (struct choice){wanted, context});
    index->lowest = index->spans.count ? index->spans.items[0].start / 2 : UINT64_MAX;
    drop_lists(set, regions.items, regions.count);
    vec_free(&regions);
}

void block_index_release(struct block_index *index)
{
    vec_for_each (span, &index->spans)
        free(span->first);
    vec_free(&index->spans);
    vec_free(&index->blocks);
    table_release(&index->huge_sizes);
}

size_t heap_set_used_count(const struct heap_set *set)
{
    size_t count = 0;

    vec_for_each (heap, &set->heaps)
        count += (size_t)heap->used_count;
    return count;
}

uint64_t span_page_of(const struct span *span, uint32_t number, uint64_t page)
{
    uint64_t low = span->first[page - 1] <= number ? page - 1 : 0, high = page - 1;

    while (low < high) {
        uint64_t middle = (low + high + 1) / 2;

        if (span->first[middle] <= number)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

struct used_block block_index_get(const struct block_index *index, uint32_t number)
{
    size_t low = 0, high = index->spans.count - 1;

    while (low < high) {
        size_t middle = (low + high + 1) / 2;

        if (index->spans.items[middle].first[0] <= number)
            low = middle;
        else
            high = middle - 1;
    }

    const struct span *span = &index->spans.items[low];

    return block_on_page(index, span, number,
                         span_page_of(span, number, (span->end - span->start) / HEAP_PAGE_BYTES));
}
