/* Whose calls the kernel's mappings come from. Each mapping that exists now is put down to the call
 * that made its lower edge, so code that maps and unmaps all the time gets no blame. */
#pragma once

#include "nmtbpf/base/table.h"
#include "nmtbpf/ledger/mapping_table.h"
#include "nmtbpf/model/headroom.h"

/* Zeroed, it is empty. */
struct mapping_cuts {
    /* From an address to the site that last cut there. `older` has those that the last scan has not
     * confirmed, which may be because they came after its reading. */
    struct table latest, older;
};

void mapping_cuts_add(struct mapping_cuts *cuts, const struct event *split);
void mapping_cuts_release(struct mapping_cuts *cuts);

/* Also forgets the cuts that have healed. */
struct mapping_source mapping_source_find(struct mapping_cuts *cuts, const struct vma_list *vmas,
                                          const struct mapping_list *mappings,
                                          const struct categories *categories);
