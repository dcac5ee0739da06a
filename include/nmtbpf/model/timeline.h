/* What a recording tells: a point for each snapshot, what held memory at each, and what happened.
 * Clock times are as in clock.h. */
#pragma once

#include "nmtbpf/model/report.h"

#define TIMELINE_MAX_CATEGORIES 64
#define TIMELINE_MAX_SITES 200

/* As a cause: all of the heap's categories, where they cannot be told apart. */
#define CATEGORY_MALLOC "Malloc"

/* Any figure may be FIGURE_UNKNOWN. */
struct timeline_point {
    const char *file;
    int64_t at_ms;      /* by the clock, which may have been set back */
    int64_t elapsed_ms; /* since the first point; it never falls */
    int64_t run;        /* rises where counting starts again, so rows compare only within one */
    int64_t pid;
    int64_t resident_bytes, swap_bytes; /* Pss for a family */
    int64_t limit_bytes;                /* of the cgroup */
    int64_t unlisted_bytes;             /* the most that a site holds whose figure is unknown */
    bool estimated, complete;
};

/* A category, or the sites that have one owner and one caller. Arrays have a figure for each point.
 */
struct timeline_row {
    const char *category;
    const struct site *site; /* NULL for a category. It has a kind, and frames from the owner on. */
    const int64_t *bytes;    /* resident; or FIGURE_UNKNOWN */
    const int64_t *margin_bytes; /* NULL for a category */
};

/* What grew in a span, or else what was held at an event. */
struct timeline_cause {
    const char *category;
    const struct frame *owner, *caller; /* the first is NULL for a whole category */
    int64_t bytes, margin_bytes;
    bool estimated, pool;
};

struct timeline_event {
    /* "start", "growth", "fall", "overall", "spike", "finding", "trigger", "exit", "oom", "stop" or
     * "clock" */
    const char *kind;
    const char *text;
    size_t point, last_point;            /* the same unless it is a span */
    int64_t at_ms, until_ms;             /* the second is 0 unless it is a span */
    int64_t bytes;                       /* the change over a span; else FIGURE_UNKNOWN */
    const struct timeline_cause *causes; /* the largest first */
    size_t cause_count;
    const char *const *findings; /* the texts of those that bear on it */
    size_t finding_count;
};

struct timeline {
    const char *folder;
    VEC(struct timeline_point) points;   /* the oldest first; at least one */
    VEC(struct timeline_row) categories; /* those that moved most, the most first */
    VEC(struct timeline_row) sites;      /* likewise */
    VEC(struct timeline_event) events;   /* in order */
    VEC(const char *) warnings;
    size_t peak_point;
    int64_t peak_bytes, peak_at_ms; /* with swap; it may lie before that point */
    bool is_shared;                 /* resident bytes are Pss */
    struct arena arena;
};
