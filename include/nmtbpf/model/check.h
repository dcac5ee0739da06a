/* The verdict of holding a report against limits. */
#pragma once

#include "nmtbpf/model/report.h"

/* A category or a site that accounts for part of an exceeded limit. */
struct check_culprit {
    const char *category;
    const char *where; /* the responsible frame and its nearest callers; NULL for a category */
    int64_t amount;    /* in the limit's unit */
    int64_t baseline;  /* FIGURE_UNKNOWN for a limit that needs no baseline */
};

/* What a limit on growth held a process against. */
#define PAIRING_OWN "own"     /* its own counterpart in the baseline */
#define PAIRING_GUESS "guess" /* one that may be another's */
#define PAIRING_NEW "new"     /* nothing */

#define LIMIT_PSS_PEAK "pss_peak" /* the key of [family] */

/* One limit, applied to one process. Those of a process follow each other. */
struct check_item {
    enum check_status status;
    int64_t process; /* counts the judged ones from 0, since shards may share pids */
    int64_t pid;
    const char *program, *command;
    const char *pairing, *baseline_command; /* NULL for a limit that needs no baseline */
    const char *program_glob;               /* of its [program] section, or NULL */
    const char *category;                   /* NULL for the total */
    const char *key;                        /* as in the config file: "malloc_peak" */
    const char *limit;                      /* as in the config file: "+5%, 64 KiB" */
    const char *unit;                       /* "bytes" or "count" */
    int64_t line;
    int64_t actual, allowed, baseline;  /* each may be FIGURE_UNKNOWN */
    int64_t ignored;                    /* left out of `actual` */
    bool estimated, baseline_estimated; /* of `actual`, and of `baseline` */
    int64_t outside_malloc_bytes;       /* what else the process grew by; or FIGURE_UNKNOWN */
    const char *reason;                 /* why `actual` or `allowed` is in doubt, or NULL */

    /* Of an exceeded limit, the largest first. `site_figure` names the field that the sites'
     * amounts come from: "live_bytes", "at_peak_bytes", "allocated_count", ... */
    const struct check_culprit *categories, *sites;
    size_t category_count, site_count;
    const char *site_figure;
    int64_t peak_at_ms; /* when they held those, for "at_peak_bytes"; else FIGURE_UNKNOWN */
    int64_t cause; /* an index into the causes, which a file may get wrong; or FIGURE_UNKNOWN */
};

static inline bool check_item_is(const struct check_item *item, const char *pairing)
{
    return item->pairing && strcmp(item->pairing, pairing) == 0;
}

/* A report of an earlier release has pids alone. */
static inline bool check_items_share_process(const struct check_item *a, const struct check_item *b)
{
    return a->process == b->process && a->pid == b->pid;
}

/* A process that shows a cause, with what the cause's line has there. */
struct check_test {
    const char *command;
    int64_t pid;
    const char *key, *unit;
    int64_t amount, baseline; /* the latter may be FIGURE_UNKNOWN */
};

/* A line of code, and the limits that it has broken. */
struct check_cause {
    const struct frame *owner; /* one of `frames`; NULL if no line explains them */
    const char *where, *category;
    bool is_new_call;                     /* the baseline did not make it */
    const char *key, *unit, *site_figure; /* of the amounts */
    int64_t amount, baseline;             /* added up over the tests that have this key */
    const struct frame *const *frames;    /* of the site that grew most */
    const struct check_test *tests;       /* the most grown first */
    const struct check_culprit *others;   /* further lines that grew in those */
    size_t frame_count, test_count, other_count;
};

/* A pattern of [suppress], and what it hid. */
struct check_suppression {
    const char *key, *pattern;
    int64_t line;
    int64_t bytes, count, process_count;
};

struct check_result {
    enum check_status status;
    const struct check_item *items;
    const struct check_cause *causes; /* the likeliest first */
    const struct check_suppression *suppressions;
    const char *const *warnings;
    size_t item_count, cause_count, suppression_count, warning_count;
    int64_t outside_malloc_bytes; /* the most of any item's */
    /* Processes with a counterpart and without one, and the baseline's without one. Each is
     * FIGURE_UNKNOWN where nothing was compared. */
    int64_t paired_count, new_count, gone_count;
};
