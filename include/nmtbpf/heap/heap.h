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

/* Returns false to end the listing. It may sleep, to keep the pace. */
typedef bool (*heap_block_visitor)(void *context, uint64_t address, uint64_t size,
                                   uint64_t site_id);

/* The live blocks that the probes know of. */
struct tracked_blocks {
    void *context;
    /* Visits them in any order. Returns 0, or -errno if it could not list them all. */
    int (*list)(void *context, heap_block_visitor visit, void *visit_context);
    bool complete; /* every live block is among them */
};

/* Adds what the tracked blocks show: a heap of them if the allocator has no walker, the pins of
 * malloc's heap, and their padding. Fails only if that heap is lacking. */
int heap_add_tracked(struct heap_set *set, const struct target *target,
                     const struct tracked_blocks *blocks, const struct heap_walk_options *options);
