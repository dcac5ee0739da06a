/* How a process's memory changed over a run, in bounded space. */
#pragma once

#include "nmtbpf/model/report.h"

/* What a recorder keeps. Readers accept any size, since a saved report may come from anywhere. */
#define HISTORY_MAX_POINTS 360
#define HISTORY_RECENT_POINTS 120 /* the latest ones, none of which is ever thinned out */
#define HISTORY_MAX_CATEGORIES 128

/* Every array holds one figure for each point, the oldest first. Any but a time may be
 * FIGURE_UNKNOWN. */
struct history_category {
    const char *name;
    const int64_t *resident_bytes, *malloc_live_bytes;
};

struct history {
    size_t point_count;
    const int64_t *time_ms; /* since the start; rising, and unevenly spaced */
    const int64_t *resident_bytes, *malloc_live_bytes, *malloc_live_count;
    const int64_t *allocated_bytes, *allocated_count; /* running totals */
    const struct history_category *categories;
    size_t category_count;
};

/* NULL if there is none of that name. Accepts a NULL history. */
const struct history_category *history_find_category(const struct history *history,
                                                     const char *name);

/* The change of `figures`, one of the history's arrays, per second over about the last
 * `window_ms`. FIGURE_UNKNOWN until there are two known points. */
int64_t history_rate(const struct history *history, const int64_t *figures, int64_t window_ms);

/* One for each process. */
struct history_recorder;

struct history_recorder *history_recorder_create(void);
/* Accepts NULL. */
void history_recorder_destroy(struct history_recorder *recorder);

/* Adds the report's total and categories as the point at its duration_ms. */
void history_record(struct history_recorder *recorder, const struct report *report);
/* All that is kept. */
const struct history *history_copy(const struct history_recorder *recorder, struct arena *arena);
