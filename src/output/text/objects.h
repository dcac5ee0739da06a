/* What an inspection found. */
#pragma once

#include "nmtbpf/output/summary.h"

/* The holders, the types and the lost blocks, as tables. */
void print_objects(FILE *out, const struct report *report, const struct summary_options *options);
/* If `category` is the one for blocks whose callers are not known: lines under it that say who
 * holds them, and what they are. */
void print_old_blocks(FILE *out, const struct report *report, const char *category,
                      const struct summary_options *options);
/* " (lost=4KB #100)" after a figure of live blocks; nothing if none is known to be. */
void print_lost_part(FILE *out, int64_t bytes, int64_t count, enum scale scale);
void print_object_changes(FILE *out, const struct report_diff *reports,
                          const struct summary_options *options);

/* As scaled_text, but in a smaller unit where a few bytes would show as none at all. */
struct size_text visible_size(int64_t bytes, enum scale scale);
/* For a line of which `taken` columns are in use; whole with --detail. For the caller to free. */
char *fitted_name(const struct summary_options *options, const char *name, size_t taken);
