#pragma once

#include "nmtbpf/model/report.h"

/* Names the caller of the last failed allocation, and warns of a process that is running out of
 * mappings. `name` gives its frames to a site that has only an id. */
void report_add_headroom_callers(struct report *report,
                                 void (*name)(struct site *site, void *context), void *context);
