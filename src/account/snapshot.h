#pragma once

#include "nmtbpf/account/account.h"
#include "nmtbpf/analysis/growth.h"

/* Takes `figures`, a report that lacks names, heaps and findings, and `trends`. It copies the
 * suspects, and holds the rest. */
const struct account_snapshot *snapshot_create(struct report *figures, struct site_trends *trends,
                                               const leak_suspect_list *suspects,
                                               const struct growth_evidence *growth,
                                               struct heap_set *heaps, const struct image *image,
                                               struct stack_source *stacks);
