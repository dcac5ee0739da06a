/* An interpreter maps the heap of its objects itself, so that counts under its module, or under a
 * rule. A walk tells what those pages hold, and leaves them in their category. */
#include "nmtbpf/ledger/ledger.h"

static int compare_with_mapping(const void *key, const void *element)
{
    uint64_t address = *(const uint64_t *)key;
    const struct mapping *mapping = element;

    return address < mapping->start ? -1 : address >= mapping->end;
}

/* -1 unless one category has all that is left of the heap. */
static int category_of(const struct heap_summary *heap, const struct mapping_list *list)
{
    int category = -1;

    for (size_t i = 0; i < heap->region_count && list->mappings.count; i++) {
        uint64_t start = heap->regions[i].start;
        uint64_t end = start + heap->regions[i].page_count * HEAP_PAGE_BYTES;
        const struct mapping *mapping = bsearch(&start, list->mappings.items, list->mappings.count,
                                                sizeof(*mapping), compare_with_mapping);

        for (; mapping && mapping <= vec_last(&list->mappings) && mapping->start < end; mapping++) {
            if (category >= 0 && mapping->category != category)
                return -1;
            category = mapping->category;
        }
    }
    return category;
}

void residency_add_own_heaps(const struct residency_input *input, struct residency *residency)
{
    if (!input->heaps)
        return;
    vec_for_each (heap, &input->heaps->heaps) {
        bool is_own = !heap->kind->allocator && heap->slab_class_count && !heap->partial;
        int id = is_own ? category_of(heap, input->mappings) : -1;

        if (id < 0)
            continue;

        /* The walk is older than the scan, and what has gone since was free. */
        struct category_residency *row = &residency->categories[id];
        int64_t resident = MIN(heap->resident_bytes, row->mapped.resident);
        int64_t taken = MIN(heap->resident_bytes - heap->resident_free_bytes, resident);
        int64_t objects = MIN(heap->used_bytes, taken);

        row->own_heap.kind = heap->kind->name;
        row->own_heap.object_bytes += objects;
        row->own_heap.free_bytes += resident - taken;
        row->own_heap.overhead_bytes += taken - objects;
    }
}

void report_add_own_heaps(struct report *report, const struct residency *residency,
                          struct categories *categories)
{
    struct own_heap *heaps = arena_alloc(&report->arena, report->categories.count, sizeof(*heaps));

    report->own_heaps = heaps;
    vec_for_each (row, &report->categories) {
        struct own_heap heap = residency->categories[categories_id(categories, row->name)].own_heap;

        heap.category = row->name;
        if (heap.kind)
            heaps[report->own_heap_count++] = heap;
    }
}
