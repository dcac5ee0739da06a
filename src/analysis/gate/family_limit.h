/* Limits on the processes of a run together. */
#pragma once

#include "nmtbpf/analysis/config.h"
#include "nmtbpf/model/processes.h"

/* Holds the family of `root`, which may have none, against the largest of the baseline's. Fills all
 * of the item but its `process`. */
struct check_item judge_family(const struct limit *limit, const struct report *root,
                               const struct process_list *olds, struct arena *arena);
