/* The latest points are all kept. Older ones are thinned to one for each span of time, and the span
 * doubles whenever they no longer fit. A span keeps its most resident point whole, where an average
 * would flatten spikes and show figures that never held together. */
#include "nmtbpf/model/history.h"

#include <math.h>

typedef VEC(int64_t) series;

enum total_series {
    TIME,
    RESIDENT,
    LIVE_BYTES,
    LIVE_COUNT,
    ALLOCATED_BYTES,
    ALLOCATED_COUNT,
    IS_SPIKE,
    TOTAL_SERIES,
};

struct recorded_category {
    char *name;
    series resident, live;
    int64_t peak;
};

struct history_recorder {
    series totals[TOTAL_SERIES];
    VEC(struct recorded_category) categories;
    int64_t span_ms;
    bool left_some_out; /* so the past of a newcomer is unknown, not zero */
};

const struct history_category *history_find_category(const struct history *history,
                                                     const char *name)
{
    for (size_t i = 0; history && i < history->category_count; i++) {
        if (strcmp(history->categories[i].name, name) == 0)
            return &history->categories[i];
    }
    return NULL;
}

bool history_is_spike(const struct history *history, size_t point)
{
    for (size_t i = 0; i < history->category_count; i++) {
        if (history->categories[i].resident_bytes[point] != FIGURE_UNKNOWN)
            return false;
    }
    return history->category_count && history->resident_bytes[point] != FIGURE_UNKNOWN;
}

int64_t history_rate(const struct history *history, const int64_t *figures, int64_t window_ms)
{
    if (history->point_count < 2)
        return FIGURE_UNKNOWN;
    const int64_t *time = history->time_ms;
    size_t last = history->point_count - 1, first = last;

    for (size_t i = last; i-- > 0;) {
        if (history_is_spike(history, i))
            continue;
        if (figures[i] == FIGURE_UNKNOWN)
            break;
        first = i;
        if ((double)time[last] - (double)time[first] >= (double)window_ms)
            break;
    }
    if (figures[first] == FIGURE_UNKNOWN || figures[last] == FIGURE_UNKNOWN ||
        time[last] <= time[first])
        return FIGURE_UNKNOWN;
    return llround(((double)figures[last] - (double)figures[first]) * 1000 /
                   ((double)time[last] - (double)time[first]));
}

struct history_recorder *history_recorder_create(void)
{
    struct history_recorder *recorder = mem_alloc(1, sizeof(*recorder));

    recorder->span_ms = 1;
    return recorder;
}

static void release_category(struct recorded_category *category)
{
    free(category->name);
    vec_free(&category->resident);
    vec_free(&category->live);
}

void history_recorder_destroy(struct history_recorder *recorder)
{
    if (!recorder)
        return;
    for (size_t i = 0; i < TOTAL_SERIES; i++)
        vec_free(&recorder->totals[i]);
    vec_for_each (category, &recorder->categories)
        release_category(category);
    vec_free(&recorder->categories);
    free(recorder);
}

static void keep_in_series(series *figures, const size_t *kept, size_t count)
{
    for (size_t i = 0; i < count; i++)
        figures->items[i] = figures->items[kept[i]];
    figures->count = count;
}

/* `kept` holds rising indices. */
static void keep_points(struct history_recorder *recorder, const size_t *kept, size_t count)
{
    for (size_t i = 0; i < TOTAL_SERIES; i++)
        keep_in_series(&recorder->totals[i], kept, count);
    vec_for_each (category, &recorder->categories) {
        keep_in_series(&category->resident, kept, count);
        keep_in_series(&category->live, kept, count);
    }
}

/* Picks the first point, one for each span, and the recent ones. Returns how many. */
static size_t choose_points(const struct history_recorder *recorder, size_t *kept)
{
    const int64_t *time = recorder->totals[TIME].items;
    const int64_t *resident = recorder->totals[RESIDENT].items;
    size_t total = recorder->totals[TIME].count, count = 0;

    for (size_t i = 0; i < total; i++) {
        bool shares_span = count > 1 && i < total - HISTORY_RECENT_POINTS &&
                           time[i] / recorder->span_ms == time[i - 1] / recorder->span_ms;

        if (!shares_span)
            kept[count++] = i;
        else if (resident[i] > resident[kept[count - 1]])
            kept[count - 1] = i;
    }
    return count;
}

static void make_room(struct history_recorder *recorder)
{
    size_t kept[HISTORY_MAX_POINTS], count;

    if (recorder->totals[TIME].count < HISTORY_MAX_POINTS)
        return;
    while ((count = choose_points(recorder, kept)) == HISTORY_MAX_POINTS)
        recorder->span_ms *= 2;
    keep_points(recorder, kept, count);
}

static void append_point(struct history_recorder *recorder)
{
    make_room(recorder);
    for (size_t i = 0; i < TOTAL_SERIES; i++)
        vec_push(&recorder->totals[i], 0);
    vec_for_each (category, &recorder->categories) {
        vec_push(&category->resident, 0);
        vec_push(&category->live, 0);
    }
}

/* What a category that a report leaves out had: nothing, unless the total was unknown too. */
static int64_t absent(int64_t total)
{
    return total == FIGURE_UNKNOWN ? FIGURE_UNKNOWN : 0;
}

static void start_category(struct history_recorder *recorder, struct recorded_category *category,
                           const char *name)
{
    *category = (struct recorded_category){.name = mem_strdup(name)};
    for (size_t i = 0; i < recorder->totals[TIME].count; i++) {
        bool known = !recorder->left_some_out && !recorder->totals[IS_SPIKE].items[i];

        vec_push(&category->resident,
                 known ? absent(recorder->totals[RESIDENT].items[i]) : FIGURE_UNKNOWN);
        vec_push(&category->live,
                 known ? absent(recorder->totals[LIVE_BYTES].items[i]) : FIGURE_UNKNOWN);
    }
}

/* NULL if there is no room, and every recorded category has been at least `size`. */
static struct recorded_category *category_for(struct history_recorder *recorder, const char *name,
                                              int64_t size)
{
    struct recorded_category *slot = NULL;

    vec_for_each (category, &recorder->categories) {
        if (strcmp(category->name, name) == 0)
            return category;
        if (!slot || category->peak < slot->peak)
            slot = category;
    }
    if (!slot || recorder->categories.count < HISTORY_MAX_CATEGORIES) {
        vec_push(&recorder->categories, (struct recorded_category){0});
        slot = vec_last(&recorder->categories);
    } else {
        recorder->left_some_out = true;
        if (slot->peak >= size)
            return NULL;
        release_category(slot);
    }
    start_category(recorder, slot, name);
    return slot;
}

static void set_last_point(struct history_recorder *recorder, const struct report *report)
{
    const struct usage *total = &report->total;
    series *totals = recorder->totals;

    *vec_last(&totals[RESIDENT]) = total->resident_bytes;
    *vec_last(&totals[LIVE_BYTES]) = total->malloc.live_bytes;
    *vec_last(&totals[LIVE_COUNT]) = total->malloc.live_count;
    *vec_last(&totals[ALLOCATED_BYTES]) = total->malloc.allocated_bytes;
    *vec_last(&totals[ALLOCATED_COUNT]) = total->malloc.allocated_count;
    vec_for_each (recorded, &recorder->categories) {
        *vec_last(&recorded->resident) = absent(total->resident_bytes);
        *vec_last(&recorded->live) = absent(total->malloc.live_bytes);
    }
    vec_for_each (category, &report->categories) {
        const struct usage *usage = &category->usage;
        int64_t size = MAX(usage->resident_bytes, usage->malloc.live_bytes);
        struct recorded_category *recorded = category_for(recorder, category->name, size);

        if (!recorded)
            continue;
        recorded->peak = MAX(recorded->peak, size);
        *vec_last(&recorded->resident) = usage->resident_bytes;
        *vec_last(&recorded->live) = usage->malloc.live_bytes;
    }
}

static const int64_t *copy_series(struct arena *arena, const series *figures)
{
    return arena_copy(arena, figures->items, figures->count * sizeof(*figures->items));
}

const struct history *history_copy(const struct history_recorder *recorder, struct arena *arena)
{
    struct history *history = arena_alloc(arena, 1, sizeof(*history));
    struct history_category *copy = arena_alloc(arena, recorder->categories.count, sizeof(*copy));

    *history = (struct history){
        .point_count = recorder->totals[TIME].count,
        .time_ms = copy_series(arena, &recorder->totals[TIME]),
        .resident_bytes = copy_series(arena, &recorder->totals[RESIDENT]),
        .malloc_live_bytes = copy_series(arena, &recorder->totals[LIVE_BYTES]),
        .malloc_live_count = copy_series(arena, &recorder->totals[LIVE_COUNT]),
        .allocated_bytes = copy_series(arena, &recorder->totals[ALLOCATED_BYTES]),
        .allocated_count = copy_series(arena, &recorder->totals[ALLOCATED_COUNT]),
        .categories = copy,
        .category_count = recorder->categories.count,
    };
    vec_for_each (category, &recorder->categories) {
        *copy++ = (struct history_category){
            .name = arena_strdup(arena, category->name),
            .resident_bytes = copy_series(arena, &category->resident),
            .malloc_live_bytes = copy_series(arena, &category->live),
        };
    }
    return history;
}

void history_record_spike(struct history_recorder *recorder, struct spike spike,
                          const struct report *next)
{
    series *totals = recorder->totals;

    if (!totals[TIME].count || !stands_above(spike.resident_bytes, *vec_last(&totals[RESIDENT])) ||
        !stands_above(spike.resident_bytes, next->total.resident_bytes))
        return;

    int64_t time = MAX(MIN(spike.at_ms, next->duration_ms - 1), *vec_last(&totals[TIME]) + 1);

    if (time >= next->duration_ms)
        return;
    append_point(recorder);
    for (size_t i = 0; i < TOTAL_SERIES; i++)
        *vec_last(&totals[i]) = FIGURE_UNKNOWN;
    vec_for_each (category, &recorder->categories)
        *vec_last(&category->resident) = *vec_last(&category->live) = FIGURE_UNKNOWN;
    *vec_last(&totals[TIME]) = time;
    *vec_last(&totals[RESIDENT]) = spike.resident_bytes;
    *vec_last(&totals[IS_SPIKE]) = true;
}

void history_record(struct history_recorder *recorder, const struct report *report)
{
    series *time = &recorder->totals[TIME];

    /* A second report of the same moment replaces the first. */
    if (!time->count || report->duration_ms > *vec_last(time)) {
        append_point(recorder);
        *vec_last(time) = report->duration_ms;
    }
    set_last_point(recorder, report);
}
