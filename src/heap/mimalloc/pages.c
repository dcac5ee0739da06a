/* Which blocks of a page are free. */
#include "mimalloc.h"

/* Reading so many links one by one costs as much as copying a slice. */
#define LINKS_PER_COPY 8
#define LINK_WORK 16
/* Free memory that is absent for so long a stretch is only address space. */
#define RESERVED_BYTES (2 << 20)

static bool is_block(const struct mimalloc_page *page, uint64_t address, uint64_t *index)
{
    uint64_t offset = address - page->slab.first;

    *index = offset / page->slab.block_size;
    return *index < page->capacity && offset % page->slab.block_size == 0;
}

bool mimalloc_page_checks_out(const struct mimalloc_page *page)
{
    const struct slab_layout *slab = &page->slab;
    uint64_t skipped = slab->first - slab->start, index;

    if (!slab->block_size || (slab->block_size | slab->first) % UNIT_BYTES || !slab->count ||
        skipped > slab->size || slab->count > (slab->size - skipped) / slab->block_size ||
        page->capacity > slab->count || page->used > page->capacity)
        return false;
    for (int i = 0; i < LIST_COUNT; i++) {
        if (page->lists[i] && !is_block(page, page->lists[i], &index))
            return false;
    }
    return true;
}

/* False unless it is a block that was taken for used. */
static bool mark_free(struct mimalloc_walk *mi, const struct mimalloc_page *page, uint64_t block)
{
    uint64_t index;

    if (!is_block(page, block, &index) || bit_at(mi->free_bits, index))
        return false;
    mi->free_bits[index / 64] |= 1ULL << index % 64;
    return true;
}

/* Returns its length. */
static uint64_t follow(struct mimalloc_walk *mi, const struct mimalloc_page *page, uint64_t block,
                       bool *is_copied)
{
    uint64_t bytes = page->capacity * page->slab.block_size, count = 0;

    for (uint64_t next; block && mark_free(mi, page, block); block = next) {
        bool is_long = ++count == LINKS_PER_COPY ||
                       (count == 1 && page->capacity - page->used >= LINKS_PER_COPY);

        if (is_long && !*is_copied && bytes <= sizeof(mi->copy))
            *is_copied = reader_copy(mi->reader, page->slab.first, mi->copy, bytes);
        if (*is_copied)
            next = mi->copy[(block - page->slab.first) / 8];
        else if (!reader_copy(mi->reader, block, &next, sizeof(next)))
            break;
    }
    reader_spend(mi->reader, count * LINK_WORK);
    return count;
}

static uint64_t mark_delayed(struct mimalloc_walk *mi, const struct mimalloc_page *page)
{
    uint64_t last = page->slab.first + (page->slab.count - 1) * page->slab.block_size, count = 0;

    for (uint64_t slice = page->slab.first / SLICE_BYTES;
         mi->delayed.count && slice <= last / SLICE_BYTES; slice++)
        count += mark_free(mi, page, (uintptr_t)table_get(&mi->delayed, slice));
    return count;
}

/* The lists are `missing` blocks away from the page's own count. */
static void note_doubt(struct mimalloc_walk *mi, const struct mimalloc_page *page, uint64_t missing)
{
    struct heap_summary *summary = slab_heap_summary(mi->heap);
    uint64_t head;

    if (mi->reader->met_swap)
        return;
    summary->drift_bytes += (int64_t)(missing * page->slab.block_size);
    summary->changing |= !reader_copy(mi->reader, page->lists_at, &head, sizeof(head)) ||
                         head != page->lists[LIST_FREE];
}

bool mimalloc_add_page(struct mimalloc_walk *mi, const struct mimalloc_page *page)
{
    const struct heap_walk_options *options = mi->walk->options;
    uint64_t listed = page->capacity - page->used, found = 0;
    bool is_copied = false, is_exact = !options->roughly || !listed;

    memset(mi->free_bits, 0, (page->slab.count + 63) / 64 * sizeof(uint64_t));

    uint64_t returned =
        follow(mi, page, page->lists[LIST_OTHER_THREADS], &is_copied) + mark_delayed(mi, page);
    uint64_t used = page->used - MIN(returned, page->used);

    if (!used)
        return false;
    for (int i = LIST_FREE; is_exact && i <= LIST_LOCAL; i++)
        found += follow(mi, page, page->lists[i], &is_copied);
    if (is_exact && found != listed) {
        note_doubt(mi, page, distance(found, listed));
        is_exact = options->list_blocks;
    }

    struct slab *slab = is_exact ? slab_heap_add(mi->heap, page->slab)
                                 : slab_heap_add_counted(mi->heap, page->slab, used);

    if (slab && is_exact) {
        slab_free_bits(mi->heap, slab, mi->free_bits);
        slab_free_from(mi->heap, slab, page->capacity);
    }
    mi->page_bytes += page->slab.size;
    slab_heap_summary(mi->heap)->changing |= !slab;
    return true;
}

void mimalloc_add_unwalked(struct mimalloc_walk *mi, uint64_t start, uint64_t end, bool changed)
{
    mi->unwalked_bytes += end - start;
    slab_heap_add_piece(mi->heap, PIECE_UNWALKED, start, end - start);
    slab_heap_summary(mi->heap)->changing |= changed;
}

void mimalloc_add_free(struct mimalloc_walk *mi, enum piece_kind kind, uint64_t start, uint64_t end)
{
    for (uint64_t at = start; at < end && !mi->reader->failure;) {
        uint64_t present = reader_skip_absent(mi->reader, at, end);

        present = present < end ? MAX(at, align_down(present, SLICE_BYTES)) : end;
        if (present - at >= RESERVED_BYTES) {
            slab_heap_add_piece(mi->heap, kind, start, at - start);
            slab_heap_reserve(mi->heap, at, present - at);
            start = present;
        }
        at = present + SLICE_BYTES;
    }
    slab_heap_add_piece(mi->heap, kind, start, end - start);
}
