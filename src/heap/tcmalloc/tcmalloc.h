/* gperftools' tcmalloc cuts its memory into spans of pages, and maps each page to its span. A span
 * is free, or is one large block, or holds the blocks of one size class. Those that the caches hold
 * count as used there. */
#pragma once

#include "../slabs.h"

#define MAX_SIZE_CLASSES 128
#define TRANSFER_SLOTS 64
#define ADDRESS_BITS 48

enum span_location {
    SPAN_IN_USE,
    SPAN_FREE,
    SPAN_RETURNED,
};

struct span {
    uint64_t first_page, pages, next, previous, free_block;
    uint16_t used;
    uint8_t size_class, location : 2;
};

/* CentralFreeList: there is one for each size class. */
struct central_list {
    uint64_t lock, size_class;
    struct span full, partial; /* the heads of two lists */
    uint64_t span_count, free_count;
    struct {
        uint64_t head, tail;
    } batches[TRANSFER_SLOTS];
    uint32_t batch_count;
} __attribute__((aligned(64)));

/* The end of SizeMap. */
struct size_map {
    uint32_t batch_lengths[MAX_SIZE_CLASSES], sizes[MAX_SIZE_CLASSES];
};

/* The start of PageHeap::Stats. */
struct page_heap_stats {
    uint64_t system_bytes, free_bytes, returned_bytes;
};

#define CACHE_SLOTS 8

/* Addresses in the file's variables. */
struct tcmalloc_roots {
    struct heap_range data;
    uint64_t size_map, central_lists, page_map;
    uint64_t stats; /* the last to be found */
    unsigned page_shift;
    uint64_t cache_slots[CACHE_SLOTS]; /* have been seen to point to a thread's cache */
};

struct counted_span {
    uint64_t start;
    uint32_t size_class, used;
};

/* A walk that counts roughly follows no list, and shares out the blocks that the caches hold. */
struct rough_counts {
    VEC(struct counted_span) spans;
    uint64_t used[MAX_SIZE_CLASSES], cached[MAX_SIZE_CLASSES];
};

struct tcmalloc_heap {
    struct walk *walk;
    struct tcmalloc_roots *roots;
    struct slab_heap *slabs;
    struct size_map map;
    unsigned class_count; /* 0 is none, and is counted */
    range_list metadata;  /* what has been seen of it, in any order */
    struct rough_counts rough;
};

static inline unsigned leaf_bits(unsigned page_shift)
{
    return (ADDRESS_BITS - page_shift + 1) / 2;
}

/* Of its root, which points to the leaves. */
static inline uint64_t page_map_bytes(unsigned page_shift)
{
    return sizeof(uint64_t) << (ADDRESS_BITS - page_shift - leaf_bits(page_shift));
}

/* Fills in the roots, unless they are known, and the size classes. */
bool tcmalloc_find_roots(struct tcmalloc_heap *heap);
/* Returns how many bytes the spans have. */
uint64_t tcmalloc_add_spans(struct tcmalloc_heap *heap);
void tcmalloc_free_cached(struct tcmalloc_heap *heap);
