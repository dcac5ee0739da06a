/* A collector on a fake clock, against a port that plays a busy service and its kernel. */
#pragma once

#include "../../src/collect/collector.h"
#include "nmtbpf/heap/heap.h"
#include "unit.h"

#include <math.h>

#define HIT_NS 1000
#define FAKE_SITES 8
#define FOR_EVER INFINITY

/* One function that allocates. Its first site's id is its place, from 1. */
struct source {
    uint64_t size;
    double per_ms, life_ms;
    int64_t gust_ms;  /* it works for a fifth of each such time, five times as fast; 0 for always */
    double growth;    /* each call replaces its one block by one so many times as large */
    uint64_t most;    /* if its sizes vary */
    uint64_t paths;   /* each is a site of its own */
    bool is_of_first; /* these are more calls of the first source's sites */
    /* Blocks that go are kept in a ring, and a new one takes the address of the one it replaces. */
    bool at_random; /* and not the oldest */
    bool is_steady; /* no walk finds the ring fuller or emptier */

    int64_t bytes, count; /* that it holds for good */
    double due;
    uint64_t calls, drawn_calls;
    uint32_t *ring;                /* of varying sizes, as of `drawn_calls` */
    int64_t classes[SIZE_CLASSES]; /* what those take of the heap */
    struct table samples;          /* of struct sample, by the slot from 1 */
};

struct sample {
    int64_t burst;
    uint64_t site_id, size;
    enum sample_source source;
};

struct rig {
    struct collector collector;
    struct process_state state;
    int64_t now_ms, due_ns;
    bool on[PROBE_PARTS];
    struct probe_cost cost;
    struct table cohorts; /* of struct cohort_sample */
    int64_t bursts;
    uint64_t seed;
    int64_t service_ms, busy_until_ns; /* it falls behind while its probes fill a core */

    struct source sources[FAKE_SITES];
    int64_t mappings;      /* in a millisecond */
    double detour_share;   /* of the small calls */
    int64_t walk_ms;       /* between walks; 0 for none */
    struct source stepped; /* blocks that no call was seen to make */
};

static inline int64_t fake_set_part(void *context, enum probe_part part, bool on)
{
    struct rig *rig = context;

    rig->bursts += on && part == PART_ALLOCATIONS;
    rig->on[part] = on;
    return rig->now_ms * NS_PER_MS;
}

static inline bool fake_is_settled(void *context)
{
    return context;
}

static inline struct probe_cost fake_cost(void *context)
{
    return ((struct rig *)context)->cost;
}

static inline void fake_read_sites(void *context, site_totals_list *sites)
{
    (void)context, (void)sites;
}

static inline void fake_empty(struct table *table)
{
    table_for_each (slot, table)
        free(slot->value);
    table_release(table);
}

static inline void fake_take_samples(void *context, struct harvest *harvest)
{
    struct rig *rig = context;

    table_for_each (slot, &rig->cohorts)
        vec_push(&harvest->cohorts, *(struct cohort_sample *)slot->value);
    fake_empty(&rig->cohorts);
}

static inline void fake_retire_blocks(void *context)
{
    (void)context;
}

static inline struct rig *rig_start(const char *mode, uint64_t seed)
{
    struct rig *rig = mem_alloc(1, sizeof(*rig));

    rig->now_ms = rig->service_ms = 1000000 + (int64_t)seed;
    rig->seed = seed;
    rig->walk_ms = SECOND_MS;
    rig->detour_share = 0.01;
    rig->on[PART_MAPPINGS] = true;
    rig->collector = (struct collector){
        .ops = collector_named(mode),
        .port = {rig, &rig->state, 0, notes_create(), fake_set_part, fake_is_settled, fake_cost,
                 fake_read_sites, fake_take_samples, fake_retire_blocks},
        .limit = 0.05,
        .max_blocks = 1 << 22,
        .started_ms = rig->now_ms,
        .rounding = &heap_kind_of_allocator("glibc")->rounding,
        .growth = heap_growth_create(),
    };
    if (rig->collector.ops->start)
        rig->collector.ops->start(&rig->collector, rig->now_ms * NS_PER_MS);
    return rig;
}

static inline void rig_finish(struct rig *rig)
{
    if (rig->collector.ops->release)
        rig->collector.ops->release(&rig->collector);
    heap_growth_destroy(rig->collector.growth);
    notes_destroy(rig->collector.port.notes);
    fake_empty(&rig->cohorts);
    for (size_t i = 0; i < FAKE_SITES; i++) {
        fake_empty(&rig->sources[i].samples);
        free(rig->sources[i].ring);
    }
    free(rig);
}

static inline void fake_hits(struct rig *rig, int64_t hits)
{
    rig->cost.hits += hits;
    rig->cost.ns += hits * HIT_NS;
}

static inline struct cohort_counters *fake_cohort(struct rig *rig, uint64_t site_id, uint64_t size)
{
    uint64_t key = COHORT_KEY(site_id, size_class(size));
    struct cohort_sample *cohort = table_get(&rig->cohorts, key);

    if (!cohort) {
        cohort = mem_alloc(1, sizeof(*cohort));
        *cohort = (struct cohort_sample){.site_id = site_id, .size_class = size_class(size)};
        table_put(&rig->cohorts, key, cohort);
    }
    return &cohort->counters;
}

static inline uint64_t fake_size(struct rig *rig, const struct source *source)
{
    return source->size +
           (source->most ? random_below(&rig->seed, source->most - source->size + 1) : 0);
}

static inline bool fake_has_ring(const struct source *source)
{
    return isfinite(source->life_ms) && source->life_ms >= 1;
}

static inline uint64_t fake_slots(const struct source *source)
{
    return 1 + (uint64_t)(source->per_ms * source->life_ms);
}

static inline uint64_t fake_slot(struct rig *rig, const struct source *source, uint64_t call)
{
    return source->at_random ? random_below(&rig->seed, fake_slots(source))
                             : call % fake_slots(source);
}

static inline void fake_hold(const struct rig *rig, int64_t *classes, uint64_t size, int64_t count)
{
    int64_t footprint = llround(heap_footprint(rig->collector.rounding, (double)size, 1));

    classes[size_class(footprint)] += count * footprint;
}

static inline void fake_free(struct rig *rig, struct source *source, uint64_t slot)
{
    AUTO_FREE struct sample *sample = table_remove(&source->samples, slot + 1);

    if (!sample)
        return;

    struct cohort_counters *cohort = fake_cohort(rig, sample->site_id, sample->size);
    bool is_late = sample->burst != rig->bursts;

    (is_late ? cohort->late_frees : cohort->freed)[sample->source]++;
    rig->state.total.live_count -= !is_late;
}

static inline void fake_count(struct rig *rig, const struct sample *sample, enum sample_source kind)
{
    struct cohort_counters *cohort = fake_cohort(rig, sample->site_id, sample->size);

    cohort->count[kind]++;
    cohort->bytes[kind] += sample->size;
}

static inline void fake_call(struct rig *rig, struct source *source, uint64_t call)
{
    uint64_t place = source->is_of_first ? 0 : source - rig->sources;
    uint64_t slot = fake_has_ring(source) ? fake_slot(rig, source, call) : 0;
    struct sample sample = {
        rig->bursts, 1 + place + FAKE_SITES * random_below(&rig->seed, source->paths ?: 1),
        fake_size(rig, source), rig->state.is_focused ? SAMPLE_FOCUS : SAMPLE_SURVEY};

    if (!isfinite(source->life_ms)) {
        source->count++;
        source->bytes += (int64_t)sample.size;
        if (source->most)
            fake_hold(rig, source->classes, sample.size, 1);
    } else if (rig->on[PART_FREES]) {
        fake_free(rig, source, slot);
    }
    if (rig->on[PART_DETOURS] && sample.size > DETOUR_BYTES)
        fake_count(rig, &sample, SAMPLE_DETOUR);
    if (!rig->on[PART_ALLOCATIONS] || rig->state.frees_only ||
        (rig->state.is_focused && !class_set_has(&rig->state.focus, size_class(sample.size))))
        return;
    fake_count(rig, &sample, sample.source);
    if (source->life_ms < 1)
        fake_cohort(rig, sample.site_id, sample.size)->freed[sample.source]++;
    else
        rig->state.total.live_count++;
    if (fake_has_ring(source))
        table_put(&source->samples, slot + 1,
                  memcpy(mem_alloc(1, sizeof(sample)), &sample, sizeof(sample)));
}

static inline void fake_calls(struct rig *rig, struct source *source)
{
    bool in_gust = source->gust_ms && rig->service_ms % source->gust_ms < source->gust_ms / 5;

    source->due += source->gust_ms ? 5 * in_gust * source->per_ms : source->per_ms;

    int64_t calls = (int64_t)source->due, frees = isfinite(source->life_ms) ? calls : 0;
    bool is_large = source->size > DETOUR_BYTES;
    int64_t detours =
        rig->on[PART_DETOURS] * llround((double)calls * (is_large ? 1 : rig->detour_share));

    source->due -= (double)calls;
    if (source->growth && calls) {
        source->size = (uint64_t)((double)source->size * source->growth);
        source->per_ms /= source->growth;
        source->bytes = source->count = 0;
    }
    fake_hits(rig, 2 * calls * rig->on[PART_ALLOCATIONS] + frees * rig->on[PART_FREES] + detours);
    rig->cost.frees += frees * rig->on[PART_FREES];
    rig->cost.detours_ns += detours * HIT_NS;
    for (int64_t i = 0; i < calls && (!frees || is_large || rig->on[PART_FREES]); i++)
        fake_call(rig, source, source->calls + i);
    source->calls += calls;
}

static inline void fake_work(struct rig *rig)
{
    rig->busy_until_ns = MAX(rig->busy_until_ns, (rig->now_ms - 1) * NS_PER_MS);
    while (rig->service_ms < rig->now_ms && rig->busy_until_ns < rig->now_ms * NS_PER_MS) {
        int64_t before_ns = rig->cost.ns;

        rig->service_ms++;
        for (size_t i = 0; i < FAKE_SITES; i++) {
            if (rig->sources[i].per_ms)
                fake_calls(rig, &rig->sources[i]);
        }
        fake_hits(rig, 2 * rig->mappings * rig->on[PART_MAPPINGS]);
        rig->busy_until_ns += rig->cost.ns - before_ns;
    }
}

/* The sizes in a ring matter only to a walk, so they are drawn then. */
static inline void fake_redraw(struct rig *rig, struct source *source)
{
    uint64_t slots = fake_slots(source), calls = source->calls - source->drawn_calls;
    bool is_whole = !source->ring || calls > 2 * slots;

    source->ring = source->ring ?: mem_alloc(slots, sizeof(*source->ring));
    for (uint64_t i = 0; i < (is_whole ? slots : calls); i++) {
        uint32_t *size = &source->ring[is_whole ? i : fake_slot(rig, source, source->calls - i)];

        if (*size)
            fake_hold(rig, source->classes, *size, -1);
        *size = fake_size(rig, source);
        fake_hold(rig, source->classes, *size, 1);
    }
    source->drawn_calls = source->calls;
}

static inline void fake_census(struct rig *rig, struct source *source, bool swings,
                               int64_t *classes)
{
    double count = fake_has_ring(source) ? (double)fake_slots(source) : 0;

    if (source->most && count && (swings || !source->ring))
        fake_redraw(rig, source);
    for (size_t index = 0; source->most && index < SIZE_CLASSES; index++)
        classes[index] += source->classes[index];
    if (swings && !source->is_steady)
        count += sqrt(count) * ((double)random_below(&rig->seed, 1000) / 500 - 1);
    if (!source->most)
        fake_hold(rig, classes, source->size, llround(MAX(count, 0)) + source->count);
}

static inline void fake_measure(struct rig *rig, enum heap_gauge gauge)
{
    struct heap_measure measure = {gauge, rig->now_ms, 50 << 20,
                                   .census.header = rig->collector.rounding->header};

    for (size_t i = 0; i < FAKE_SITES; i++)
        fake_census(rig, &rig->sources[i], gauge == GAUGE_USED, measure.census.bytes);
    fake_census(rig, &rig->stepped, false, measure.census.bytes);
    for (size_t index = 0; index < SIZE_CLASSES; index++) {
        measure.bytes += measure.census.bytes[index];
        if (measure.census.bytes[index])
            class_set_add(&measure.census.served, index);
    }
    collector_observe(&rig->collector, rig->now_ms * NS_PER_MS, &measure);
}

/* Returns the probes' share of that time. */
static inline double rig_run(struct rig *rig, int64_t ms)
{
    struct collector *collector = &rig->collector;
    int64_t before_ns = rig->cost.ns;

    for (int64_t until_ms = rig->now_ms + ms; rig->now_ms < until_ms;) {
        rig->now_ms++;
        fake_work(rig);
        if (collector->ops->step && rig->now_ms * NS_PER_MS >= rig->due_ns)
            rig->due_ns = collector->ops->step(collector, rig->now_ms * NS_PER_MS);
        if (rig->walk_ms && rig->now_ms % rig->walk_ms == 0)
            fake_measure(rig, GAUGE_USED);
        if (rig->now_ms % SECOND_MS == 0)
            fake_measure(rig, GAUGE_RESIDENT);
    }
    return (double)(rig->cost.ns - before_ns) / (double)(ms * NS_PER_MS);
}

static inline struct alloc_snapshot *rig_snapshot(const struct rig *rig)
{
    struct alloc_snapshot *snapshot = alloc_snapshot_create();

    snapshot->counts_calls = rig->collector.ops->counts_calls;
    snapshot->total = rig->state.total;
    for (size_t i = 0; i < FAKE_SITES; i++)
        vec_push(&snapshot->sites, (struct site_count){.id = i + 1});
    rig->collector.ops->snapshot(&rig->collector, snapshot);
    return snapshot;
}

/* Fills in how fast each source is said to leak, if it is blamed, and returns a bit for each. */
static inline unsigned rig_blame(const struct rig *rig, struct leak_suspect *blamed)
{
    struct alloc_snapshot *snapshot = rig_snapshot(rig);
    double weights[MAX_GROWTH_GROUPS + 2][FAKE_SITES] = {0};
    unsigned accused = 0;

    vec_for_each (suspect, &snapshot->suspects)
        weights[suspect->group][(suspect->site_id - 1) % FAKE_SITES] += suspect->weight;
    vec_for_each (suspect, &snapshot->suspects) {
        size_t place = (suspect->site_id - 1) % FAKE_SITES;
        double rivals = suspect->all_weights - weights[suspect->group][place];

        if (rivals >= RIVALS_TOO_LIGHT)
            continue;
        accused |= 1U << place;
        blamed[place].bytes_per_second += suspect->bytes_per_second;
        blamed[place].margin_bytes_per_second +=
            llround((double)suspect->bytes_per_second * hypot(rivals, suspect->group_error));
    }
    alloc_snapshot_destroy(snapshot);
    return accused;
}

static inline unsigned rig_accused(const struct rig *rig)
{
    return rig_blame(rig, (struct leak_suspect[FAKE_SITES]){0});
}

static inline struct site_count rig_site(const struct rig *rig, size_t site)
{
    struct alloc_snapshot *snapshot = rig_snapshot(rig);
    struct site_count count = snapshot->sites.items[site];

    alloc_snapshot_destroy(snapshot);
    return count;
}
