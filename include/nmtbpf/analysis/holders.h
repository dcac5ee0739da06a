/* Which holders and types grow from one inspection to the next, and what that adds to findings. */
#pragma once

#include "nmtbpf/analysis/estimator.h"
#include "nmtbpf/inspect/inspect.h"

struct rising_holder {
    const char *path;               /* NULL for the blocks that nothing was found to hold */
    const struct object_type *type; /* the one that has grown the most, or NULL */
    int64_t grown_bytes, type_grown_bytes;
};

#define MAX_RISING_HOLDERS 8

/* An inspection, and how it differs from an earlier one. It never changes. */
struct holder_trends {
    struct shared shared;
    const struct inspection *inspection;
    int64_t at_ms, span_ms;                          /* the latter is 0 for the first */
    int64_t longest_ms;                              /* that either of the two took */
    struct rising_holder rising[MAX_RISING_HOLDERS]; /* the fastest first */
    size_t rising_count;
    int64_t grown_bytes;      /* of all blocks */
    int64_t fallen_bytes;     /* the most that walks have seen them fall by, in the run so far */
    struct table seen, gains; /* private */
};

/* Of the blocks that the probes saw one site make. */
struct site_holding {
    int64_t bytes;       /* that the inspection found */
    int64_t grown_bytes; /* their part in what their holders have gained of their types */
};

struct site_holding holder_trends_of_site(const struct holder_trends *trends, uint64_t site_id);

/* Not for several threads at once. */
struct holder_watch;

struct holder_watch *holder_watch_create(void);
void holder_watch_destroy(struct holder_watch *watch);
/* Takes the used bytes of all heaps, from any walk. */
void holder_watch_note_walk(struct holder_watch *watch, int64_t used_bytes);
/* Both results are the caller's. `at_ms` is on the clock of a report's duration_ms. */
const struct holder_trends *holder_watch_observe(struct holder_watch *watch,
                                                 const struct inspection *inspection, int64_t at_ms,
                                                 struct placements *placements);

/* In the report's findings of leaks and growth. `trends` outlasts it, and may be NULL. */
void report_name_holders(struct report *report, const struct holder_trends *trends);
