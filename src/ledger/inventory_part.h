#pragma once

#include "nmtbpf/ledger/inventory.h"

struct inventory_part {
    int64_t one_part_in; /* of the time, at most; 0 for a part of every scan */
    /* Fills its own fields of an empty report, and may add findings and warnings. */
    void (*measure)(const struct inventory_input *input, struct report *found);
    /* Copies those fields, if there are any. */
    void (*copy)(const struct report *found, struct report *report);
};

extern const struct inventory_part files_part, threads_part, outside_part, huge_pages_part;

/* NULL if there is none at that address. */
const struct mapping *inventory_mapping_at(const struct inventory_input *input, uint64_t address);
/* The resident bytes of the page-aligned [start, end), as far as that lies in `vma`. */
int64_t inventory_resident_in(const struct inventory_input *input, const struct vma *vma,
                              uint64_t start, uint64_t end);
