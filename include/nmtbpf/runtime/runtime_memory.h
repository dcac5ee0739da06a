/* What a runtime's own tables say about its memory. */
#pragma once

#include "nmtbpf/base/vec.h"

/* As NMT names them. */
#define CATEGORY_JAVA_HEAP "Java Heap"
#define CATEGORY_IMAGE_HEAP "Image Heap"
#define CATEGORY_GC "GC"
#define CATEGORY_METASPACE "Metaspace"
#define CATEGORY_CLASS "Class"
#define CATEGORY_SHARED_CLASS_SPACE "Shared class space"

struct runtime_region {
    uint64_t start, end;
    const char *category;
    /* A reservation, such as a collected heap: the runtime maps and unmaps inside it, and whatever
     * it maps there next has this category too. Otherwise only true as of `read_ns`. */
    bool standing;
};

/* The malloc blocks that the runtime counts as live in a category, whenever they were made. */
struct runtime_count {
    const char *category;
    int64_t bytes, count;
};

/* Zeroed, it is empty. The names last as long as the tracker. */
struct runtime_memory {
    int64_t read_ns;
    VEC(struct runtime_region) regions; /* of two that overlap, the later wins */
    VEC(struct runtime_count) counts;   /* none unless the runtime keeps its own */
};

static inline void runtime_memory_release(struct runtime_memory *memory)
{
    vec_free(&memory->regions);
    vec_free(&memory->counts);
}
