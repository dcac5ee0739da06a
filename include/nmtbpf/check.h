/* The verdict of holding a report against limits. */
#pragma once

#include "nmtbpf/report.h"

enum check_status {
    CHECK_PASS,
    CHECK_INCONCLUSIVE,
    CHECK_FAIL, /* the worst: a limit that is certainly exceeded fails whatever else is unknown */
};

/* A site that accounts for part of an exceeded limit. */
struct check_culprit {
    const char *category;
    const char *where; /* the responsible frame and its nearest callers */
    int64_t amount;    /* in the limit's unit */
    int64_t baseline;  /* FIGURE_UNKNOWN for a limit that needs no baseline */
};

/* One limit, applied to one process. */
struct check_item {
    enum check_status status;
    int64_t pid;
    const char *program;
    const char *category; /* NULL for the total */
    const char *key;      /* as in the config file: "malloc_peak" */
    const char *limit;    /* as in the config file: "+5%, 64 KiB" */
    const char *unit;     /* "bytes" or "count" */
    int64_t line;
    int64_t actual, allowed, baseline;    /* each may be FIGURE_UNKNOWN */
    int64_t ignored;                      /* left out of `actual` */
    const char *reason;                   /* why it is inconclusive; otherwise NULL */
    const char *culprit_figure;           /* what the culprits' amounts are: "live", "allocated" */
    const struct check_culprit *culprits; /* the largest first */
    size_t culprit_count;
};

struct check_result {
    enum check_status status;
    const struct check_item *items;
    size_t item_count;
};
