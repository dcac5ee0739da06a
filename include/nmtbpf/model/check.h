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
};

struct check_result {
    enum check_status status;
    const struct check_item *items;
    size_t item_count;
    int64_t outside_malloc_bytes; /* the most of any item's */
};
