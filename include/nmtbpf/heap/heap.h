/* Reads the heaps of a running process, or of a file, block by block. The process is not stopped,
 * and what it has in swap is not walked. */
#pragma once

#include "nmtbpf/model/heap_summary.h"
#include "nmtbpf/target/target.h"

#define HEAP_SEARCH_PARTS 16

/* The kind of that name, or NULL. */
const struct heap_kind *heap_kind_named(const char *name);
/* The kind that this allocator's heap has: that of its walker, or else that of tracked blocks. NULL
 * is a malloc that has not been identified, which is most likely the C library's. */
const struct heap_kind *heap_kind_of_allocator(const char *allocator);
/* What the walkers look for in a process or in a file, in words, for the caller to free. */
char *heap_list_sought(bool in_file, const char *separator);

struct heap_walk_options {
    const char *allocator; /* the process's malloc, as for heap_kind_of_allocator */
    bool list_blocks;      /* give each region its blocks, at 16 bytes each */
    /* Take a slab's count of used blocks where finding which they are would mean following a list.
     * Its pages then show as equally full. Not with `list_blocks`. */
    bool roughly;
    /* Look at every page of anonymous memory for heaps that do not start a mapping. Otherwise only
     * a few megabytes are searched, and the places that `previous` knows. */
    bool search_everywhere;
    /* From 1 to HEAP_SEARCH_PARTS: also look at every page of that part. 0 for none. */
    unsigned search_part;
    /* Also look at mapped files whose start the process does not have in memory. */
    bool search_files;
    const struct heap_set *previous; /* may be NULL */

    void *context;
    /* Called about every millisecond of work, with how far the present step is; it may sleep.
     * False ends the walk with -ECANCELED. May be NULL. */
    bool (*keep_going)(void *context, const char *step, uint64_t done, uint64_t total);
};

/* A `keep_going` whose context is an int64_t: the thread_cpu_ns at which to stop. */
bool heap_keep_budget(void *deadline, const char *step, uint64_t done, uint64_t total);

/* Finding no heap is not an error: the set is then empty, or lists refusals. */
int heap_walk_process(const struct target *target, const struct heap_walk_options *options,
                      struct heap_set **out, struct error *err);
int heap_walk_file(const char *path, const struct heap_walk_options *options, struct heap_set **out,
                   struct error *err);

#define MAX_PROBED_ALLOCATORS 16

/* The allocators that have symbols to be probed by: an entry for each copy in a process. */
struct allocator_list {
    struct probed_allocator {
        const char *name;
        bool is_c_library;
    } items[MAX_PROBED_ALLOCATORS];
    size_t count;
};

static inline void allocator_list_add(struct allocator_list *list, struct probed_allocator copy)
{
    if (list->count < MAX_PROBED_ALLOCATORS)
        list->items[list->count++] = copy;
}

/* As in a heap_summary. */
struct heap_sum {
    size_t heap_count;
    int64_t used_bytes, used_count, header_bytes, free_bytes, overhead_bytes, unwalked_bytes;
    int64_t resident_bytes, resident_free_bytes, absent_overhead_bytes;
    bool partial, changing;
};

/* The walked heaps of a process's allocators. */
struct malloc_heaps {
    struct heap_sum all, traced;          /* the latter: those whose calls the probes see */
    const struct size_rounding *rounding; /* of the one with the most blocks */
    int64_t walked_at_ms;
    bool none_missing; /* every allocator that is known to be there has been walked */
    bool is_measure;   /* the traced heaps' used bytes show how much the traced calls have kept */
};

/* `set` may be NULL. */
struct malloc_heaps heap_sum_malloc(const struct heap_set *set,
                                    const struct allocator_list *probed);

struct tracked_block {
    uint64_t address, size, site_id;
    uint16_t category;
};

/* Returns false to end the listing. It may sleep, to keep the pace. */
typedef bool (*heap_block_visitor)(void *context, const struct tracked_block *block);

/* The live blocks that the probes know of. */
struct tracked_blocks {
    void *context;
    /* Visits them in any order. Returns 0, or -errno if it could not list them all. */
    int (*list)(void *context, heap_block_visitor visit, void *visit_context);
    bool complete; /* every live block is among them */
    const struct allocator_list *allocators;
};

/* Adds what the tracked blocks show: a heap of those whose allocator was not walked, the pins of
 * the mallocs' heaps, and the listing. After a failure the set is of no use. */
int heap_add_tracked(struct heap_set *set, const struct target *target,
                     const struct tracked_blocks *blocks, const struct heap_walk_options *options);
