/* What a walk found in one heap: its totals, and how full each page is. */
#pragma once

#include "nmtbpf/abi/abi.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/model/report.h"

/* What a request takes of the heap. */
struct size_rounding {
    uint32_t header, step, least;
    uint32_t classes_per_doubling; /* 0 if the step is the same for all sizes */
    double error;                  /* of heap_footprint, as a part of it */
};

/* What `count` requests for `bytes` in all take. */
double heap_footprint(const struct size_rounding *rounding, double bytes, double count);

/* A finding's words on either side of its amount. */
struct heap_remedy {
    const char *before, *after;
};

/* All that code outside a walker knows of its heaps. A loaded report may have a kind that a later
 * release added, which has only a name. Any other text may be NULL where it does not apply. */
struct heap_kind {
    const char *name;      /* in JSON and metrics */
    const char *allocator; /* the malloc that it serves, as report_target names it */
    bool has_many;         /* a process may have several, so findings say which they mean */
    bool has_offsets;      /* its blocks are found by offsets, and by other processes too */
    struct size_rounding rounding;
    uint32_t payload_offset; /* from the start of a block to the address that the program holds */

    const char *own_class;      /* of which the allocator itself abandons an object */
    const char *title;          /* goes before the name of a heap */
    const char *partial_reason; /* if it is always the same */
    struct heap_remedy reclaimable, stranded;
    const char *fragmentation_caveat;
    int64_t ordinary_bytes; /* so much is free in a healthy one, and is not worth a finding */
};

#define HEAP_PAGE_BYTES 4096

/* One byte a page: the percentage in use, rounded up, and a bit for residency. */
#define HEAP_PAGE_RESIDENT 0x80

static inline unsigned heap_page_percent(uint8_t page)
{
    return page & (HEAP_PAGE_RESIDENT - 1);
}

static inline bool heap_page_is_resident(uint8_t page)
{
    return page & HEAP_PAGE_RESIDENT;
}

/* In memory for the sake of blocks that fill half of it at most. */
static inline bool heap_page_is_sparse(uint8_t page)
{
    return page > HEAP_PAGE_RESIDENT && page <= HEAP_PAGE_RESIDENT + 50;
}

/* As the program sees it: without its header, and at its usable size. */
struct heap_block {
    uint64_t address;
    uint64_t size : 63;
    uint64_t is_free : 1; /* also in a thread's cache */
};

struct heap_region {
    uint64_t start;    /* page-aligned; an offset if the heap was read from a file */
    const char *label; /* "main arena", "arena 2", "mmapped chunks", "segment", "slabs" */
    const uint8_t *pages;
    size_t page_count;
    /* By address, each once; only from a walk that was asked to list them. Not saved. */
    const struct heap_block *blocks;
    size_t block_count;
};

/* Class i holds the blocks of 2^i to 2^(i+1) - 1 bytes. */
#define HEAP_SIZE_CLASSES 48

struct heap_size_class {
    int64_t used_count, used_bytes, free_count, free_bytes;
};

/* The slabs whose blocks have one size. */
struct heap_slab_class {
    int64_t block_bytes, used_count, free_count;
    int64_t resident_free_bytes, pinned_bytes;
};

/* The tracked blocks of one site that lie on sparse pages. */
struct heap_pin {
    uint64_t site_id; /* as in struct site; not saved */
    int64_t site;     /* an index into the report's sites, or FIGURE_UNKNOWN */
    int64_t block_count, block_bytes;
};

/* Any figure but used_bytes and used_count may be FIGURE_UNKNOWN. */
struct heap_summary {
    const struct heap_kind *kind;
    const char *name; /* an allocator, a segment's path, "anonymous memory" */
    bool from_file;   /* no process: a page counts as resident unless it is a hole in the file */
    bool partial;     /* blocks are missing from the figures; `note` says why */
    bool changing;    /* the heap was seen to change during the walk */
    const char *note; /* what to know before trusting the figures, or NULL */
    int64_t walked_at_ms; /* on the clock of the report's duration_ms */
    int64_t walk_ms;

    /* These four add up to the heap's size. Blocks count whole, with their headers. */
    int64_t used_bytes, free_bytes;
    int64_t overhead_bytes; /* the allocator's own, outside any block */
    int64_t unwalked_bytes; /* where the walk lost its way; such pages show as full */

    int64_t used_count, free_count;
    int64_t header_bytes;       /* the part of used_bytes that is block headers */
    int64_t thread_cache_bytes; /* the part of free_bytes in threads' caches */
    int64_t largest_free_bytes;
    int64_t drift_bytes; /* how far the walk is from the allocator's own counters */

    int64_t resident_bytes;
    int64_t absent_overhead_bytes; /* the part of overhead_bytes that is not resident; not saved */
    int64_t resident_free_bytes;   /* the next three are disjoint parts of it */
    int64_t reclaimable_bytes;     /* free pages that could go back now, by the kind's remedy */
    int64_t stranded_bytes;        /* free pages that this remedy leaves */
    int64_t pinned_bytes;          /* the free part of sparse pages that hold small blocks */
    int64_t pinning_count;         /* those blocks */

    struct heap_size_class sizes[HEAP_SIZE_CLASSES];
    const int64_t *class_bytes; /* of used blocks, in each of SIZE_CLASSES; not saved */
    const struct heap_slab_class *slab_classes; /* the smallest first; none without slabs */
    size_t slab_class_count;
    const uint64_t *block_sizes; /* likewise, with those of slabs of one block; not saved */
    size_t block_size_count;
    const struct heap_pin *pins; /* the most blocks first; none unless blocks were tracked */
    size_t pin_count;
    const struct heap_region *regions; /* by address; a loaded report may have none */
    size_t region_count;
};

/* The sum of used, free, overhead and unwalked bytes, as far as they are known. */
int64_t heap_size(const struct heap_summary *heap);
size_t heap_page_count(const struct heap_summary *heap);
/* The byte of the page that holds `address`, or NULL. */
const uint8_t *heap_page_at(const struct heap_summary *heap, uint64_t address);
/* Whether so many of its bytes are worth a finding: `percent` of those that are resident. */
bool heap_is_share(const struct heap_summary *heap, int64_t bytes, int percent);
bool heap_is_notable(const struct heap_summary *heap, int64_t bytes);

struct heap_range {
    uint64_t start, end;
};

/* What the probes have counted at one moment. */
struct live_blocks {
    int64_t bytes, count, category_bytes[CATEGORY_ID_LIMIT];
    int64_t swing_bytes;            /* how far `bytes` moved during the walk */
    int64_t process_resident_bytes; /* the kernel's figure, at that moment */
};

/* What is not resident of one site's or category's blocks under LARGE_BLOCK_BYTES. */
struct absent_part {
    uint64_t owner;
    int64_t bytes, swapped_bytes; /* the latter is a part of the former */
};

/* The tracked blocks, held against a walk. Zeroed, there were none. */
struct tracked_listing {
    int64_t bytes, count;
    int64_t hollow_bytes; /* of the walk's used blocks, tracked or not: what was not resident */
    VEC(struct absent_part) sites, categories;

    /* Of those in the walked heaps of allocators. Padding is what malloc adds beyond headers. */
    int64_t walked_count, padding_bytes;
    int64_t absent_bytes, absent_padding_bytes;
};

/* The result of one walk of a process or a file. Reports share it, so its pages are never copied,
 * and it does not change once it has been handed on. */
struct heap_set {
    VEC(struct heap_summary) heaps;
    VEC(const char *) refusals; /* heaps that were found and could not be read, and why */
    bool malloc_refused;        /* one of those is an allocator's */
    /* The address space of the walked heaps of allocators, by address, with what they reserve; and
     * the part of it whose heaps are not partial. */
    VEC(struct heap_range) malloc_ranges, whole_ranges;
    int64_t began_ns;
    struct live_blocks live;        /* half-way through the walk */
    struct tracked_listing listing; /* may be an earlier walk's */
    int64_t listing_doubt_bytes;    /* how far its absent parts may be off; or FIGURE_UNKNOWN */
    int64_t spare_bytes; /* of malloc_ranges: writable, and in none of a heap's figures */

    struct table homes; /* what the walkers know of each loaded file, for the next walk */
    VEC(void *) arrays; /* of pages and blocks, to free */
    struct arena arena;
    _Atomic int references;
};

struct heap_set *heap_set_create(void);
struct heap_set *heap_set_retain(struct heap_set *set);
/* Accepts NULL. */
void heap_set_release(struct heap_set *set);
/* The first heap of that kind, or NULL. `set` may be NULL. */
const struct heap_summary *heap_set_find(const struct heap_set *set, const struct heap_kind *kind);
