/* A size class rises if it has gone up in three steps or more, over 4 s or more, by three times as
 * much as it ever fell, and has not since paused for twice as long as it did before. That passes
 * over a full cache, whose classes are flat however long its blocks live, and a sawtooth that has
 * fallen. In a heap that only fragments, other classes fall as fast. Where walks are few or none,
 * the resident size of the allocator's mappings stands in, and two walks still narrow its sizes. */
#include "nmtbpf/analysis/heap_growth.h"

#include <math.h>

#define MIN_GROWTH_BYTES (64 * 1024)
/* A leak of many sizes is spread over as many classes. */
#define MIN_CLASS_GROWTH_BYTES (8 * 1024)
/* Walks of a huge heap are too far apart to follow it. */
#define MAX_WALK_LAG_MS 15000
#define ENOUGH_WALKS 8
/* Of what the classes have grown by between a few walks. */
#define NOTABLE_CLASS_SHARE 0.05
/* Of the rate of all that rises. */
#define TRADED_SHARE 0.7
#define NOTABLE_GROUP_SHARE 0.02
/* No allocator rounds a request up by more than a quarter. */
#define LEAST_FILL 0.75

enum horizon {
    RECENT,
    WHOLE_RUN,
    HORIZONS,
};

/* The first spans about four minutes, so a leak that starts late shows soon. */
static const struct series_plan plans[HORIZONS] = {{.first_slot_ms = 250, .widest_slot_ms = 4000},
                                                   {.first_slot_ms = 250}};

struct trace {
    struct series series[HORIZONS];
};

struct gauge {
    struct trace trace;
    struct series_point last;
    int64_t earlier_bytes;    /* what it would read if nothing had been allocated since the start */
    struct series_point base; /* from which a group's bytes count; at time 0 until it is known */
};

struct heap_growth {
    struct gauge gauges[HEAP_GAUGES];
    int64_t exact_bytes, exact_until_ms;
    int64_t kept_bytes; /* of the resident growth: not in use at the last walk */

    /* Each has its points at the same times as GAUGE_USED. NULL while the class has not changed. */
    struct trace *classes[SIZE_CLASSES];
    struct class_census last;
    int64_t first_bytes[SIZE_CLASSES], base_bytes[SIZE_CLASSES];
    int64_t first_walk_ms;
};

void class_census_take(const struct heap_set *set, struct class_census *census)
{
    const struct heap_summary *largest = NULL;

    *census = (struct class_census){0};
    vec_for_each (heap, &set->heaps) {
        if (!heap->kind->allocator)
            continue;
        if (!largest || heap->used_bytes > largest->used_bytes)
            largest = heap;
        for (size_t index = 0; index < SIZE_CLASSES; index++)
            census->bytes[index] += heap->class_bytes[index];
    }
    for (size_t index = 0; largest && index < SIZE_CLASSES; index++) {
        census->header = largest->kind->rounding.header;
        if (largest->class_bytes[index] > 0)
            class_set_add(&census->served, index);
    }
}

struct heap_growth *heap_growth_create(void)
{
    return mem_alloc(1, sizeof(struct heap_growth));
}

void heap_growth_destroy(struct heap_growth *growth)
{
    for (size_t index = 0; index < SIZE_CLASSES; index++)
        free(growth->classes[index]);
    free(growth);
}

static size_t readings(const struct heap_growth *growth, enum heap_gauge gauge)
{
    return growth->gauges[gauge].trace.series[RECENT].slots.count;
}

/* A few walks far apart show a trend less surely than many scans do. */
static bool walks_serve(const struct heap_growth *growth)
{
    size_t walks = readings(growth, GAUGE_USED);

    return walks && (walks >= ENOUGH_WALKS || readings(growth, GAUGE_RESIDENT) <= walks + 2) &&
           growth->gauges[GAUGE_RESIDENT].last.at_ms - growth->gauges[GAUGE_USED].last.at_ms <=
               MAX_WALK_LAG_MS;
}

static int64_t grown_bytes(const struct heap_growth *growth)
{
    enum heap_gauge best = walks_serve(growth) ? GAUGE_USED : GAUGE_RESIDENT;
    const struct gauge *gauge = &growth->gauges[best];

    if (!readings(growth, best))
        return growth->exact_bytes;
    return gauge->last.amount - gauge->earlier_bytes -
           (best == GAUGE_RESIDENT ? growth->kept_bytes : 0);
}

/* An allocator may keep what is freed, and then only a walk shows that it was. */
static void measure_kept(struct heap_growth *growth)
{
    const struct gauge *used = &growth->gauges[GAUGE_USED];
    const struct gauge *resident = &growth->gauges[GAUGE_RESIDENT];
    const struct series *series = &resident->trace.series[RECENT];

    if (!series->slots.count)
        return;

    size_t since = MAX(series_count_since(series, used->last.at_ms), 1);
    struct series_point then = resident->last.at_ms <= used->last.at_ms
                                   ? resident->last
                                   : series->points[series->slots.count - since];

    growth->kept_bytes = MAX(
        then.amount - resident->earlier_bytes - MAX(used->last.amount - used->earlier_bytes, 0), 0);
}

static void trace_add(struct trace *trace, struct series_point point)
{
    for (size_t i = 0; i < HORIZONS; i++)
        series_add(&trace->series[i], plans[i], point);
}

static void trace_fill(struct trace *trace, int64_t amount)
{
    for (size_t i = 0; i < (size_t)HORIZONS * SERIES_POINTS; i++)
        trace->series[i / SERIES_POINTS].points[i % SERIES_POINTS].amount = amount;
}

static void take_census(struct heap_growth *growth, const struct heap_measure *measure)
{
    const int64_t *bytes = measure->census.bytes;

    if (!readings(growth, GAUGE_USED)) {
        memcpy(growth->first_bytes, bytes, sizeof(growth->first_bytes));
        growth->first_walk_ms = measure->at_ms;
    }
    for (size_t index = 0; index < SIZE_CLASSES; index++) {
        struct trace **trace = &growth->classes[index];

        if (!*trace && bytes[index] != growth->first_bytes[index]) {
            *trace = mem_alloc(1, sizeof(**trace));
            **trace = growth->gauges[GAUGE_USED].trace;
            trace_fill(*trace, growth->first_bytes[index]);
        }
        if (*trace)
            trace_add(*trace, (struct series_point){measure->at_ms, bytes[index]});
    }
    growth->last = measure->census;
}

void heap_growth_observe(struct heap_growth *growth, const struct heap_measure *measure,
                         int64_t tracked_bytes)
{
    struct gauge *gauge = &growth->gauges[measure->gauge];
    bool is_first = !readings(growth, measure->gauge);

    if (!is_first && measure->at_ms <= gauge->last.at_ms)
        return;
    if (tracked_bytes != FIGURE_UNKNOWN)
        gauge->earlier_bytes = measure->bytes - tracked_bytes;
    else if (is_first)
        gauge->earlier_bytes = measure->bytes - grown_bytes(growth);
    if (is_first && measure->gauge == GAUGE_USED)
        gauge->earlier_bytes = MAX(gauge->earlier_bytes, 0);
    if (measure->gauge == GAUGE_USED)
        take_census(growth, measure);
    gauge->last = (struct series_point){measure->at_ms, measure->bytes};
    trace_add(&gauge->trace, gauge->last);
    if (tracked_bytes != FIGURE_UNKNOWN)
        growth->kept_bytes = 0;
    else if (measure->gauge == GAUGE_USED)
        measure_kept(growth);
    if (!is_first && tracked_bytes == FIGURE_UNKNOWN)
        return;
    gauge->base = gauge->last;
    if (measure->gauge == GAUGE_USED)
        memcpy(growth->base_bytes, measure->census.bytes, sizeof(growth->base_bytes));
}

void heap_growth_leave_exact(struct heap_growth *growth, int64_t at_ms, int64_t tracked_bytes)
{
    growth->exact_bytes = tracked_bytes;
    growth->exact_until_ms = at_ms;
}

static bool is_empty(const struct class_set *set)
{
    return !memcmp(set, &(struct class_set){0}, sizeof(*set));
}

void heap_growth_settle(struct heap_growth *growth, const struct growth_group *group)
{
    growth->gauges[GAUGE_RESIDENT].base.amount += llround(group->bytes);
    for (size_t index = 0; index < SIZE_CLASSES; index++) {
        if (is_empty(&group->classes) || class_set_has(&group->classes, index))
            growth->base_bytes[index] = growth->last.bytes[index];
    }
    for (size_t i = 0; i < HEAP_GAUGES; i++)
        growth->gauges[i].base.at_ms = growth->exact_until_ms;
}

/* A recent rise that has not passed what the figure once fell from is one tooth of a saw. */
static struct series_rise judge(const struct trace *trace, int sign, int64_t least_bytes)
{
    struct series_rise recent = series_judge_rise(&trace->series[RECENT], sign, least_bytes);
    struct series_rise whole = series_judge_rise(&trace->series[WHOLE_RUN], sign, least_bytes);

    return recent.is_rising && recent.rate * (double)recent.span_ms / 1000 > (double)whole.fall
               ? recent
               : whole;
}

/* A request is served from the first class above it that the heap has. */
static void add_requests(const struct class_census *census, uint32_t index, struct class_set *set)
{
    uint64_t top = size_class_top(index);
    uint32_t lowest = index;

    while (lowest > 1 && !class_set_has(&census->served, lowest - 1) &&
           (double)size_class_top(lowest - 1) > LEAST_FILL * (double)top - 32)
        lowest--;

    uint64_t below = lowest ? size_class_top(lowest - 1) : 0;

    /* Large blocks are also rounded up to pages. */
    below -= MIN(below, census->header + (top > OWN_MAPPING_BYTES / 4 ? HEAP_PAGE_BYTES : 0));
    for (uint32_t request = size_class(below + 1);
         request <= size_class(top - MIN(top, census->header)); request++)
        class_set_add(set, request);
}

/* A group while it is being put together. */
struct gathering {
    struct growth_group group;
    double grown, blocks;
};

static void gather(const struct heap_growth *growth, uint32_t index, double grown,
                   struct gathering *gathering)
{
    struct growth_group *group = &gathering->group;
    int64_t top = (int64_t)size_class_top(index);

    add_requests(&growth->last, index, &group->requests);
    group->smallest_bytes = group->smallest_bytes
                                ?: top <= FINE_BYTES ? top
                                                     : (int64_t)size_class_top(index - 1);
    group->largest_bytes = top;
    gathering->grown += grown;
    gathering->blocks += grown / (double)MAX(top, 1);
    group->typical_bytes = llround(gathering->grown / gathering->blocks);
}

/* What it has risen by since the gauge's base, and in the time that no measurement covers. */
static double with_unmeasured(const struct heap_growth *growth, const struct gauge *gauge,
                              const struct series_rise *rise, int64_t measured, int64_t at_ms)
{
    int64_t after_ms = MIN(MAX(at_ms - gauge->last.at_ms, 0), MAX_WALK_LAG_MS);
    int64_t before_ms =
        rise->since_ms <= gauge->base.at_ms ? gauge->base.at_ms - growth->exact_until_ms : 0;

    return MAX((double)measured +
                   (rise->unevenness > 1 ? 0 : rise->rate * (double)(after_ms + before_ms) / 1000),
               0);
}

static void add_group(struct growth_figures *figures, const struct growth_group *group)
{
    size_t place = MIN(figures->group_count, MAX_GROWTH_GROUPS - 1);

    if (figures->group_count == MAX_GROWTH_GROUPS &&
        figures->groups[place].rise.rate > group->rise.rate)
        return;
    for (; place && figures->groups[place - 1].rise.rate < group->rise.rate; place--)
        figures->groups[place] = figures->groups[place - 1];
    figures->groups[place] = *group;
    figures->group_count = MIN(figures->group_count + 1, MAX_GROWTH_GROUPS);
}

/* Blocks of varying size that replace each other leave some classes fuller, and others emptier. */
static bool drains_neighbours(const struct heap_growth *growth, const struct growth_group *group)
{
    int64_t own = 0;

    for (size_t index = 0; index < SIZE_CLASSES; index++) {
        if (class_set_has(&group->classes, index))
            own += growth->last.bytes[index] - growth->first_bytes[index];
    }
    return heap_growth_of_sizes(growth, group->smallest_bytes / 2, group->largest_bytes * 2) <
           own / 2;
}

static void close_group(const struct heap_growth *growth, struct growth_group *group, int64_t at_ms,
                        struct growth_figures *figures)
{
    struct trace sum = growth->gauges[GAUGE_USED].trace;
    int64_t measured = 0;

    trace_fill(&sum, 0);
    for (size_t index = 0; index < SIZE_CLASSES; index++) {
        if (!class_set_has(&group->classes, index))
            continue;
        measured += growth->last.bytes[index] - growth->base_bytes[index];
        for (size_t i = 0; i < (size_t)HORIZONS * SERIES_POINTS; i++)
            sum.series[i / SERIES_POINTS].points[i % SERIES_POINTS].amount +=
                growth->classes[index]->series[i / SERIES_POINTS].points[i % SERIES_POINTS].amount;
    }
    group->rise = judge(&sum, 1, MIN_GROWTH_BYTES);
    group->bytes =
        with_unmeasured(growth, &growth->gauges[GAUGE_USED], &group->rise, measured, at_ms);
    if (group->rise.is_rising && !drains_neighbours(growth, group))
        add_group(figures, group);
}

/* Whether a class too thinly filled to be judged by itself has at least never fallen. */
static bool has_only_risen(const struct trace *trace)
{
    const struct series *series = &trace->series[RECENT];

    for (size_t i = 1; i < series->slots.count; i++) {
        if (series->points[i].amount < series->points[i - 1].amount)
            return false;
    }
    return series->points[series->slots.count - 1].amount > series->points[0].amount;
}

/* Classes within a factor of two are taken together, since one cause often has several sizes. */
static void group_by_walks(const struct heap_growth *growth, int64_t at_ms,
                           struct growth_figures *figures)
{
    struct gathering gathering = {0};
    double falling = 0, rising = 0;

    for (uint32_t index = 1; index < SIZE_CLASSES; index++) {
        const struct trace *trace = growth->classes[index];

        if (!trace)
            continue;

        struct series_rise fall = judge(trace, -1, MIN_CLASS_GROWTH_BYTES);
        int64_t grown = growth->last.bytes[index] - growth->first_bytes[index];

        falling += fall.is_rising ? fall.rate : 0;
        if (!judge(trace, 1, MIN_CLASS_GROWTH_BYTES).is_rising &&
            !(size_class_top(index) > DETOUR_BYTES && has_only_risen(trace)))
            continue;
        if (gathering.blocks &&
            (int64_t)size_class_top(index) > 2 * gathering.group.largest_bytes) {
            close_group(growth, &gathering.group, at_ms, figures);
            gathering = (struct gathering){0};
        }
        class_set_add(&gathering.group.classes, index);
        gather(growth, index, (double)MAX(grown, 1), &gathering);
    }
    if (gathering.blocks)
        close_group(growth, &gathering.group, at_ms, figures);
    for (size_t i = 0; i < figures->group_count; i++)
        rising += figures->groups[i].rise.rate;
    while (figures->group_count &&
           figures->groups[figures->group_count - 1].rise.rate < NOTABLE_GROUP_SHARE * rising)
        figures->group_count--;
    figures->only_trades = rising && falling >= TRADED_SHARE * rising;
}

/* The last reading, less a jump that the rise has had nothing like. That may be other code's. */
static int64_t without_jump(const struct gauge *gauge, const struct series_rise *rise)
{
    const struct series *series = &gauge->trace.series[RECENT];

    if (series->slots.count < 2)
        return gauge->last.amount;

    struct series_point before = series->points[series->slots.count - 2];
    double so_far = rise->rate * (double)(rise->span_ms + gauge->last.at_ms - before.at_ms) / 1000;

    return (double)(gauge->last.amount - before.amount) > so_far ? before.amount
                                                                 : gauge->last.amount;
}

/* Two walks cannot show a trend, but they can say where that of the resident size lies. */
static void group_by_resident_size(const struct heap_growth *growth, int64_t at_ms,
                                   struct growth_figures *figures)
{
    const struct gauge *resident = &growth->gauges[GAUGE_RESIDENT];
    int64_t between_ms = growth->gauges[GAUGE_USED].last.at_ms - growth->first_walk_ms;
    double expected = figures->resident.rate * (double)between_ms / 1000;
    struct gathering gathering = {.group.rise = figures->resident};

    for (uint32_t index = 1; between_ms > 0 && index < SIZE_CLASSES; index++) {
        double grown = (double)(growth->last.bytes[index] - growth->first_bytes[index]);

        if (grown >= NOTABLE_CLASS_SHARE * expected)
            gather(growth, index, grown, &gathering);
    }
    if (gathering.grown <= expected / 2) {
        gathering.group = (struct growth_group){.rise = figures->resident};
        memset(&gathering.group.requests, 0xff, sizeof(gathering.group.requests));
    }
    figures->only_trades =
        between_ms > 0 && expected > 16 * MIN_GROWTH_BYTES &&
        (double)heap_growth_of_sizes(growth, 0, UINT64_MAX) < (1 - TRADED_SHARE) * expected;
    gathering.group.bytes =
        with_unmeasured(growth, resident, &figures->resident,
                        without_jump(resident, &figures->resident) - resident->base.amount, at_ms);
    add_group(figures, &gathering.group);
}

void heap_growth_figures(const struct heap_growth *growth, int64_t at_ms,
                         struct growth_figures *figures)
{
    bool by_walks = walks_serve(growth);
    const struct gauge *best = &growth->gauges[by_walks ? GAUGE_USED : GAUGE_RESIDENT];

    *figures = (struct growth_figures){
        .bytes = (double)MAX(grown_bytes(growth), 0),
        .measured_bytes = best->last.amount - best->trace.series[WHOLE_RUN].points[0].amount,
        .margin_bytes = (double)judge(&best->trace, 1, MIN_GROWTH_BYTES).fall,
        .resident = judge(&growth->gauges[GAUGE_RESIDENT].trace, 1, MIN_GROWTH_BYTES),
    };
    if (by_walks)
        group_by_walks(growth, at_ms, figures);
    else if (figures->resident.is_rising)
        group_by_resident_size(growth, at_ms, figures);
}

void heap_growth_room(const struct heap_growth *growth, const struct growth_group *group,
                      double room[SIZE_CLASSES])
{
    double grown = group->rise.rate * (double)group->rise.span_ms / 1000;

    for (size_t request = 0; request < SIZE_CLASSES; request++)
        room[request] = is_empty(&group->classes);
    for (uint32_t index = 1; index < SIZE_CLASSES; index++) {
        if (!class_set_has(&group->classes, index))
            continue;

        const struct series *series = &growth->classes[index]->series[WHOLE_RUN];
        int64_t lowest = growth->last.bytes[index];
        struct class_set requests = {0};

        for (size_t i = series->slots.count - series_count_since(series, group->rise.since_ms);
             i < series->slots.count; i++)
            lowest = MIN(lowest, series->points[i].amount);
        add_requests(&growth->last, index, &requests);
        /* A heap without slabs hands out a larger block where the rest would be too small to use.
         */
        if (growth->last.header && index > 2)
            add_requests(&growth->last, size_class(size_class_top(index - 1) - 8), &requests);
        for (size_t request = 0; request < SIZE_CLASSES; request++) {
            if (class_set_has(&requests, request))
                room[request] += (double)(growth->last.bytes[index] - lowest) / grown;
        }
    }
}

int64_t heap_growth_held_in_sizes(const struct heap_growth *growth, uint64_t least, uint64_t most)
{
    int64_t held = 0;

    for (uint32_t index = size_class(least); index <= size_class(most); index++)
        held += growth->last.bytes[index];
    return held;
}

int64_t heap_growth_of_sizes(const struct heap_growth *growth, uint64_t least, uint64_t most)
{
    int64_t grown = 0;

    for (uint32_t index = size_class(least); index <= size_class(most); index++)
        grown += growth->last.bytes[index] - growth->first_bytes[index];
    return grown;
}
