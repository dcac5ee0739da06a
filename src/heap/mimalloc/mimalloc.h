/* mimalloc keeps the blocks of one size in a "page" of whole slices. Version 2 describes its pages
 * at the start of their segment, and version 3 lists them in a map of the address space. */
#pragma once

#include "../homes.h"
#include "../slabs.h"

#define SLICE_BYTES (64ULL << 10)
#define MAX_PAGE_BLOCKS UINT16_MAX
#define MAX_ARENAS 160

struct mimalloc_notes {
    /* Where these variables are in the home's data, or where to start looking for them. */
    uint64_t page_map, arenas, cookie, system;
    unsigned version; /* with two digits for each part, or 0 */
    bool has_page_map, has_least_purge;
    uint64_t foreign_cookies[8]; /* of other copies of mimalloc */
    unsigned foreign_count;
};

struct mimalloc_walk {
    struct walk *walk;
    struct reader *reader;
    const struct heap_home *home;
    struct mimalloc_notes *notes;
    struct slab_heap *heap;
    uint64_t good_pages, bad_pages, page_bytes, unwalked_bytes;
    /* By slice. The first block that another thread frees in a full page waits in its owner's list.
     */
    struct table delayed;
    uint64_t free_bits[MAX_PAGE_BLOCKS / 64 + 1];
    uint64_t copy[SLICE_BYTES / 8];
};

enum {
    LIST_FREE,
    LIST_LOCAL,
    LIST_OTHER_THREADS,
    LIST_COUNT
};

struct mimalloc_page {
    struct slab_layout slab;
    uint64_t capacity; /* the later blocks have never been handed out */
    uint64_t used;     /* with those that other threads have freed */
    uint64_t lists[LIST_COUNT];
    uint64_t lists_at; /* the address of the first list's head */
};

/* The low bits of the head of the other threads' list are flags. */
#define LIST_FLAGS 3ULL

/* A little-endian field of a structure that was copied. */
static inline uint64_t field_at(const void *structure, size_t offset, size_t size)
{
    uint64_t value = 0;

    memcpy(&value, (const char *)structure + offset, size);
    return value;
}

static inline bool bit_at(const uint64_t *bits, uint64_t index)
{
    return bits[index / 64] >> index % 64 & 1;
}

/* pages.c */

/* Whether its figures agree with each other. */
bool mimalloc_page_checks_out(const struct mimalloc_page *page);
/* False if no block is in use. The page is then left to the caller, as free memory. */
bool mimalloc_add_page(struct mimalloc_walk *mi, const struct mimalloc_page *page);
void mimalloc_add_unwalked(struct mimalloc_walk *mi, uint64_t start, uint64_t end, bool changed);
void mimalloc_add_free(struct mimalloc_walk *mi, enum piece_kind kind, uint64_t start,
                       uint64_t end);

/* mimalloc.c */

typedef bool (*word_test)(struct mimalloc_walk *mi, uint64_t address, uint64_t word,
                          uint64_t wanted);

/* Looks for a word of the home's data, from `*address` round, and leaves its address there. */
bool mimalloc_find_word(struct mimalloc_walk *mi, uint64_t *address, word_test test,
                        uint64_t wanted);
bool mimalloc_is_anonymous(const struct mimalloc_walk *mi, uint64_t address);

extern const struct heap_walker mimalloc_walker;

void mimalloc_walk_segments(struct mimalloc_walk *mi);
/* False if it has no map, although it makes one at its start. */
bool mimalloc_walk_page_map(struct mimalloc_walk *mi);
