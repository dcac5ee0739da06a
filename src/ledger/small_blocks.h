#pragma once

#include "nmtbpf/ledger/ledger.h"

/* What a scan knows of the tracked blocks that it has not measured. */
struct small_blocks {
    const int64_t *bytes;                   /* of each category */
    const struct malloc_counters *counters; /* likewise, with the large blocks */
    const struct heap_set *heaps;           /* the latest walk, or NULL */
    int64_t others_resident; /* in malloc's structures and untracked blocks, at that walk */
    int64_t hollow_bytes;    /* of the allocator's mappings: not resident, and in no large block */
    int64_t process_resident;
    bool heap_in_unknown;
};

/* Moves their pages from the allocator's mappings to their categories' blocks. */
void small_blocks_apportion(const struct small_blocks *input, struct residency *residency);
