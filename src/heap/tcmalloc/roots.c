/* Finds tcmalloc's variables, which are hidden even where it has symbols. Each is known by its
 * shape and checked against the one before: the sizes, the central lists, a span on one of those,
 * the map that leads to that span, and the totals after the map. */
#include "../variables.h"
#include "tcmalloc.h"

#define LARGEST_CLASS_BYTES (256 << 10)
#define MIN_CLASSES 32
#define FIRST_TWO_SIZES (8 | 16ULL << 32)
#define MIN_PAGE_SHIFT 12
#define MAX_PAGE_SHIFT 18
/* Free spans of each length up to this have a pair of lists. */
#define LISTED_SPAN_BYTES (1 << 20)

static bool read_size_map(struct tcmalloc_heap *heap, uint64_t address)
{
    const uint32_t *sizes = heap->map.sizes;
    unsigned count = 1;

    if (!reader_copy(&heap->walk->reader, address, &heap->map, sizeof(heap->map)))
        return false;
    while (count < MAX_SIZE_CLASSES && sizes[count] > sizes[count - 1] &&
           sizes[count] % UNIT_BYTES == 0 && heap->map.batch_lengths[count])
        count++;
    heap->class_count = count;
    return count >= MIN_CLASSES && sizes[count - 1] == LARGEST_CLASS_BYTES;
}

static uint64_t find_size_map(struct tcmalloc_heap *heap)
{
    for_each_variable (slot, value, &heap->walk->reader, heap->roots->data) {
        uint64_t address = slot - offsetof(struct size_map, sizes[1]);

        if (value == FIRST_TWO_SIZES && read_size_map(heap, address))
            return address;
    }
    return 0;
}

static bool is_list_head(const struct span *span)
{
    return !span->first_page && !span->pages && span->next && span->previous;
}

static bool are_central_lists(struct tcmalloc_heap *heap, uint64_t address)
{
    struct central_list list;

    for (uint64_t i = 1; i < heap->class_count; i++) {
        if (!reader_copy(&heap->walk->reader, address + i * sizeof(list), &list, sizeof(list)) ||
            list.size_class != i || !is_list_head(&list.full) || !is_list_head(&list.partial) ||
            list.batch_count > TRANSFER_SLOTS)
            return false;
    }
    return true;
}

/* No span has class 0, so the heads of the first one's lists point to themselves. */
static uint64_t find_central_lists(struct tcmalloc_heap *heap)
{
    for_each_variable (slot, value, &heap->walk->reader, heap->roots->data) {
        uint64_t address = value - offsetof(struct central_list, full);

        if (slot == value + offsetof(struct span, next) && are_central_lists(heap, address))
            return address;
    }
    return 0;
}

/* Only one size of page puts a span's free block inside it, or lets its used ones fill it. */
static unsigned page_shift_of(const struct span *span, uint64_t block_size)
{
    for (unsigned shift = MIN_PAGE_SHIFT; shift <= MAX_PAGE_SHIFT; shift++) {
        if (span->free_block ? (span->free_block >> shift) - span->first_page < span->pages
                             : (span->pages << shift) / block_size == span->used)
            return shift;
    }
    return 0;
}

/* After the map come a function, two std::sets, the lists of free spans and the totals. */
static uint64_t find_stats(struct reader *reader, uint64_t page_map, unsigned shift)
{
    const uint64_t set_sizes[] = {48, 24}; /* in libstdc++ and libc++ */
    uint64_t map_end = page_map + page_map_bytes(shift);
    size_t count = 2 * (size_t)(LISTED_SPAN_BYTES >> shift);
    AUTO_FREE struct span *heads = mem_alloc(count, sizeof(*heads));

    for (size_t i = 0; i < ARRAY_SIZE(set_sizes); i++) {
        uint64_t lists = map_end + sizeof(uint64_t) + 2 * set_sizes[i];
        uint64_t stats = lists + count * sizeof(*heads), system_bytes = fresh_word(reader, stats);
        bool fits = system_bytes && system_bytes % (1 << shift) == 0 &&
                    reader_copy(reader, lists, heads, count * sizeof(*heads));

        for (size_t j = 0; fits && j < count; j++)
            fits = is_list_head(&heads[j]);
        if (fits)
            return stats;
    }
    return 0;
}

static void find_page_map(struct reader *reader, struct tcmalloc_roots *roots, uint64_t span,
                          uint64_t page)
{
    unsigned bits = leaf_bits(roots->page_shift);

    for_each_variable (slot, leaf, reader, roots->data) {
        if (!points_outside(reader, roots->data, leaf) ||
            fresh_word(reader, leaf + page % (1 << bits) * sizeof(span)) != span)
            continue;
        roots->page_map = slot - (page >> bits) * sizeof(leaf);
        roots->stats = find_stats(reader, roots->page_map, roots->page_shift);
        if (roots->stats)
            return;
    }
}

static bool read_first_span(struct tcmalloc_heap *heap, unsigned size_class, uint64_t *address,
                            struct span *span)
{
    struct reader *reader = &heap->walk->reader;
    struct central_list list;
    uint64_t at = heap->roots->central_lists + size_class * sizeof(list);

    if (!reader_copy(reader, at, &list, sizeof(list)))
        return false;
    *address = list.full.next == at + offsetof(struct central_list, full) ? list.partial.next
                                                                          : list.full.next;
    return reader_copy(reader, *address, span, sizeof(*span)) && span->size_class == size_class &&
           span->location == SPAN_IN_USE && span->pages;
}

bool tcmalloc_find_roots(struct tcmalloc_heap *heap)
{
    struct tcmalloc_roots *roots = heap->roots;

    if (roots->stats)
        return read_size_map(heap, roots->size_map);
    roots->size_map = find_size_map(heap);
    roots->central_lists = roots->size_map ? find_central_lists(heap) : 0;
    /* A span may be given up while the map is sought. */
    for (unsigned i = 1, attempts = 0;
         roots->central_lists && !roots->stats && i < heap->class_count && attempts < WALK_ATTEMPTS;
         i++) {
        struct span span;
        uint64_t address;

        if (!read_first_span(heap, i, &address, &span))
            continue;
        roots->page_shift = page_shift_of(&span, heap->map.sizes[i]);
        if (roots->page_shift) {
            find_page_map(&heap->walk->reader, roots, address, span.first_page);
            attempts++;
        }
    }
    return roots->stats;
}
