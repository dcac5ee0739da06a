/* Arithmetic on figures that may be unknown, and may come from a file. */
#pragma once

#include "nmtbpf/model/report.h"

/* Unknown if either is, or if the result does not fit. */
static inline int64_t figure_add(int64_t a, int64_t b)
{
    int64_t sum;

    if (a == FIGURE_UNKNOWN || b == FIGURE_UNKNOWN || __builtin_add_overflow(a, b, &sum))
        return FIGURE_UNKNOWN;
    return sum;
}

static inline int64_t figure_subtract(int64_t a, int64_t b)
{
    return b == FIGURE_UNKNOWN ? b : figure_add(a, -b);
}

/* Whether the part need not be given beside the whole. The resident share of small blocks is that
 * of the whole heap, so a tenth is within its error. */
static inline bool figure_is_nearly_all(int64_t part, int64_t whole)
{
    return part == FIGURE_UNKNOWN || part >= whole / 10 * 9;
}

/* For ordering by size, with unknown figures last. */
static inline int64_t figure_magnitude(int64_t figure)
{
    return figure == FIGURE_UNKNOWN ? 0 : llabs(figure);
}
