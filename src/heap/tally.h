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
void tally_add_block(struct tally *tally, uint64_t start, uint64_t size);
/* Copies the pages that both have. */
void tally_copy(struct tally *to, const struct tally *from);
/* Marks as held those of the range's pages that are free. */
void tally_hold(struct tally *tally, uint64_t start, uint64_t end);

/* A summary with nothing counted yet, and the regions that it will have. */
struct heap_draft {
    struct heap_summary summary;
    VEC(struct tally) tallies; /* without overlaps */
    int64_t started_ms;
    bool lists_blocks;
};

void draft_init(struct heap_draft *draft, const struct heap_kind *kind, const char *name,
                const struct heap_walk_options *options);
void draft_release(struct heap_draft *draft);
/* Each counts a block, header and all, and lists it. A tally takes its blocks by address. */
void draft_add_used(struct heap_draft *draft, struct tally *tally, uint64_t start, uint64_t size);
void draft_add_free(struct heap_draft *draft, struct tally *tally, uint64_t start, uint64_t size);
/* Frees a block that was added as used, and is found in a cache. False if there was none like it.
 */
bool draft_turn_free(struct heap_draft *draft, struct tally *tally, uint64_t start, uint64_t size);
/* Counts a block by its size alone, for a caller that covers its pages and lists it. */
void draft_count_used(struct heap_draft *draft, uint64_t size);
/* Joins the tallies with residency, shrinks them to a byte a page and hands them to the set. */
void draft_finish(struct heap_draft *draft, struct reader *reader, struct heap_set *set);
