#include "tally.h"

#include "nmtbpf/base/text.h"

#define SMALL_BLOCK_BYTES HEAP_PAGE_BYTES

_Static_assert(sizeof(struct page_cell) == 2, "a walk takes two bytes a page");

void tally_init(struct tally *tally, uint64_t start, uint64_t end, const char *label)
{
    *tally = (struct tally){.start = align_down(start, HEAP_PAGE_BYTES),
                            .end = align_up(end, HEAP_PAGE_BYTES),
                            .label = label};
    tally->cells = mem_alloc((tally->end - tally->start) / HEAP_PAGE_BYTES, sizeof(*tally->cells));
    tally->carries = mem_alloc((tally->end - tally->start) / HEAP_PAGE_BYTES, 1);
    tally_cover(tally, tally->start, start);
    tally_cover(tally, end, tally->end);
}

void tally_release(struct tally *tally)
{
    free(tally->cells);
    free(tally->carries);
    vec_free(&tally->blocks);
    tally->cells = NULL;
    tally->carries = NULL;
}

static int units_in_use(struct page_cell cell)
{
    return cell.units == CELL_HELD ? 0 : cell.units;
}

/* Clamped, since blocks that were read at different moments may overlap. */
static inline void change_range(struct tally *tally, uint64_t start, uint64_t end, int sign)
{
    while (start < end) {
        uint64_t stop = MIN(end, align_down(start, HEAP_PAGE_BYTES) + HEAP_PAGE_BYTES);
        struct page_cell *cell = cell_at(tally, start);
        int units = units_in_use(*cell) + sign * (int)(stop / UNIT_BYTES - start / UNIT_BYTES);

        cell->units = MAX(0, MIN(units, PAGE_UNITS));
        start = stop;
    }
}

void tally_cover(struct tally *tally, uint64_t start, uint64_t end)
{
    change_range(tally, start, end, 1);
}

static inline void change_starts(struct tally *tally, uint64_t start, int sign)
{
    struct page_cell *cell = cell_at(tally, start);
    int starts = cell->starts + sign;

    cell->starts = starts;
    if (starts != cell->starts)
        tally->carries[cell - tally->cells] += sign;
}

void tally_add_any_block(struct tally *tally, uint64_t start, uint64_t size)
{
    change_range(tally, start, start + size, 1);
    change_starts(tally, start, size <= SMALL_BLOCK_BYTES);
}

void tally_copy(struct tally *to, const struct tally *from)
{
    uint64_t start = MAX(to->start, from->start), end = MIN(to->end, from->end);
    size_t into = (start - to->start) / HEAP_PAGE_BYTES, pages = (end - start) / HEAP_PAGE_BYTES;
    size_t skipped = (start - from->start) / HEAP_PAGE_BYTES;

    memcpy(to->cells + into, from->cells + skipped, pages * sizeof(*to->cells));
    memcpy(to->carries + into, from->carries + skipped, pages);
}

void tally_hold(struct tally *tally, uint64_t start, uint64_t end)
{
    for (uint64_t at = align_down(start, HEAP_PAGE_BYTES); at < end; at += HEAP_PAGE_BYTES) {
        if (!cell_at(tally, at)->units)
            cell_at(tally, at)->units = CELL_HELD;
    }
}

void draft_init(struct heap_draft *draft, const struct heap_kind *kind, const char *name,
                const struct heap_walk_options *options)
{
    *draft = (struct heap_draft){.summary = {.kind = kind, .name = name},
                                 .started_ms = now_ms(),
                                 .lists_blocks = options->list_blocks};
}

void draft_release(struct heap_draft *draft)
{
    vec_for_each (tally, &draft->tallies)
        tally_release(tally);
    vec_free(&draft->tallies);
}

void draft_count_many(struct heap_draft *draft, uint64_t size, uint64_t used, uint64_t unused)
{
    struct heap_summary *heap = &draft->summary;
    struct heap_size_class *class = class_of(draft, size);

    class->used_count += (int64_t)used;
    class->used_bytes += (int64_t)(used * size);
    class->free_count += (int64_t)unused;
    class->free_bytes += (int64_t)(unused * size);
    draft->class_bytes[size_class(size)] += (int64_t)(used * size);
    heap->used_count += (int64_t)used;
    heap->used_bytes += (int64_t)(used * size);
    heap->free_count += (int64_t)unused;
    heap->free_bytes += (int64_t)(unused * size);
    if (unused)
        heap->largest_free_bytes = MAX(heap->largest_free_bytes, (int64_t)size);
}

static struct heap_block as_listed(const struct heap_draft *draft, uint64_t start, uint64_t size,
                                   bool is_free)
{
    const struct heap_kind *kind = draft->summary.kind;

    return (struct heap_block){start + kind->payload_offset, size - kind->rounding.header, is_free};
}

void draft_list(const struct heap_draft *draft, struct tally *tally, uint64_t start, uint64_t size,
                bool is_free)
{
    vec_push(&tally->blocks, as_listed(draft, start, size, is_free));
}

void draft_add_free(struct heap_draft *draft, struct tally *tally, uint64_t start, uint64_t size)
{
    draft_count_many(draft, size, 0, 1);
    if (draft->lists_blocks)
        draft_list(draft, tally, start, size, true);
}

static int by_address(const void *left, const void *right)
{
    return COMPARE(((const struct heap_block *)left)->address,
                   ((const struct heap_block *)right)->address);
}

static bool list_as_free(struct tally *tally, struct heap_block wanted)
{
    struct heap_block *block =
        tally->blocks.count
            ? bsearch(&wanted, tally->blocks.items, tally->blocks.count, sizeof(wanted), by_address)
            : NULL;

    if (!block || block->is_free || block->size != wanted.size)
        return false;
    block->is_free = true;
    return true;
}

bool draft_turn_free(struct heap_draft *draft, struct tally *tally, uint64_t start, uint64_t size)
{
    struct heap_size_class *class = class_of(draft, size);

    if (!class->used_count || class->used_bytes < (int64_t)size ||
        (draft->lists_blocks && !list_as_free(tally, as_listed(draft, start, size, true))))
        return false;
    change_range(tally, start, start + size, -1);
    change_starts(tally, start, -(size <= SMALL_BLOCK_BYTES));
    class->used_count--;
    class->used_bytes -= (int64_t)size;
    draft->class_bytes[size_class(size)] -= (int64_t)size;
    draft->summary.used_count--;
    draft->summary.used_bytes -= (int64_t)size;
    draft_count_many(draft, size, 0, 1);
    return true;
}

/* The first page of the wholly free run that ends the tally. */
static size_t free_tail(const struct tally *tally, size_t pages)
{
    while (pages && !tally->cells[pages - 1].units)
        pages--;
    return pages;
}

/* What is returned or pinned is a page of the kernel's, which may be several cells. */
enum page_use {
    PAGE_IS_FREE,
    PAGE_IS_PINNED,
    PAGE_IS_KEPT,
};

static int starts_at(const struct tally *tally, size_t i)
{
    return tally->cells[i].starts + tally->carries[i] * STARTS_PER_CARRY;
}

/* Of the page whose first cell in the tally is `first`. What lies outside the tally counts as used.
 * A small block may reach into the page from the one before it. */
static enum page_use use_of_page(const struct tally *tally, size_t first, uint64_t page_bytes,
                                 int starts_before)
{
    uint64_t start = tally->start + first * HEAP_PAGE_BYTES;
    size_t cells = (MIN(align_up(start + 1, page_bytes), tally->end) - start) / HEAP_PAGE_BYTES;
    uint64_t used = page_bytes - cells * HEAP_PAGE_BYTES;
    int starts = starts_before;
    bool held = false;

    for (size_t i = first; i < first + cells; i++) {
        used += (uint64_t)units_in_use(tally->cells[i]) * UNIT_BYTES;
        held |= tally->cells[i].units == CELL_HELD;
        starts += starts_at(tally, i);
    }
    if (!used)
        return held ? PAGE_IS_KEPT : PAGE_IS_FREE;
    return used <= page_bytes / 2 && starts ? PAGE_IS_PINNED : PAGE_IS_KEPT;
}

static void count_resident_cell(struct heap_summary *heap, struct page_cell cell, int starts,
                                enum page_use use, bool stranded)
{
    int unused = HEAP_PAGE_BYTES - units_in_use(cell) * UNIT_BYTES;

    heap->resident_bytes += HEAP_PAGE_BYTES;
    heap->resident_free_bytes += unused;
    if (use == PAGE_IS_FREE) {
        *(stranded ? &heap->stranded_bytes : &heap->reclaimable_bytes) += HEAP_PAGE_BYTES;
    } else if (use == PAGE_IS_PINNED) {
        heap->pinned_bytes += unused;
        heap->pinning_count += starts;
    }
}

/* Page i is written over half of cell i / 2, which has been read by then. */
static uint8_t *finish_tally(struct tally *tally, struct reader *reader, struct heap_summary *heap)
{
    size_t count = (tally->end - tally->start) / HEAP_PAGE_BYTES;
    size_t stranded_from = tally->tail_stays ? free_tail(tally, count) : count;
    uint8_t *pages = (uint8_t *)tally->cells;
    uint64_t next_present = reader_skip_absent(reader, tally->start, tally->end);
    uint64_t page_bytes = heap_source_page_bytes(reader->source);
    enum page_use use = PAGE_IS_KEPT;
    int starts_before = 0;

    for (size_t i = 0; i < count && !reader->failure; i++) {
        struct page_cell cell = tally->cells[i];
        int starts = starts_at(tally, i);
        uint64_t address = tally->start + i * HEAP_PAGE_BYTES;
        uint8_t page = (units_in_use(cell) * 100 + PAGE_UNITS - 1) / PAGE_UNITS;

        if (address == next_present) {
            if (reader_page_state(reader, address) == PAGE_RESIDENT) {
                page |= HEAP_PAGE_RESIDENT;
                if (!i || address == align_down(address, page_bytes))
                    use = use_of_page(tally, i, page_bytes, starts_before);
                count_resident_cell(heap, cell, starts, use, i >= stranded_from);
            }
            next_present = reader_skip_absent(reader, address + HEAP_PAGE_BYTES, tally->end);
        }
        /* Not writing zeros keeps the empty stretches of a sparse segment out of our own memory. */
        if (pages[i] != page)
            pages[i] = page;
        starts_before = starts;
        if (i % 4096 == 0)
            reader_spend(reader, 4096 * 16);
    }
    tally->cells = NULL;
    return mem_resize(pages, count, 1);
}

static int by_start(const void *left, const void *right)
{
    return COMPARE(((const struct tally *)left)->start, ((const struct tally *)right)->start);
}

void draft_finish(struct heap_draft *draft, struct reader *reader, struct heap_set *set)
{
    struct heap_summary *heap = &draft->summary;
    struct heap_region *regions = arena_alloc(&set->arena, draft->tallies.count, sizeof(*regions));

    vec_sort(&draft->tallies, by_start);
    vec_for_each (tally, &draft->tallies) {
        uint8_t *pages = finish_tally(tally, reader, heap);

        vec_push(&set->arrays, pages);
        vec_push(&set->arrays, tally->blocks.items);
        regions[heap->region_count++] =
            (struct heap_region){tally->start,
                                 arena_strdup(&set->arena, tally->label),
                                 pages,
                                 (tally->end - tally->start) / HEAP_PAGE_BYTES,
                                 tally->blocks.items,
                                 tally->blocks.count};
        tally->blocks.items = NULL;
    }
    heap->regions = regions;
    heap->class_bytes = arena_copy(&set->arena, draft->class_bytes, sizeof(draft->class_bytes));
    heap->name = text_clean(arena_strdup(&set->arena, heap->name));
    heap->from_file = reader->source->is_file;
    heap->walk_ms = now_ms() - draft->started_ms;
    vec_push(&set->heaps, *heap);
}
