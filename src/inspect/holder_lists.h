/* Turns the claims into a report's list of holders. */
#pragma once

#include "claims.h"
#include "type_lists.h"

/* A block that the probes saw being made. */
struct __attribute__((packed)) made_block {
    uint32_t node;
    uint32_t unasked_bytes; /* its header, and what its size was rounded up by */
    uint64_t site_id;
};

typedef VEC(struct made_block) made_blocks;

struct holdings {
    struct claims *claims; /* gains the holders that are members of others */
    const struct images *images;
    const struct tally *tallies; /* by group */
    const made_blocks *made;
    struct string_pool *paths;
};

void list_holders(const struct list_maker *maker, const struct holdings *holdings,
                  struct object_summary *objects);
