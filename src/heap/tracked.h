/* What tracked.c and listing.c share. */
#pragma once

#include "walk.h"

#define BLOCK_WORK 2048

/* The target chooses what its malloc returns. */
static inline bool tracked_block_is_sane(const struct tracked_block *block)
{
    return block->address < 1ULL << 56 && block->size <= WALK_MAX_BYTES;
}

/* Gives the set its listing, a new one or that of the previous walk, and its heaps their pins. */
void heap_match_blocks(struct heap_set *set, const struct heap_source *source,
                       const struct tracked_blocks *blocks,
                       const struct heap_walk_options *options);
