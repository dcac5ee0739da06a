/* The cause of a site's blocks. One stack cannot show that its innermost function is a program's
 * own pool, or its wrapper of malloc: that takes the other sites of the same function. */
#pragma once

#include "nmtbpf/analysis/leaks.h"
#include "nmtbpf/model/site_owner.h"

enum cause_kind {
    CAUSE_PLAIN,
    CAUSE_LIKE_POOL, /* by its sizes and callers, which a plain leak may have too */
    CAUSE_POOL,      /* chunks of a pool; the owner is the pool's function */
    CAUSE_NEW_POOLS, /* whole pools; the owner made them */
};

struct cause {
    uint64_t key; /* equal for the sites of one finding */
    enum cause_kind kind;
    struct site_owner owner;
    bool has_tidy_caller; /* for which the owner allocates too, and whose blocks are freed */
};

struct causes;

/* Names the sites that are `wanted`, by index, and a bounded number of others as evidence. */
struct causes *causes_create(struct report *report, const bool *wanted, site_namer name_site,
                             void *context);
void causes_destroy(struct causes *causes);

bool causes_cover(const struct causes *causes, const struct site *site);
/* The site is covered. */
struct cause cause_of(const struct causes *causes, const struct site *site);
