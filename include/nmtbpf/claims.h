/* What a runtime says about its own memory, for the ledger to put under its categories. */
#pragma once

#include "nmtbpf/vec.h"

/* Category names are clean, and are copied. */

/* Whatever is mapped in the range counts under the category, be it anonymous, shared or a file's,
 * unless a config rule has it. The range may have holes, and is rounded out to pages. */
struct region_claim {
    uint64_t start, end;
    const char *category;
    /* The runtime holds the range for good, as it does a heap's reservation. A mapping made there
     * then takes the category at once, not at the next scan, which makes the peaks exact. */
    bool standing;
};

/* Live malloc blocks that the runtime counts and the probes have not seen. */
struct malloc_claim {
    const char *category;
    int64_t bytes, count;
};

/* Zeroed, it is empty. */
struct claims {
    VEC(struct region_claim) regions; /* in any order; of two that overlap, the later wins */
    VEC(struct malloc_claim) blocks;  /* at most one for a category */
};

static inline void claims_release(struct claims *claims)
{
    vec_free(&claims->regions);
    vec_free(&claims->blocks);
}
