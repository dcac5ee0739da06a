/* When each finding came and went. A log is a `struct shared` that never changes, and NULL is an
 * empty one. */
#pragma once

#include "nmtbpf/model/report.h"

#define MOST_PAST_FINDINGS 32

struct finding_log;

/* The log that follows from `log` and a later report. */
const struct finding_log *finding_log_advance(const struct finding_log *log,
                                              const struct report *report);

/* Gives the report's findings their times, and adds those of `log` that it no longer has. */
void report_add_past(struct report *report, const struct finding_log *log);
