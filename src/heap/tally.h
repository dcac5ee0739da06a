/* Adds blocks up: by page in a tally, and by size in the summary. */
#pragma once

#include "reader.h"

/* Blocks start and end on multiples of this. */
#define GRAIN 16
#define PAGE_GRAINS (HEAP_PAGE_BYTES / GRAIN)

/* Two bytes a page, in which blocks may be added and taken away in any order. */
struct page_cell {
    uint16_t grains : 9; /* in use; or CELL_HELD */
    uint16_t starts : 7; /* small blocks that start here; it wraps only on a full page */
};

/* No block uses the page, yet the allocator would not give it back. */
#define CELL_HELD 511

struct tally {
    uint64_t start, end; /* page-aligned */
    struct page_cell *cells;
    const char *label;
    bool tail_stays; /* malloc_trim leaves the free pages at its end */
};

/* Covers the pages of [start, end). What lies outside that on the first and last counts as used. */
void tally_init(struct tally *tally, uint64_t start, uint64_t end, const char *label);
void tally_release(struct tally *tally);

/* Ranges lie within the tally. */
void tally_cover(struct tally *tally, uint64_t start, uint64_t end);
void tally_add_block(struct tally *tally, uint64_t start, uint64_t size);
void tally_remove_block(struct tally *tally, uint64_t start, uint64_t size);
/* Marks as held those of the range's pages that are free. */
void tally_hold(struct tally *tally, uint64_t start, uint64_t end);

/* A summary with nothing counted yet, and the regions that it will have. */
struct heap_draft {
    struct heap_summary summary;
    VEC(struct tally) tallies; /* without overlaps */
    int64_t started_ms;
};

void draft_init(struct heap_draft *draft, enum heap_kind kind, const char *name);
void draft_release(struct heap_draft *draft);
void draft_count_used(struct heap_draft *draft, uint64_t size);
void draft_count_free(struct heap_draft *draft, uint64_t size);
/* Moves a block that was counted as used to the free ones. False if there was none like it. */
bool draft_recount_as_free(struct heap_draft *draft, uint64_t size);
/* Joins the tallies with residency, shrinks them to a byte a page and hands them to the set. */
void draft_finish(struct heap_draft *draft, struct reader *reader, struct heap_set *set);
