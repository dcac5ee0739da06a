/* Makes sure of the blocks that nothing reached: afterwards every suspect is lost. */
#pragma once

#include "graph.h"

struct trial {
    struct graph *graph;
    const struct images *images;
    const struct areas *areas; /* of the scan */
    const struct heap_set *heaps;
    const struct thread_lister *lister;
    struct effort *effort;
    bool was_at_rest;
    const char *doubt; /* why no block can be called lost; or NULL */
    int64_t scan_ms;   /* how long the first pass took */
};

/* Whether no thread has run since they were listed. */
bool threads_have_rested(const struct thread_lister *lister, const struct target *target,
                         const thread_records *then);
/* Why a walk leaves too much unseen for any block to be called lost; or NULL. */
const char *doubt_of_walk(const struct heap_set *heaps);

#define DOUBT_OF_SWAP "some of the process's memory is in swap, where nmtbpf does not read"

/* Returns why some blocks may be uncertain. */
const char *trial_run(const struct trial *trial);
