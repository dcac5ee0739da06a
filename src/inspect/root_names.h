/* Names the variable, the thread or the mapping that a pointer from outside the heaps is in. */
#pragma once

#include "claims.h"

struct root_names {
    const struct graph *graph;
    const struct images *images;
    const struct areas *areas;
    struct string_pool *paths;
    uint64_t array_start, array_end; /* the last one that was found among nameless variables */
};

struct root_namer root_namer_of(struct root_names *names);
