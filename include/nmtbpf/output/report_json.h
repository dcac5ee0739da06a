/* Saved reports. docs/report-format.md describes the format. */
#pragma once

#include "nmtbpf/analysis/diff.h"
#include "nmtbpf/base/error.h"

#define REPORT_FORMAT_VERSION 1

/* An output_writer (file.h); the context is a struct report. */
int report_write_json(FILE *out, const void *report, struct error *err);

/* The same with its small sites folded, for a file that is compressed. */
int report_write_folded_json(FILE *out, const void *report, struct error *err);

/* Another; the context is a report_diff_list: that of the two processes, then of their children. */
int diffs_write_json(FILE *out, const void *diffs, struct error *err);

/* Of a recording: such a list for each run in a span, the latest first. */
struct run_diffs {
    const report_diff_list *runs;
    size_t count;
};

int run_diffs_write_json(FILE *out, const void *run_diffs, struct error *err);

/* Reads a report to the end of `fd`. The caller releases it. */
int report_read_json(int fd, struct report **out, struct error *err);

/* The same from `path`, where "-" is stdin. Errors name the file. */
int report_load(const char *path, struct report **out, struct error *err);
