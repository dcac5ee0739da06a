/* Saved reports. docs/report-format.md describes the format. */
#pragma once

#include "nmtbpf/base/error.h"
#include "nmtbpf/model/report.h"

#define REPORT_FORMAT_VERSION 1

/* An output_writer (file.h); the context is a struct report. */
int report_write_json(FILE *out, const void *report, struct error *err);

/* The same, but only `format`, `version` and the report's warnings, findings and heaps. */
int report_write_heaps_json(FILE *out, const void *report, struct error *err);

/* True for a report that was loaded from such a file: it has no target, mode or figures. */
bool report_is_of_heaps_alone(const struct report *report);

/* Reads a report to the end of `fd`. The caller releases it. */
int report_read_json(int fd, struct report **out, struct error *err);

/* The same from `path`, where "-" is stdin. Errors name the file. */
int report_load(const char *path, struct report **out, struct error *err);
