/* A collector on a fake clock, against a port that plays a busy service and its kernel. */
#pragma once

#include "../../src/collect/collector.h"
#include "nmtbpf/heap/heap.h"
#include "unit.h"

#include <math.h>

#define HIT_NS 1000
#define FAKE_SITES 8
#define FOR_EVER INFINITY

/* One site. Its id is its place, from 1. */
struct source {
    uint64_t size;
    double per_ms, life_ms;
    int64_t gust_ms; /* it works for a fifth of each such time, five times as fast; 0 for always */
    double growth;   /* each call replaces its one block by one so many times as large */

    int64_t bytes, count; /* that it holds for good */
    double due;
};

struct sample {
    int64_t dies_ms, burst;
    size_t site;
    enum sample_source source;
};

struct rig {
    struct collector collector;
    struct process_state state;
    int64_t now_ms, due_ns;
    bool on[PROBE_PARTS];
    struct probe_cost cost;
    struct cohort_counters cohorts[FAKE_SITES];
    VEC(struct sample) doomed; /* that will be freed */
    int64_t bursts, next_death_ms;
    uint64_t seed;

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

static inline void fake_take_samples(void *context, struct harvest *harvest)
{
    struct rig *rig = context;

    for (size_t i = 0; i < FAKE_SITES; i++) {
        if (memcmp(&rig->cohorts[i], &(struct cohort_counters){0}, sizeof(rig->cohorts[i])) != 0)
            vec_push(
                &harvest->cohorts,
                (struct cohort_sample){i + 1, size_class(rig->sources[i].size), rig->cohorts[i]});
    }
    memset(rig->cohorts, 0, sizeof(rig->cohorts));
}

static inline void fake_retire_blocks(void *context)
{
    (void)context;
}

static inline struct rig *rig_start(const char *mode, uint64_t seed)
{
    struct rig *rig = mem_alloc(1, sizeof(*rig));

    rig->now_ms = 1000000 + (int64_t)seed;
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
    vec_free(&rig->doomed);
    free(rig);
}

static inline void fake_hits(struct rig *rig, int64_t hits)
{
    rig->cost.hits += hits;
    rig->cost.ns += hits * HIT_NS;
}

static inline void fake_count(struct rig *rig, size_t site, enum sample_source source,
                              int64_t calls)
{
    rig->cohorts[site].count[source] += calls;
    rig->cohorts[site].bytes[source] += calls * rig->sources[site].size;
}

static inline void fake_record(struct rig *rig, size_t site, int64_t calls)
{
    const struct source *source = &rig->sources[site];
    enum sample_source kind = rig->state.is_focused ? SAMPLE_FOCUS : SAMPLE_SURVEY;

    if (kind == SAMPLE_FOCUS && !class_set_has(&rig->state.focus, size_class(source->size)))
        return;
    fake_count(rig, site, kind, calls);
    if (source->life_ms < 1) {
        rig->cohorts[site].freed[kind] += calls;
        return;
    }
    rig->state.total.live_count += calls;
    for (int64_t i = 0; i < calls && isfinite(source->life_ms); i++) {
        double life_ms = source->life_ms * (0.5 + (double)random_below(&rig->seed, 1000) / 1000);

        vec_push(&rig->doomed,
                 (struct sample){rig->now_ms + (int64_t)life_ms, rig->bursts, site, kind});
    }
}

static inline void fake_calls(struct rig *rig, size_t site)
{
    struct source *source = &rig->sources[site];
    bool in_gust = source->gust_ms && rig->now_ms % source->gust_ms < source->gust_ms / 5;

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
    source->count += calls - frees;
    source->bytes += (calls - frees) * (int64_t)source->size;
    fake_hits(rig, 2 * calls * rig->on[PART_ALLOCATIONS] + frees * rig->on[PART_FREES] + detours);
    rig->cost.frees += frees * rig->on[PART_FREES];
    rig->cost.detours_ns += detours * HIT_NS;
    if (is_large && detours)
        fake_count(rig, site, SAMPLE_DETOUR, calls);
    if (calls && rig->on[PART_ALLOCATIONS] && !rig->state.frees_only)
        fake_record(rig, site, calls);
}

/* A free is seen only while its probe is on, so the list need not be looked at in between. */
static inline void fake_frees(struct rig *rig)
{
    size_t kept = 0;

    if (!rig->on[PART_FREES]) {
        rig->next_death_ms = rig->now_ms + 1;
        return;
    }
    if (rig->now_ms % 8)
        return;
    vec_for_each (sample, &rig->doomed) {
        struct cohort_counters *cohort = &rig->cohorts[sample->site];
        bool is_late = sample->burst != rig->bursts;

        if (sample->dies_ms > rig->now_ms) {
            rig->doomed.items[kept++] = *sample;
        } else if (sample->dies_ms >= rig->next_death_ms) {
            (is_late ? cohort->late_frees : cohort->freed)[sample->source]++;
            rig->state.total.live_count -= !is_late;
        }
    }
    rig->doomed.count = kept;
}

static inline void fake_census(struct rig *rig, const struct source *source, bool swings,
                               struct heap_measure *measure)
{
    double footprint = heap_footprint(rig->collector.rounding, (double)source->size, 1);
    double count = isfinite(source->life_ms) ? source->per_ms * source->life_ms : 0;

    if (swings)
        count += sqrt(count) * ((double)random_below(&rig->seed, 1000) / 500 - 1);
    count = round(MAX(count, 0)) + (double)source->count;
    measure->census.bytes[size_class((uint64_t)footprint)] += llround(count * footprint);
    measure->bytes += llround(count * footprint);
}

static inline void fake_measure(struct rig *rig, enum heap_gauge gauge)
{
    struct heap_measure measure = {gauge, rig->now_ms, 50 << 20, .census.header = 8};

    memset(&measure.census.served, 0x55, sizeof(measure.census.served));
    for (size_t i = 0; i < FAKE_SITES; i++)
        fake_census(rig, &rig->sources[i], gauge == GAUGE_USED, &measure);
    fake_census(rig, &rig->stepped, false, &measure);
    collector_observe(&rig->collector, rig->now_ms * NS_PER_MS, &measure);
}

/* Returns the probes' share of that time. */
static inline double rig_run(struct rig *rig, int64_t ms)
{
    struct collector *collector = &rig->collector;
    int64_t before_ns = rig->cost.ns;

    for (int64_t until_ms = rig->now_ms + ms; rig->now_ms < until_ms;) {
        rig->now_ms++;
        for (size_t i = 0; i < FAKE_SITES; i++) {
            if (rig->sources[i].per_ms)
                fake_calls(rig, i);
        }
        fake_frees(rig);
        fake_hits(rig, 2 * rig->mappings * rig->on[PART_MAPPINGS]);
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

/* A bit for each source that is to blame, where each has an owner of its own. */
static inline unsigned rig_accused(const struct rig *rig)
{
    struct alloc_snapshot *snapshot = rig_snapshot(rig);
    unsigned accused = 0;

    vec_for_each (suspect, &snapshot->suspects)
        accused |= (suspect->all_weights - suspect->weight < RIVALS_TOO_LIGHT)
                   << (suspect->site_id - 1);
    alloc_snapshot_destroy(snapshot);
    return accused;
}

static inline struct site_count rig_site(const struct rig *rig, size_t site)
{
    struct alloc_snapshot *snapshot = rig_snapshot(rig);
    struct site_count count = snapshot->sites.items[site];

    alloc_snapshot_destroy(snapshot);
    return count;
}
