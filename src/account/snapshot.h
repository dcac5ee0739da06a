#pragma once

#include "nmtbpf/account/account.h"

/* Takes `figures`, a report that lacks names, heaps and findings, and the suspects. It holds the
 * rest. */
const struct account_snapshot *snapshot_create(struct report *figures, leak_suspect_list suspects,
                                               struct heap_set *heaps, const struct image *image,
                                               struct stack_source *stacks);
