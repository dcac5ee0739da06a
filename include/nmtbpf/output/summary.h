/* The text summary, laid out like `jcmd PID VM.native_memory summary`. */
#pragma once

#include "nmtbpf/analysis/diff.h"
#include "nmtbpf/model/timeline.h"

/* The value is the power of two that a unit stands for. */
enum scale {
    SCALE_B = 0,
    SCALE_KB = 10,
    SCALE_MB = 20,
    SCALE_GB = 30,
};

/* "B", "KB", "MB" or "GB". */
const char *scale_unit(enum scale scale);

#define SUMMARY_DEFAULT_SITES 10

struct summary_options {
    enum scale scale;
    bool detail;  /* list sites under their categories */
    bool at_peak; /* list them as they were at the peak instead */
    size_t top;   /* the most sites or child processes that one list shows; 0 for all */
};

/* The report and then its largest children. The verdict on limits is printed apart. */
void summary_print(FILE *out, const struct report *report, const struct summary_options *options);

/* Every limit with its verdict; for those exceeded, by how much and at which sites. */
void summary_print_check(FILE *out, const struct check_result *check);
/* Any verdict but a pass; and a pass of a malloc limit, if more than that grew outside malloc. */
bool summary_check_is_notable(const struct check_result *check);

/* Laid out like `jcmd PID VM.native_memory summary.diff`, followed by the sites that changed.
 * With `at_peak`, both reports come from report_at_peak. */
void summary_print_diff(FILE *out, const struct report_diff *diff,
                        const struct summary_options *options);

/* Of each kind of event, the `top` largest or latest. */
void summary_print_timeline(FILE *out, const struct timeline *timeline,
                            const struct summary_options *options);
/* "load at cache.c:10, for main at app.c:5 (app)" */
void timeline_print_cause(FILE *out, const struct timeline_cause *cause);
