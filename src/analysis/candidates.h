/* Words for estimated suspects that the samples cannot tell apart. */
#pragma once

#include "nmtbpf/analysis/leaks.h"

/* "parse (60%), load (30%) and 12 others, all called from serve"; NULL if there are none. Their
 * sites have their frames. */
const char *describe_candidates(struct report *report, const leak_suspect_list *candidates);
