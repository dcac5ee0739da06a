/* The one way to say whose a range of addresses is, other than being seen to map it. */
#pragma once

#include "nmtbpf/base/vec.h"
#include "nmtbpf/model/report.h"

/* The mappings of the allocator that serves malloc. Reports show only what no block explains. */
#define CATEGORY_ALLOCATOR CATEGORY_MALLOC_UNTRACKED

/* Which memory a claim may take. Each reaches all that the one before it does. */
enum claim_reach {
    CLAIM_UNOWNED,   /* what is Unknown */
    CLAIM_ANONYMOUS, /* what counts under the module that mapped it */
    CLAIM_ANY_KIND,  /* files, stacks and the like */
    CLAIM_ALL,       /* what a config rule has */
};

/* Times for a claim that takes only what no probe saw being mapped; and for a reservation, such as
 * a collected heap, which also takes each new mapping in its range as that is made. */
#define CLAIM_UNSEEN 0
#define CLAIM_STANDING INT64_MAX

struct claim {
    uint64_t start, end;
    const char *category;
    enum claim_reach reach;
    int64_t as_of_ns; /* it says nothing of mappings made since */
};

struct claim_list {
    VEC(struct claim) claims; /* applied in order */
};
