/* Slabs whose free blocks each start with the address of the next, and whose header counts the used
 * ones. Each of the two checks the other. */
#pragma once

#include "slabs.h"

#define LISTED_SLAB_MAX_BLOCKS 65536
#define LISTED_SLAB_MAX_BYTES (4 << 20)

struct listed_slab {
    struct slab_layout layout;
    uint64_t header; /* where what follows was read */
    uint64_t head, used;
    uint64_t carved; /* the blocks from this index on are free, and not on the list */
};

/* Reads `slab->header` again. False if that no longer describes a slab at this place. */
typedef bool (*slab_refresher)(void *context, struct listed_slab *slab);

/* A slab that changes too fast for its list to be followed is taken at its count, or is unwalked
 * if blocks are to be listed. False if it was not added. */
bool slab_heap_add_listed(struct walk *walk, struct slab_heap *heap, struct listed_slab slab,
                          slab_refresher refresh, void *context);
