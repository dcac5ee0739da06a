/* A heap of slabs: runs of pages that each hold blocks of one size. A walker names the pieces of
 * its heap in any order, frees the blocks that it finds in lists and caches, and leaves the
 * counting to this. The cost is a bit for each block, and time for each page. */
#pragma once

#include "walk.h"

/* Blocks lie end to end from `first`, and the rest of the piece is overhead. A large block is a
 * slab of one. All figures are multiples of UNIT_BYTES. */
struct slab_layout {
    uint64_t start, size;
    uint64_t first, block_size, count;
};

enum piece_kind {
    PIECE_SLAB,
    PIECE_RECLAIMABLE, /* free, and the kind's first remedy returns what is resident */
    PIECE_STRANDED,    /* free, and only its second remedy does */
    PIECE_OVERHEAD,    /* the allocator's own */
    PIECE_UNWALKED,    /* known to be the heap's, and not readable */
};

struct slab_heap;
/* It is valid until the next piece is added, or the next slab_heap_find. */
struct slab;

struct slab_heap *slab_heap_create(struct walk *walk, const struct heap_kind *kind,
                                   const char *name);
void slab_heap_destroy(struct slab_heap *heap);
/* For `changing`, `drift_bytes` and `note`. The rest is filled in at the end. */
struct heap_summary *slab_heap_summary(struct slab_heap *heap);

/* A piece must lie in mappings of the process. One that does not, or is absurd, or would pass the
 * walk's bounds, is refused with NULL or false. Where pieces overlap, since they were read at
 * different moments, the lower or else the earlier stays and the heap is marked as changing. */

/* Every block starts as used. */
struct slab *slab_heap_add(struct slab_heap *heap, struct slab_layout layout);
/* For a walk that may count `roughly`: it is not known which blocks are the used ones. */
struct slab *slab_heap_add_counted(struct slab_heap *heap, struct slab_layout layout,
                                   uint64_t used);
bool slab_heap_add_piece(struct slab_heap *heap, enum piece_kind kind, uint64_t start,
                         uint64_t size);
/* Address space that the allocator has mapped and not used yet. It counts as the allocator's in
 * the ledger, and not in the heap's size. It may overlap pieces. */
void slab_heap_reserve(struct slab_heap *heap, uint64_t start, uint64_t size);

/* The slab whose piece holds `address`, or NULL. Fast once all pieces have been added. */
struct slab *slab_heap_find(struct slab_heap *heap, uint64_t address);
const struct slab_layout *slab_layout_of(const struct slab *slab);
uint64_t slab_used_count(const struct slab *slab);

/* False unless a used block starts there, which ends a list that has changed or is a ring. */
bool slab_free_block(struct slab_heap *heap, struct slab *slab, uint64_t address);
/* The same for one in a thread's cache, in whichever slab. */
bool slab_heap_free_cached(struct slab_heap *heap, uint64_t address);
/* Frees the blocks from `index` to the last. */
void slab_free_from(struct slab_heap *heap, struct slab *slab, uint64_t index);
/* Frees block i if bit i % 64 of `bits[i / 64]` is set. */
void slab_free_bits(struct slab_heap *heap, struct slab *slab, const uint64_t *bits);

/* Adds the heap to the walk's set, unless it has no piece. Only slab_heap_destroy may follow. */
void slab_heap_finish(struct slab_heap *heap);
