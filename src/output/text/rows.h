/* What a category opens into, and what the process holds outside Rss. */
#pragma once

#include "nmtbpf/output/summary.h"

/* Lines under the total: what it shares, and what the kernel can drop. */
void print_total_traits(FILE *out, const struct usage *total, enum scale scale);
/* Lines under a category: the same, and its files or its threads. */
void print_category_parts(FILE *out, const struct report *report, const struct category *category,
                          const struct summary_options *options);
void print_outside_rss(FILE *out, const struct outside_rss *outside,
                       const struct summary_options *options);
