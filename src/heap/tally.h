/* Adds blocks up: by page in a tally, and by size in the summary. */
#pragma once

#include "reader.h"

/* Blocks start and end on multiples of this. */
#define UNIT_BYTES 8
#define PAGE_UNITS (HEAP_PAGE_BYTES / UNIT_BYTES)

/* Two bytes a page, in which blocks may be added and taken away in any order. */
struct page_cell {
    uint16_t units : 10; /* in use; or CELL_HELD */
    uint16_t starts : 6; /* small blocks that start here; the tally has what this carries over */
};

/* No block uses the page, yet the allocator would not give it back. */
#define CELL_HELD 1023
#define STARTS_PER_CARRY 64

struct tally {
    uint64_t start, end; /* page-aligned */
    struct page_cell *cells;
    uint8_t *carries; /* a byte a page, which takes no memory until a page has 64 blocks */
    VEC(struct heap_block) blocks;
    const char *label;
    bool tail_stays; /* the kind's remedy leaves the free pages at its end */
};

/* Covers the pages of [start, end). What lies outside that on the first and last counts as used. */
void tally_init(struct tally *tally, uint64_t start, uint64_t end, const char *label);
void tally_release(struct tally *tally);

/* Ranges lie within the tally. */
void tally_cover(struct tally *tally, uint64_t start, uint64_t end);
void tally_add_any_block(struct tally *tally, uint64_t start, uint64_t size);
/* Copies the pages that both have. */
void tally_copy(struct tally *to, const struct tally *from);
/* Marks as held those of the range's pages that are free. */
void tally_hold(struct tally *tally, uint64_t start, uint64_t end);

/* A summary with nothing counted yet, and the regions that it will have. */
struct heap_draft {
    struct heap_summary summary;
    VEC(struct tally) tallies; /* without overlaps */
    int64_t class_bytes[SIZE_CLASSES];
    int64_t started_ms;
    bool lists_blocks;
};

void draft_init(struct heap_draft *draft, const struct heap_kind *kind, const char *name,
                const struct heap_walk_options *options);
void draft_release(struct heap_draft *draft);
void draft_list(const struct heap_draft *draft, struct tally *tally, uint64_t start, uint64_t size,
                bool is_free);
/* Counts a block, header and all, and lists it. A tally takes its blocks by address. */
void draft_add_free(struct heap_draft *draft, struct tally *tally, uint64_t start, uint64_t size);
/* Counts blocks of one size, for a caller that covers their pages and lists them. */
void draft_count_many(struct heap_draft *draft, uint64_t size, uint64_t used, uint64_t unused);
/* Frees a block that was added as used, and is found in a cache. False if there was none like it.
 */
bool draft_turn_free(struct heap_draft *draft, struct tally *tally, uint64_t start, uint64_t size);
/* Joins the tallies with residency, shrinks them to a byte a page and hands them to the set. */
void draft_finish(struct heap_draft *draft, struct reader *reader, struct heap_set *set);

/* What follows is the inner loop of every walk, and so is inline. */

static inline struct page_cell *cell_at(struct tally *tally, uint64_t address)
{
    return &tally->cells[(address - tally->start) / HEAP_PAGE_BYTES];
}

static inline void tally_add_block(struct tally *tally, uint64_t start, uint64_t size)
{
    struct page_cell *cell = cell_at(tally, start), was = *cell;

    /* Most blocks lie within one page. */
    if (start % HEAP_PAGE_BYTES + size <= HEAP_PAGE_BYTES &&
        was.units + size / UNIT_BYTES <= PAGE_UNITS && was.starts < STARTS_PER_CARRY - 1)
        *cell = (struct page_cell){was.units + size / UNIT_BYTES, was.starts + 1};
    else
        tally_add_any_block(tally, start, size);
}

static inline struct heap_size_class *class_of(struct heap_draft *draft, uint64_t size)
{
    return &draft->summary.sizes[MIN(63 - __builtin_clzll(size | 1), HEAP_SIZE_CLASSES - 1)];
}

/* Counts a block by its size alone, for a caller that covers its pages and lists it. */
static inline void draft_count_used(struct heap_draft *draft, uint64_t size)
{
    struct heap_size_class *class = class_of(draft, size);

    class->used_count++;
    class->used_bytes += (int64_t)size;
    draft->class_bytes[size_class(size)] += (int64_t)size;
    draft->summary.used_count++;
    draft->summary.used_bytes += (int64_t)size;
}

/* Like draft_add_free. */
static inline void draft_add_used(struct heap_draft *draft, struct tally *tally, uint64_t start,
                                  uint64_t size)
{
    draft_count_used(draft, size);
    tally_add_block(tally, start, size);
    if (draft->lists_blocks)
        draft_list(draft, tally, start, size, false);
}
