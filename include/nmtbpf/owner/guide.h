/* How a runtime tells an inspection about its own objects. A guide only reads the target, and lasts
 * for one inspection. */
#pragma once

#include "nmtbpf/owner/owner.h"

/* It outlasts the guide, as does the module. */
struct guide_host {
    const struct target *target;
    const struct vma_list *vmas; /* from smaps */
};

struct heap_guide {
    /* Asked about each loaded file. NULL unless that is the runtime's, in a known layout. */
    void *(*open)(const struct guide_host *host, const struct loaded_code *module);
    void (*close)(void *self);
    /* The holder that the word at `address` is part of, which lies outside every heap that is
     * walked; or NULL. The name is not cleaned, and lasts until the next call. */
    const char *(*holder_at)(void *self, uint64_t address);
};
