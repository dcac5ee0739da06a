/* How a process's memory changed over a run, in bounded space. */
#pragma once

#include "nmtbpf/model/report.h"

/* What a recorder keeps. Readers accept any size, since a saved report may come from anywhere. */
#define HISTORY_MAX_POINTS 360
#define HISTORY_RECENT_POINTS 120 /* the latest ones, none of which is ever thinned out */
#define HISTORY_MAX_CATEGORIES 128

/* Less than this above its neighbours is an allocator's ordinary breathing, and no spike. */
static inline bool stands_above(int64_t resident_bytes, int64_t neighbour)
{
    return neighbour >= 0 && resident_bytes - neighbour >= MAX(neighbour / 10, 8 << 20);
}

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

/* Whether the point lies between two refreshes, and so has only the total's resident bytes. */
bool history_is_spike(const struct history *history, size_t point);

/* The change of `figures`, one of the history's arrays, per second over about the last
 * `window_ms`, spikes aside. FIGURE_UNKNOWN until there are two known points. */
int64_t history_rate(const struct history *history, const int64_t *figures, int64_t window_ms);

/* One for each process. */
struct history_recorder;

struct history_recorder *history_recorder_create(void);
/* Accepts NULL. */
void history_recorder_destroy(struct history_recorder *recorder);

/* The highest resident bytes between two refreshes. */
struct spike {
    int64_t at_ms, resident_bytes;
};

/* Before the `next` report is recorded. Adds a point if the spike stands well above both. */
void history_record_spike(struct history_recorder *recorder, struct spike spike,
                          const struct report *next);
/* Adds the report's total and categories as the point at its duration_ms. */
void history_record(struct history_recorder *recorder, const struct report *report);
/* All that is kept. */
const struct history *history_copy(const struct history_recorder *recorder, struct arena *arena);
