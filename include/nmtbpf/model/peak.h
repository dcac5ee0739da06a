/* The moment at which the total's malloc bytes were highest. */
#pragma once

#include "nmtbpf/model/report.h"

#define PEAK_NEEDS "the peak needs a run of this version in exact mode"

/* Whether it knows when that was, and what each site held then. */
static inline bool report_has_peak(const struct report *report)
{
    return report->total.malloc.peak_at_ms >= 0;
}

/* The report and its children with the malloc bytes of that moment for their live ones, and without
 * mappings' sites and findings. What was not counted then is unknown. `report` must outlast it. */
struct report *report_at_peak(const struct report *report);
