/* An earlier report of a run, kept with a later one so that their differences can be shown again.
 */
#pragma once

#include "nmtbpf/model/report.h"

/* What is worth keeping of `earlier`, with the objects of `inspected`, which may be NULL. The
 * result holds a reference to each. */
struct report *baseline_create(struct report *earlier, struct report *inspected);
/* A copy of the report with that baseline, whose reference it takes. `report` must outlast it. */
struct report *report_with_baseline(const struct report *report, struct report *baseline);
