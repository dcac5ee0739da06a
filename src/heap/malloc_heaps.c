/* A process may have several mallocs at once. The ledger and the trends take their sum. */
#include "homes.h"

/* A heap is a measure of growth if the walk has missed at most one part in this. */
#define MOST_UNWALKED 50

static size_t count_copies(const struct allocator_list *list, const struct heap_kind *kind)
{
    size_t count = 0;

    for (size_t i = 0; i < list->count; i++)
        count += strcmp(list->items[i].name, kind->allocator) == 0;
    return count;
}

static size_t count_heaps(const struct heap_set *set, const struct heap_kind *kind)
{
    size_t count = 0;

    vec_for_each (heap, &set->heaps)
        count += heap->kind == kind;
    return count;
}

/* A malloc may have no heap until it is first called, which is never where another has replaced it,
 * or where a library carries a choice of them. */
static bool has_all_heaps(const struct heap_set *set, const struct allocator_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        const struct heap_kind *kind = heap_kind_of_allocator(list->items[i].name);

        if (!kind->allocator ||
            (!list->items[i].is_c_library && !count_heaps(set, kind) && !homes_include(set, kind)))
            return false;
    }
    return !set->malloc_refused;
}

static void add_heap(struct heap_sum *sum, const struct heap_summary *heap)
{
    sum->heap_count++;
    sum->used_bytes += heap->used_bytes;
    sum->used_count += heap->used_count;
    sum->header_bytes += heap->header_bytes;
    sum->free_bytes += heap->free_bytes;
    sum->overhead_bytes += heap->overhead_bytes;
    sum->unwalked_bytes += heap->unwalked_bytes;
    sum->resident_bytes += heap->resident_bytes;
    sum->resident_free_bytes += heap->resident_free_bytes;
    sum->absent_overhead_bytes += heap->absent_overhead_bytes;
    sum->partial |= heap->partial;
    sum->changing |= heap->changing;
}

struct malloc_heaps heap_sum_malloc(const struct heap_set *set, const struct allocator_list *probed)
{
    struct malloc_heaps sums = {0};
    int64_t most_blocks = -1;

    if (!set)
        return sums;
    vec_for_each (heap, &set->heaps) {
        if (!heap->kind->allocator)
            continue;
        add_heap(&sums.all, heap);
        sums.walked_at_ms = heap->walked_at_ms;
        /* With more heaps than probed copies, nothing says which of them is the stripped one's. */
        if (count_heaps(set, heap->kind) <= count_copies(probed, heap->kind))
            add_heap(&sums.traced, heap);
        if (heap->used_count > most_blocks) {
            most_blocks = heap->used_count;
            sums.rounding = &heap->kind->rounding;
        }
    }
    sums.none_missing = has_all_heaps(set, probed);
    sums.is_measure = sums.none_missing && sums.traced.heap_count &&
                      sums.traced.unwalked_bytes <= sums.traced.used_bytes / MOST_UNWALKED;
    return sums;
}
