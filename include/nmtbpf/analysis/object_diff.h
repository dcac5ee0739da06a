/* Which types and holders grew between two inspections. They are matched by name. */
#pragma once

#include "nmtbpf/model/objects.h"

struct object_amount {
    int64_t count, bytes;
};

struct object_changes {
    struct object_change *items; /* the largest change first, down to those that did not change */
    size_t count;
};

struct object_change {
    const char *name;
    /* Zeros where an inspection has none of it, and unknown where it may be among the rest that a
     * long list sums up. */
    struct object_amount before, after;
    /* If one side is unknown, the least change that fits: that side is no larger than its list's
     * last entry. */
    int64_t change_bytes;
    struct object_changes types; /* of a holder */
};

/* It points into both summaries. */
struct object_diff {
    const struct object_summary *before, *after;
    struct object_changes holders, types;
    struct object_changes lost; /* by type; empty unless both looked for lost blocks */
    struct arena arena;
};

void object_diff_init(struct object_diff *diff, const struct object_summary *before,
                      const struct object_summary *after);
void object_diff_release(struct object_diff *diff);
