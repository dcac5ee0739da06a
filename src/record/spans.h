/* Where one run's memory rose and fell. */
#pragma once

#include "blame.h"

typedef VEC(struct span) span_list;

/* Those that are worth telling, in order, between two snapshots of one run. For vec_free. */
span_list spans_find(const struct recording *recording, size_t first, size_t last);
