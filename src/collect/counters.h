/* Reading what the kernel has counted. For any thread to call. */
#pragma once

#include "collector.h"

/* Fills an empty snapshot, as if every call had been probed. */
void counters_read(const struct subject *subject, uint32_t max_blocks, bool with_sites,
                   struct alloc_snapshot *out);
/* The malloc sites, as the estimator wants them. */
void counters_read_site_totals(const struct subject *subject, site_totals_list *sites);
void counters_take_samples(const struct subject *subject, struct harvest *harvest);
