/* The places where a report refers to its sites: findings, pins, and the makers of types. */
#pragma once

#include "nmtbpf/model/report.h"

/* `site` may be FIGURE_UNKNOWN, and may be changed. */
typedef void (*site_index_visitor)(void *context, int64_t *site);

/* Visits each, after giving a report_copy its own copies of the parts that have them. */
void report_visit_site_indexes(struct report *report, site_index_visitor visit, void *context);
