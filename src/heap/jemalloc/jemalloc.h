/* jemalloc 5.1 to 5.3. Its heap is made of extents, which are runs of pages: a slab, a large block,
 * or free. Each has a record, and a radix tree leads from its first and last page to that. Records,
 * the tree's nodes and the arenas lie apart from the heap, in base blocks. */
#pragma once

#include "../homes.h"
#include "../slabs.h"

/* Every version has it, whatever its prefix. */
#define JEMALLOC_MESSAGE "<jemalloc>: Error in "

#define WORD_BYTES sizeof(uint64_t)
/* Of records, arenas and the tree's nodes. */
#define CACHE_LINE 64
#define MAX_LG_PAGE 16
#define MAX_ARENAS 4095

/* What was chosen when it was built. */
struct tree_shape {
    uint8_t lg_page, address_bits;
};

/* A circle of nodes, each of which leads to the bins of one thread's cache. */
struct cache_ring {
    uint64_t head;       /* the variable that points to a node */
    uint32_t link, bins; /* offsets in a node; no `bins` if a pointer to them follows the link */
};

/* The variables of one copy of jemalloc. They are kept from walk to walk. */
struct copy {
    uint64_t arenas, root;
    struct tree_shape shape;
    uint32_t caches_in_arena; /* the offset of an arena's ring; or 0 */
    struct cache_ring threads;
    uint32_t searches;  /* walks that have found neither */
    bool has_no_caches; /* the last of those looked everywhere */
};

struct record {
    uint64_t bits, address, size;
    uint64_t links[5];
    uint64_t free_blocks[]; /* of a slab, a bit for each */
};

struct extent {
    uint64_t start, size;
    const struct record *record; /* NULL if the tree names these pages and no record agrees */
};

struct record_format {
    uint8_t state_shift, state_bits;
    uint16_t hpa_bit;
    bool has_thin_bins; /* those of 5.3, which keep only the low bits of their bounds */
};

struct cached_block {
    uint64_t address;
    unsigned class;
};

/* One walk of one copy. */
struct jemalloc {
    struct walk *walk;
    struct reader *reader;
    struct copy *copy;
    struct heap_range variables; /* where they may be */
    uint64_t last_fill;          /* of the reader's, after which searches give up */

    VEC(uint64_t) arenas;
    range_list blocks;          /* base blocks, by address */
    uint64_t metadata_bytes;    /* how much of them has been handed out */
    struct table records;       /* the parts of them that have been read */
    VEC(struct extent) extents; /* by address */
    bool changing;
    bool has_hpa; /* its allocator of huge pages keeps no records of free ones */

    const struct record_format *format;
    unsigned lg_quantum;

    VEC(struct cached_block) cached;
    range_list stacks; /* a part of each array in which a thread lists them, by address */
};

static inline bool jemalloc_may_search(const struct jemalloc *heap)
{
    return heap->reader->fills < heap->last_fill;
}

/* base.c */

/* The first word in [at, end) that is not 0, or `end`. */
uint64_t jemalloc_next_word(struct reader *reader, uint64_t at, uint64_t end);
/* Lists the arenas and their base blocks. False if `copy->arenas` is no table of arenas. */
bool jemalloc_read_arenas(struct jemalloc *heap);
/* Whether one base block holds all of it. */
bool jemalloc_is_metadata(const struct jemalloc *heap, uint64_t start, uint64_t size);
/* A copy that lasts as long as the walk, or NULL. `afresh` brings it up to date. */
const struct record *jemalloc_record_at(struct jemalloc *heap, uint64_t address, bool afresh);

/* tree.c */

/* Fills in `copy->root` and `copy->shape`. */
bool jemalloc_find_tree(struct jemalloc *heap);
void jemalloc_read_tree(struct jemalloc *heap);

/* extents.c */

uint64_t jemalloc_class_size(const struct jemalloc *heap, unsigned class);
/* Of the classes that have slabs, which come first. */
unsigned jemalloc_small_classes(const struct jemalloc *heap);
/* Fills in `format` and `lg_quantum`. False if the records agree with none. */
bool jemalloc_find_format(struct jemalloc *heap);
void jemalloc_add_extents(struct jemalloc *heap, struct slab_heap *slabs);

/* caches.c */

void jemalloc_read_caches(struct jemalloc *heap);
void jemalloc_free_cached(const struct jemalloc *heap, struct slab_heap *slabs);

/* For bsearch among ranges that do not overlap. */
static inline int compare_with_range(const void *address, const void *element)
{
    const struct heap_range *range = element;

    return *(const uint64_t *)address < range->start ? -1
                                                     : *(const uint64_t *)address >= range->end;
}
