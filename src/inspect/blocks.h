/* Numbers the used blocks of a walk by address, and finds the one that a pointer leads into. That
 * takes four bytes a block and four a page. */
#pragma once

#include "nmtbpf/base/search.h"
#include "nmtbpf/model/heap_summary.h"

#define NO_BLOCK UINT32_MAX
#define WORD_BYTES 8

/* Programs that tag their pointers use the bits above these. */
#define ADDRESS_BITS 48
#define ADDRESS_MASK ((1ULL << ADDRESS_BITS) - 1)
#define ZONE_SHIFT 32
#define WORDS_OF_HUGE ((1 << 23) - 1)

/* For an array that is visited at random, where huge pages save most of the time. */
#define vec_reserve_large(vec, needed)                                                             \
    (vec_reserve(vec, needed), prefer_huge_pages((vec)->items, (needed) * sizeof(*(vec)->items)))

void prefer_huge_pages(void *array, size_t bytes);

struct packed_block {
    uint32_t word : 9;   /* where in its page it starts */
    uint32_t words : 23; /* with its header; or WORDS_OF_HUGE */
};

/* One region of a heap. */
struct span {
    uint64_t start, end;
    uint32_t *first; /* for each page and one more: the first block that starts there or later */
    uint32_t header_bytes;
    const struct heap_summary *heap;
};

struct block_index {
    VEC(struct span) spans; /* by address */
    VEC(struct packed_block) blocks;
    struct table huge_sizes; /* by number */
    uint64_t bytes;
    uint64_t lowest; /* less than this is a number, and no address */

    /* The zones of 4 GB that have a span or are next to one, in which new blocks are likely. */
    uint8_t zones[(1 << (ADDRESS_BITS - ZONE_SHIFT)) / 8];
};

struct used_block {
    uint32_t number; /* NO_BLOCK if there is none */
    uint64_t address;
    uint64_t usable;
    const struct span *span; /* also for an address in free memory; else NULL */
};

/* `wanted` picks among the used blocks, and may be NULL. The set must outlast the index, and loses
 * its lists of blocks. */
void block_index_fill(struct block_index *index, struct heap_set *set,
                      bool (*wanted)(void *context, uint64_t address, uint64_t usable),
                      void *context);
void block_index_release(struct block_index *index);
/* How many blocks the set lists as used. */
size_t heap_set_used_count(const struct heap_set *set);

struct used_block block_index_get(const struct block_index *index, uint32_t number);
/* Of a block that starts on a page before `page`. */
uint64_t span_page_of(const struct span *span, uint32_t number, uint64_t page);

/* With its header. */
static inline uint64_t block_bytes(const struct block_index *index, uint32_t number)
{
    uint64_t words = index->blocks.items[number].words;

    return words < WORDS_OF_HUGE ? words * WORD_BYTES
                                 : (uintptr_t)table_get(&index->huge_sizes, number);
}

static inline struct used_block block_on_page(const struct block_index *index,
                                              const struct span *span, uint32_t number,
                                              uint64_t page)
{
    uint64_t address =
        span->start + page * HEAP_PAGE_BYTES + index->blocks.items[number].word * WORD_BYTES;

    return (struct used_block){
        number, address, MIN(block_bytes(index, number) - span->header_bytes, span->end - address),
        span};
}

/* Most words that are no pointers fail this. */
static inline bool block_index_is_near(const struct block_index *index, uint64_t word)
{
    uint64_t zone = (word & ADDRESS_MASK) >> ZONE_SHIFT;

    return (index->zones[zone / 8] >> (zone % 8) & 1) && (word & ADDRESS_MASK) >= index->lowest;
}

static inline const struct span *block_index_span(const struct block_index *index, uint64_t address)
{
    size_t after =
        count_starts_up_to(index->spans.items, index->spans.count, sizeof(struct span), address);

    return after && address < index->spans.items[after - 1].end ? &index->spans.items[after - 1]
                                                                : NULL;
}

/* The blocks of a page are mostly of like sizes, so this is mostly at the one with the address. */
static inline uint32_t span_guess(const struct span *span, uint64_t address)
{
    const uint32_t *first = &span->first[(address - span->start) / HEAP_PAGE_BYTES];

    return first[0] + (first[1] - first[0]) * (address % HEAP_PAGE_BYTES) / HEAP_PAGE_BYTES;
}

/* `span` has the address, or is NULL. */
static inline struct used_block block_in_span(const struct block_index *index,
                                              const struct span *span, uint64_t address)
{
    const struct used_block none = {NO_BLOCK, .span = span};

    if (!span)
        return none;

    const struct packed_block *blocks = index->blocks.items;
    uint64_t page = (address - span->start) / HEAP_PAGE_BYTES;
    uint32_t word = address % HEAP_PAGE_BYTES / WORD_BYTES;
    uint32_t low = span->first[page], high = span->first[page + 1];
    uint32_t after = span_guess(span, address);

    while (after < high && blocks[after].word <= word)
        after++;
    while (after > low && blocks[after - 1].word > word)
        after--;
    if (after == span->first[0])
        return none;

    struct used_block found = block_on_page(
        index, span, after - 1, after > low ? page : span_page_of(span, after - 1, page));

    return address - found.address < found.usable ? found : none;
}

static inline struct used_block block_index_find(const struct block_index *index, uint64_t address)
{
    return block_in_span(index, block_index_span(index, address), address);
}

struct block_cursor {
    size_t span;
    uint64_t page;
    uint32_t number;
};

static inline bool block_index_next(const struct block_index *index, struct block_cursor *at,
                                    struct used_block *block)
{
    if (at->number == index->blocks.count)
        return false;
    for (;; at->span++, at->page = 0) {
        const struct span *span = &index->spans.items[at->span];
        uint64_t pages = (span->end - span->start) / HEAP_PAGE_BYTES;

        while (at->page < pages && span->first[at->page + 1] <= at->number)
            at->page++;
        if (at->page < pages) {
            *block = block_on_page(index, span, at->number++, at->page);
            return true;
        }
    }
}

/* `block` is a variable of the caller's. */
#define for_each_block(block, index)                                                               \
    for (struct block_cursor cursor_ = {0}; block_index_next(index, &cursor_, &(block));)
