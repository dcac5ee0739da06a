#pragma once

#include "nmtbpf/output/summary.h"

/* A few lines for each heap. A report of heaps alone also gets block sizes and heat maps. */
void print_heaps(FILE *out, const struct report *report, const struct summary_options *options);
