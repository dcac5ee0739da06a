/* A verdict's warnings: what has passed without being held against its own past, and the lines of
 * the config that did nothing. */
#pragma once

#include "nmtbpf/analysis/config.h"
#include "nmtbpf/model/processes.h"

/* The result is whole but for them, and for its counts of paired and new processes. */
void add_remarks(const struct config *config, const struct process_list *processes,
                 const struct process_list *olds, struct check_result *result, struct arena *arena);
