/* What a heap's free memory costs, and what to do about it. */
#pragma once

#include "nmtbpf/model/heap_summary.h"

/* Gives the report the heaps of `set`, a finding for each retention or fragmentation that matters,
 * and a warning for each doubt or refusal. The report's sites must be in place. */
void report_add_heaps(struct report *report, struct heap_set *set);
