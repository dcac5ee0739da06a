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
    tally_cover(tally, tally->start, start);
    tally_cover(tally, end, tally->end);
}

void tally_release(struct tally *tally)
{
    free(tally->cells);
    tally->cells = NULL;
}

static struct page_cell *cell_at(struct tally *tally, uint64_t address)
{
    return &tally->cells[(address - tally->start) / HEAP_PAGE_BYTES];
}

static int grains_in_use(struct page_cell cell)
{
    return cell.grains == CELL_HELD ? 0 : cell.grains;
}

/* Clamped, since blocks that were read at different moments may overlap. */
static inline void change_range(struct tally *tally, uint64_t start, uint64_t end, int sign)
{
    while (start < end) {
        uint64_t stop = MIN(end, align_down(start, HEAP_PAGE_BYTES) + HEAP_PAGE_BYTES);
        struct page_cell *cell = cell_at(tally, start);
        int grains = grains_in_use(*cell) + sign * (int)(stop / GRAIN - start / GRAIN);

        cell->grains = MAX(0, MIN(grains, PAGE_GRAINS));
        start = stop;
    }
}

void tally_cover(struct tally *tally, uint64_t start, uint64_t end)
{
    change_range(tally, start, end, 1);
}

void tally_add_block(struct tally *tally, uint64_t start, uint64_t size)
{
    struct page_cell *cell = cell_at(tally, start), was = *cell;

    /* Most blocks lie within one page, and this is the inner loop of every walk. */
    if (start % HEAP_PAGE_BYTES + size <= HEAP_PAGE_BYTES &&
        was.grains + size / GRAIN <= PAGE_GRAINS) {
        *cell = (struct page_cell){was.grains + size / GRAIN, was.starts + 1};
        return;
    }
    change_range(tally, start, start + size, 1);
    cell->starts += size <= SMALL_BLOCK_BYTES;
}

void tally_remove_block(struct tally *tally, uint64_t start, uint64_t size)
{
    change_range(tally, start, start + size, -1);
    cell_at(tally, start)->starts -= size <= SMALL_BLOCK_BYTES;
}

void tally_hold(struct tally *tally, uint64_t start, uint64_t end)
{
    for (uint64_t at = align_down(start, HEAP_PAGE_BYTES); at < end; at += HEAP_PAGE_BYTES) {
        if (!cell_at(tally, at)->grains)
            cell_at(tally, at)->grains = CELL_HELD;
    }
}

void draft_init(struct heap_draft *draft, enum heap_kind kind, const char *name)
{
    *draft = (struct heap_draft){.summary = {.kind = kind, .name = name}, .started_ms = now_ms()};
}

void draft_release(struct heap_draft *draft)
{
    vec_for_each (tally, &draft->tallies)
        tally_release(tally);
    vec_free(&draft->tallies);
}

static struct heap_size_class *class_of(struct heap_draft *draft, uint64_t size)
{
    return &draft->summary.sizes[MIN(63 - __builtin_clzll(size | 1), HEAP_SIZE_CLASSES - 1)];
}

void draft_count_used(struct heap_draft *draft, uint64_t size)
{
    struct heap_size_class *class = class_of(draft, size);

    class->used_count++;
    class->used_bytes += (int64_t)size;
    draft->summary.used_count++;
    draft->summary.used_bytes += (int64_t)size;
}

void draft_count_free(struct heap_draft *draft, uint64_t size)
{
    struct heap_size_class *class = class_of(draft, size);

    class->free_count++;
    class->free_bytes += (int64_t)size;
    draft->summary.free_count++;
    draft->summary.free_bytes += (int64_t)size;
    draft->summary.largest_free_bytes = MAX(draft->summary.largest_free_bytes, (int64_t)size);
}

bool draft_recount_as_free(struct heap_draft *draft, uint64_t size)
{
    struct heap_size_class *class = class_of(draft, size);

    if (!class->used_count || class->used_bytes < (int64_t)size)
        return false;
    class->used_count--;
    class->used_bytes -= (int64_t)size;
    draft->summary.used_count--;
    draft->summary.used_bytes -= (int64_t)size;
    draft_count_free(draft, size);
    return true;
}

/* The first page of the wholly free run that ends the tally. */
static size_t free_tail(const struct tally *tally, size_t pages)
{
    while (pages && !tally->cells[pages - 1].grains)
        pages--;
    return pages;
}

/* `before` is the previous page, from which a small block may reach into this one. */
static void count_resident_page(struct heap_summary *heap, struct page_cell cell,
                                struct page_cell before, bool stranded)
{
    int grains = grains_in_use(cell), unused = HEAP_PAGE_BYTES - grains * GRAIN;

    heap->resident_bytes += HEAP_PAGE_BYTES;
    heap->resident_free_bytes += unused;
    if (!cell.grains) {
        *(stranded ? &heap->stranded_bytes : &heap->reclaimable_bytes) += HEAP_PAGE_BYTES;
    } else if (grains && grains <= PAGE_GRAINS / 2 && (cell.starts || before.starts)) {
        heap->pinned_bytes += unused;
        heap->pinning_count += cell.starts;
    }
}

/* Page i is written over half of cell i / 2, which has been read by then. */
static uint8_t *finish_tally(struct tally *tally, struct reader *reader, struct heap_summary *heap)
{
    size_t count = (tally->end - tally->start) / HEAP_PAGE_BYTES;
    size_t stranded_from = tally->tail_stays ? free_tail(tally, count) : count;
    uint8_t *pages = (uint8_t *)tally->cells;
    uint64_t next_present = reader_skip_absent(reader, tally->start, tally->end);
    struct page_cell before = {0};

    for (size_t i = 0; i < count && !reader->failure; i++) {
        struct page_cell cell = tally->cells[i];
        uint64_t address = tally->start + i * HEAP_PAGE_BYTES;
        uint8_t page = (grains_in_use(cell) * 100 + PAGE_GRAINS - 1) / PAGE_GRAINS;

        if (address == next_present) {
            if (reader_page_state(reader, address) == PAGE_RESIDENT) {
                page |= HEAP_PAGE_RESIDENT;
                count_resident_page(heap, cell, before, i >= stranded_from);
            }
            next_present = reader_skip_absent(reader, address + HEAP_PAGE_BYTES, tally->end);
        }
        /* Not writing zeros keeps the empty stretches of a sparse segment out of our own memory. */
        if (pages[i] != page)
            pages[i] = page;
        before = cell;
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

        vec_push(&set->page_arrays, pages);
        regions[heap->region_count++] =
            (struct heap_region){tally->start, arena_strdup(&set->arena, tally->label), pages,
                                 (tally->end - tally->start) / HEAP_PAGE_BYTES};
    }
    heap->regions = regions;
    heap->name = text_clean(arena_strdup(&set->arena, heap->name));
    heap->from_file = reader->source->is_file;
    heap->walk_ms = now_ms() - draft->started_ms;
    vec_push(&set->heaps, *heap);
}
