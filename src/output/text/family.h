#pragma once

#include "parts.h"

/* Its figures, its processes in a table, and its cgroup. */
void print_family(FILE *out, const struct report *report, const struct summary_options *options);
/* The losses and warnings of processes that are not shown in full, each once. */
void print_unshown_caveats(FILE *out, const struct report *const *processes, size_t count,
                           const struct summary_options *options);
