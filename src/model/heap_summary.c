#include "nmtbpf/model/heap_summary.h"

const char *heap_kind_name(enum heap_kind kind)
{
    static const char *const names[] = {
        [HEAP_GLIBC] = "glibc",
        [HEAP_BOOST] = "boost-rbtree",
        [HEAP_TRACKED] = "tracked",
    };

    return names[kind];
}

int64_t heap_size(const struct heap_summary *heap)
{
    const int64_t parts[] = {heap->used_bytes, heap->free_bytes, heap->overhead_bytes,
                             heap->unwalked_bytes};
    int64_t size = 0;

    /* A loaded report may hold any figure. */
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        if (parts[i] > 0 && __builtin_add_overflow(size, parts[i], &size))
            return INT64_MAX;
    }
    return size;
}

size_t heap_page_count(const struct heap_summary *heap)
{
    size_t count = 0;

    for (size_t i = 0; i < heap->region_count; i++)
        count += heap->regions[i].page_count;
    return count;
}

static int compare_with_address(const void *key, const void *element)
{
    uint64_t address = *(const uint64_t *)key;
    const struct heap_region *region = element;

    if (address < region->start)
        return -1;
    return (address - region->start) / HEAP_PAGE_BYTES >= region->page_count;
}

const uint8_t *heap_page_at(const struct heap_summary *heap, uint64_t address)
{
    if (!heap->region_count)
        return NULL;

    const struct heap_region *region =
        bsearch(&address, heap->regions, heap->region_count, sizeof(*region), compare_with_address);

    return region ? &region->pages[(address - region->start) / HEAP_PAGE_BYTES] : NULL;
}

struct heap_set *heap_set_create(void)
{
    struct heap_set *set = mem_alloc(1, sizeof(*set));

    set->tracked_padding_bytes = FIGURE_UNKNOWN;
    set->tracked_count = FIGURE_UNKNOWN;
    set->references = 1;
    return set;
}

struct heap_set *heap_set_retain(struct heap_set *set)
{
    set->references++;
    return set;
}

void heap_set_release(struct heap_set *set)
{
    if (!set || --set->references > 0)
        return;
    vec_for_each (pages, &set->page_arrays)
        free(*pages);
    vec_free(&set->page_arrays);
    vec_free(&set->heaps);
    vec_free(&set->refusals);
    vec_free(&set->malloc_ranges);
    arena_release(&set->arena);
    free(set);
}

const struct heap_summary *heap_set_find(const struct heap_set *set, enum heap_kind kind)
{
    for (size_t i = 0; set && i < set->heaps.count; i++) {
        if (set->heaps.items[i].kind == kind)
            return &set->heaps.items[i];
    }
    return NULL;
}
