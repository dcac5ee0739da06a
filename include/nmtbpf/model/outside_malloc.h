/* What the malloc figures leave out: memory that grew by other means, and heaps that no traced call
 * explains. */
#pragma once

#include "nmtbpf/model/report.h"

struct unseen_heap {
    const char *name;     /* of the module that runs it, or of the kind of heap that was walked */
    const char *evidence; /* "break", "chunks", "pointers" or "walk" */
    int64_t bytes;
    const char *text; /* the same as a clause */
};

struct outside_malloc {
    /* How far anonymous and shared memory in RAM, less malloc's, has been above where it began. */
    int64_t grown_bytes;
    bool known_allocators_traced; /* what target.allocator_traced would be without unseen heaps */
    const struct unseen_heap *unseen_heaps; /* the largest first */
    size_t unseen_heap_count;
};
