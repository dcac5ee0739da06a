/* What an inspection adds to a report. */
#pragma once

#include "nmtbpf/analysis/leaks.h"
#include "nmtbpf/model/objects.h"

/* Gives the report a copy of `objects`, whose names must outlast it, with each maker's site, and a
 * finding if the lost bytes matter. The report's sites must be in place; `name_site` may be NULL if
 * it has none. */
void report_add_objects(struct report *report, const struct object_summary *objects,
                        int64_t inspected_at_ms, site_namer name_site, void *context);
