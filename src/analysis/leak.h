/* The sites of one cause, on their way to a finding. */
#pragma once

#include "causes.h"

struct leak {
    struct cause cause;      /* of the site whose line is shown */
    const struct site *site; /* the largest */
    uint64_t site_id;        /* here, so that ranking need not fetch the site */
    int64_t site_bytes;      /* its share of `bytes` */
    size_t site_count;
    bool has_other_lines, has_one_caller;
    int64_t bytes, margin_bytes, live_bytes, resident_bytes, allocated_count;
    int64_t live_count, live_counts[SITE_OTHER + 1];
    double mean_age_ms;         /* or thousands of small sites would each be rounded away */
    struct leak_suspect growth; /* zeroed if it does not grow */
};

/* The advice of a finding of growth in blocks to which no pointer was found. */
extern const char unheld_advice[];

/* "parse_line at parse.c:12" */
const char *describe_place(struct arena *arena, const struct frame *frame);
/* A function that the owner has come to. */
const char *describe_callee(struct arena *arena, const struct frame *owner,
                            const struct frame *frame);
/* Both are in the report's arena. */
const char *leak_text(struct report *report, const struct leak *leak, bool at_exit);
const char *leak_advice(struct report *report, const struct leak *leak, bool at_exit);
