/* What a process has grown by, where, and how much of that the other findings explain. What they do
 * not becomes a finding of its own, so that growth never passes in silence. */
#pragma once

#include "nmtbpf/analysis/heap_growth.h"
#include "nmtbpf/analysis/leaks.h"

/* A category's mappings, or with no category the heaps of malloc. */
struct grown_part {
    const char *category;
    int64_t bytes;
    char place[128]; /* the file or the range that has most of that, or "" */
};

#define GROWN_PARTS 4

struct growth_evidence {
    int64_t bytes, span_ms; /* of resident and swapped memory */
    struct series_rise rise;
    struct grown_part parts[GROWN_PARTS]; /* the heaps, and the others that have grown the most */
    struct growth_figures heap;
};

/* Not for several threads at once. */
struct growth_watch;

struct growth_watch *growth_watch_create(void);
void growth_watch_destroy(struct growth_watch *watch);
/* Call it once a refresh. The names of the report's categories outlast the watch. */
void growth_watch_observe(struct growth_watch *watch, const struct report *report);
/* Fills all but `heap`. */
void growth_watch_evidence(const struct growth_watch *watch, struct growth_evidence *evidence);

/* Appends each estimated suspect to those that are to blame, or to those that only may be. Sites
 * are weighed together with the others of their cause, so `name_site` is called for each. */
void suspects_sort_out(struct report *report, const leak_suspect_list *suspects,
                       site_namer name_site, void *context, leak_suspect_list *accused,
                       leak_suspect_list *candidates);

/* After the report has its other findings. */
void report_add_growth(struct report *report, const struct growth_evidence *evidence,
                       const leak_suspect_list *accused, const leak_suspect_list *candidates);
