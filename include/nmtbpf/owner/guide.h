/* How a runtime tells an inspection about its own objects. A guide only reads the target, and lasts
 * for one inspection. */
#pragma once

#include "nmtbpf/owner/owner.h"

/* It outlasts the guide, as does the module. */
struct guide_host {
    const struct target *target;
    const struct vma_list *vmas; /* from smaps */
};

enum guided_word {
    WORD_UNJUDGED,
    WORD_FIELD,     /* of an object, and of a type that can hold an address */
    WORD_LEFT_OVER, /* in the runtime's heap, but in no such field: a moved object's, perhaps */
};

struct heap_guide {
    /* Asked about each loaded file. NULL unless that is the runtime's, in a known layout. */
    void *(*open)(const struct guide_host *host, const struct loaded_code *module);
    void (*close)(void *self);
    /* Optional. Asked about each word outside the walked heaps that points into a block. */
    enum guided_word (*judge)(void *self, uint64_t address);
    /* The holder that the word at `address` is part of, which lies outside every heap that is
     * walked; or NULL. The name is not cleaned, and lasts until the next call. */
    const char *(*holder_at)(void *self, uint64_t address);
    const struct object_guide *objects; /* of one that keeps them in the walked heaps */
};
