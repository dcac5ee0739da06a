#include "nmtbpf/model/heap_summary.h"

#include <math.h>

#define NEGLIGIBLE_BYTES (1 << 20)
#define ALWAYS_NOTABLE_BYTES (256 << 20)
#define NOTABLE_PERCENT 10

double heap_footprint(const struct size_rounding *rounding, double bytes, double count)
{
    if (count <= 0)
        return 0;

    double size = bytes / count, whole = round(size), step = rounding->step;

    if (rounding->classes_per_doubling && whole <= rounding->least)
        step = rounding->least;
    else if (rounding->classes_per_doubling)
        step = MAX(exp2(ceil(log2(whole)) - 1) / rounding->classes_per_doubling, step);

    /* Blocks of several sizes, whose mean is seldom whole, are rounded up by half a step. */
    double rounded = fabs(size - whole) < 1e-6 ? step * ceil((whole + rounding->header) / step)
                                               : size + rounding->header + step / 2;

    return count * MAX(rounded, MAX(rounding->least, step));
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

bool heap_is_share(const struct heap_summary *heap, int64_t bytes, int percent)
{
    return bytes >= MAX(NEGLIGIBLE_BYTES, heap->kind->ordinary_bytes) &&
           bytes >= heap->resident_bytes / 100 * percent;
}

bool heap_is_notable(const struct heap_summary *heap, int64_t bytes)
{
    return bytes >= ALWAYS_NOTABLE_BYTES || heap_is_share(heap, bytes, NOTABLE_PERCENT);
}

struct heap_set *heap_set_create(void)
{
    struct heap_set *set = mem_alloc(1, sizeof(*set));

    set->listing_doubt_bytes = FIGURE_UNKNOWN;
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
    vec_for_each (array, &set->arrays)
        free(*array);
    vec_free(&set->arrays);
    vec_free(&set->heaps);
    vec_free(&set->refusals);
    vec_free(&set->malloc_ranges);
    vec_free(&set->whole_ranges);
    vec_free(&set->listing.sites);
    vec_free(&set->listing.categories);
    table_release(&set->homes);
    arena_release(&set->arena);
    free(set);
}

const struct heap_summary *heap_set_find(const struct heap_set *set, const struct heap_kind *kind)
{
    for (size_t i = 0; set && i < set->heaps.count; i++) {
        if (set->heaps.items[i].kind == kind)
            return &set->heaps.items[i];
    }
    return NULL;
}
