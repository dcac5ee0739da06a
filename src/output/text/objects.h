/* What an inspection found. */
#pragma once

#include "nmtbpf/output/summary.h"

/* The holders, the types and the lost blocks, as tables. */
void print_objects(FILE *out, const struct report *report, const struct summary_options *options);
/* If `category` is the one for blocks whose callers are not known: lines under it that say who
 * holds them, and what they are. */
void print_old_blocks(FILE *out, const struct report *report, const char *category,
                      const struct summary_options *options);
