/* Keeps the record of the samples. */
#include "record.h"

#include <math.h>

#define MAX_SLOWDOWN 20
/* A probe takes about as long as this many allocations of a program that does little else. */
#define STARVED_SLOWDOWN 8
#define MOST_SLOWING 0.75 /* by a watch */
/* Frees a second. Fewer make too coarse a clock. */
#define MIN_PACE 2000
/* Of the bursts' time. */
#define NOTABLE_PAUSES 0.3
/* A target that keeps this much of its pace in a window has not been held back. */
#define KEPT_PACE 0.8
/* Beyond this many survivors in a class, newer samples are worth more than a finer share. */
#define AMPLE_SURVIVORS 4000
#define AMPLE_BURSTS 8

static struct sampled_site *site_for(struct estimator *estimator, uint64_t id, uint16_t category)
{
    struct sampled_site *site = table_get(&estimator->sites_by_id, id);

    if (!site) {
        site = arena_alloc(&estimator->arena, 1, sizeof(*site));
        site->id = id;
        site->estimate.category = category;
        table_put(&estimator->sites_by_id, id, site);
        vec_push(&estimator->sites, site);
    }
    return site;
}

static struct cohort *cohort_for(struct estimator *estimator, const struct cohort_sample *sample)
{
    uint64_t key = COHORT_KEY(sample->site_id, sample->size_class);
    struct cohort *cohort = table_get(&estimator->cohorts_by_key, key);

    if (!cohort) {
        cohort = arena_alloc(&estimator->arena, 1, sizeof(*cohort));
        cohort->site =
            site_for(estimator, sample->site_id, sample->counters.category % CATEGORY_ID_LIMIT);
        table_put(&estimator->cohorts_by_key, key, cohort);
        vec_push(&estimator->classes[sample->size_class].cohorts, cohort);
    }
    return cohort;
}

struct estimator *estimator_create(struct heap_growth *growth, int64_t at_ms,
                                   const struct site_totals *sites, size_t count)
{
    struct estimator *estimator = mem_alloc(1, sizeof(*estimator));

    estimator->growth = growth;
    estimator->period_began_ms = estimator->last_survey_ms = at_ms;
    array_for_each (exact, sites, count) {
        struct sampled_site *site = site_for(estimator, exact->id, exact->category);

        site->allocated =
            (struct blocks){(double)exact->allocated_bytes, (double)exact->allocated_count};
        if (exact->allocated_bytes >= exact->freed_bytes &&
            exact->allocated_count > exact->freed_count)
            site->carried = (struct blocks){(double)(exact->allocated_bytes - exact->freed_bytes),
                                            (double)(exact->allocated_count - exact->freed_count)};
        /* Frees go unseen from now on, so these may all be gone. */
        site->carried_margin = site->carried.bytes;
    }
    return estimator;
}

void estimator_destroy(struct estimator *estimator)
{
    if (!estimator)
        return;
    for (size_t i = 0; i < SIZE_CLASSES; i++)
        vec_free(&estimator->classes[i].cohorts);
    vec_for_each (inquest, &estimator->inquests)
        vec_free(&inquest->credits);
    vec_free(&estimator->inquests);
    vec_free(&estimator->placements.samples);
    vec_free(&estimator->sites);
    table_release(&estimator->sites_by_id);
    table_release(&estimator->cohorts_by_key);
    arena_release(&estimator->arena);
    free(estimator);
}

/* A target that keeps a set pace makes up in the watch for what it lost in the window, so the whole
 * burst has its pace. One that works flat out would have used the probes' time to do more. */
static void add_pace(struct pace *pace, const struct burst *burst)
{
    double window = (double)MAX(burst->window_ns, 1) / 1e9;
    double watch = (double)MAX(burst->watch_ns, 1) / 1e9;
    double frees = (double)(burst->window_frees + burst->watch_frees);
    double in_window = (double)burst->window_frees / window;
    double fastest = (double)burst->watch_frees / watch;

    if (in_window < KEPT_PACE * fastest || 2 * burst->window_cost_ns > burst->window_ns)
        fastest /= 1 - MIN((double)burst->watch_cost_ns / 1e9 / watch, MOST_SLOWING);
    pace->frees += frees;
    pace->seconds += window + watch;
    pace->pause_seconds += (double)(burst->window_pause_ns + burst->watch_pause_ns) / 1e9;
    pace->working_watch_seconds += watch - (double)burst->watch_pause_ns / 1e9;
    pace->watch_cost_seconds += (double)burst->watch_cost_ns / 1e9;
    pace->cost_seconds += (double)burst->window_cost_ns / 1e9;
    pace->window_frees += (double)burst->window_frees;
    pace->window_seconds += window;
    pace->fastest_sum += frees * MAX(fastest, frees / (window + watch));
}

/* A window may wait for a gust to begin, but its watch then starts in that. */
static double working_pace(const struct pace *pace)
{
    return (pace->frees - pace->window_frees) / MAX(pace->working_watch_seconds, 1e-3);
}

double record_idleness(const struct estimator *estimator)
{
    const struct pace *pace = &estimator->pace;

    if (pace->pause_seconds <= NOTABLE_PAUSES * pace->seconds || working_pace(pace) < MIN_PACE)
        return 1;
    return pace->seconds / MAX(pace->seconds - pace->pause_seconds, 1e-3);
}

/* The windows are then slower than the watches by more than the probes' time explains. */
bool record_is_starved(const struct estimator *estimator)
{
    const struct pace *pace = &estimator->pace;
    double unprobed = pace->window_seconds - MIN(pace->cost_seconds, pace->window_seconds);

    return pace->frees >= MIN_PACE * pace->seconds && record_idleness(estimator) == 1 &&
           (pace->frees - pace->window_frees) * unprobed * KEPT_PACE >
               pace->window_frees * (pace->seconds - pace->window_seconds);
}

/* The clock says little of a window in which the target waited for a processor, or for work. So
 * its own frees are the clock, if it has enough. */
struct exposure record_exposure(const struct estimator *estimator, struct windows windows)
{
    const struct pace *pace = &estimator->pace;

    if (record_idleness(estimator) > 1) {
        double seconds = windows.frees / working_pace(pace);
        double slowing = pace->watch_cost_seconds / pace->working_watch_seconds;

        return (struct exposure){seconds * (1 - MIN(slowing, MOST_SLOWING)), seconds,
                                 windows.count};
    }
    if (pace->frees < MIN_PACE * pace->seconds || !pace->frees)
        return (struct exposure){windows.unprobed_seconds, windows.seconds, windows.count};
    return (struct exposure){windows.frees * pace->frees / pace->fastest_sum /
                                 (record_is_starved(estimator) ? STARVED_SLOWDOWN : 1),
                             windows.frees * pace->seconds / pace->frees, windows.count};
}

static void add_window(struct windows *windows, const struct burst *burst)
{
    windows->seconds += (double)burst->window_ns / 1e9;
    windows->unprobed_seconds +=
        (double)MAX(burst->window_ns - burst->window_cost_ns, burst->window_ns / MAX_SLOWDOWN) /
        1e9;
    windows->frees += (double)burst->window_frees;
    windows->count++;
}

static void fade_source(struct class_record *record, enum sample_source source)
{
    vec_for_each (cohort, &record->cohorts) {
        (*cohort)->sampled[source] = blocks_times((*cohort)->sampled[source], 0.5);
        if (source <= SAMPLE_FOCUS) {
            (*cohort)->freed[source] /= 2;
            (*cohort)->late_frees[source] /= 2;
        }
        (*cohort)->bursts /= source == SAMPLE_FOCUS ? 2 : 1;
    }
    if (source == SAMPLE_FOCUS)
        record->focus = windows_times(record->focus, 0.5);
}

void record_fade(struct estimator *estimator, int64_t at_ms)
{
    struct pace *pace = &estimator->pace;
    double *sums[] = {&pace->frees,
                      &pace->seconds,
                      &pace->cost_seconds,
                      &pace->window_frees,
                      &pace->window_seconds,
                      &pace->fastest_sum,
                      &pace->pause_seconds,
                      &pace->working_watch_seconds,
                      &pace->watch_cost_seconds};

    estimator->period_began_ms += (at_ms - estimator->period_began_ms) / 2;
    for (size_t i = 0; i < ARRAY_SIZE(sums); i++)
        *sums[i] /= 2;
    estimator->surveys = windows_times(estimator->surveys, 0.5);
    for (enum sample_source source = 0; source < SAMPLE_SOURCES; source++) {
        estimator->probed_seconds[source] /= 2;
        for (size_t i = 0; i < SIZE_CLASSES; i++)
            fade_source(&estimator->classes[i], source);
    }
}

static void expose_focus(struct estimator *estimator, const struct burst *burst)
{
    for (uint32_t i = 0; i < SIZE_CLASSES; i++) {
        struct class_record *record = &estimator->classes[i];
        double survivors = 0;

        if (!class_set_has(&burst->focus, i))
            continue;
        vec_for_each (cohort, &record->cohorts)
            survivors += (*cohort)->sampled[SAMPLE_FOCUS].count - (*cohort)->freed[SAMPLE_FOCUS];
        if (survivors > AMPLE_SURVIVORS && record->focus.count > AMPLE_BURSTS)
            fade_source(record, SAMPLE_FOCUS);
        add_window(&record->focus, burst);
    }
}

/* Returns how many calls each of its samples stands for. */
static double expose_survey(struct estimator *estimator, const struct burst *burst)
{
    double window = (double)MAX(burst->window_ns, 1) / 1e9;
    double unseen = MAX((double)(burst->ended_ms - estimator->last_survey_ms) / 1000 - window, 0);
    /* The watch slows the target far less than the window does. */
    double speedup = (double)burst->watch_frees / (double)MAX(burst->watch_ns, 1) * 1e9 /
                     ((double)MAX(burst->window_frees, 1) / window);
    double most = 1 / MAX(1 - (double)burst->window_cost_ns / 1e9 / window, 1.0 / MAX_SLOWDOWN);

    estimator->last_survey_ms = burst->ended_ms;
    add_window(&estimator->surveys, burst);
    return 1 + unseen / window * MIN(MAX(speedup, 1), most);
}

static void climb(struct ascent *ascent, struct series_point seen, double calls)
{
    ascent->calls += calls;
    ascent->sightings++;
    if (seen.amount <= ascent->last.amount + HEAP_PAGE_BYTES) {
        ascent->is_broken |= seen.at_ms > ascent->last.at_ms &&
                             seen.amount < ascent->last.amount - ascent->last.amount / 8;
        return;
    }
    ascent->before = ascent->last;
    ascent->last = seen;
    if (!ascent->steps++ || ascent->first.at_ms == seen.at_ms)
        ascent->first = seen;
}

static void add_sample(struct estimator *estimator, const struct cohort_sample *sample,
                       int64_t at_ms, double calls_per_sample)
{
    const struct cohort_counters *counters = &sample->counters;
    struct cohort *cohort = cohort_for(estimator, sample);

    cohort->bursts += counters->count[SAMPLE_FOCUS] > counters->freed[SAMPLE_FOCUS];
    for (enum sample_source source = 0; source < SAMPLE_SOURCES; source++) {
        struct blocks fresh = {(double)counters->bytes[source], (double)counters->count[source]};

        blocks_add(&cohort->sampled[source], fresh, 1);
        if (source == SAMPLE_SURVEY)
            blocks_add(&cohort->site->allocated, fresh, calls_per_sample);
        if (source <= SAMPLE_FOCUS) {
            cohort->freed[source] += (double)MIN(counters->freed[source], counters->count[source]);
            cohort->late_frees[source] += counters->late_frees[source];
        }
        if (fresh.count && source != SAMPLE_MAPPING)
            cohort->site->last_request =
                (struct series_point){at_ms, llround(fresh.bytes / fresh.count)};
        if (fresh.count && fresh.bytes >= OWN_MAPPING_BYTES * fresh.count)
            climb(source == SAMPLE_MAPPING ? &cohort->site->mappings : &cohort->site->requests,
                  (struct series_point){at_ms, llround(fresh.bytes / fresh.count)}, fresh.count);
    }
}

static int by_class(const void *left, const void *right)
{
    return COMPARE(((const struct cohort_sample *)left)->size_class,
                   ((const struct cohort_sample *)right)->size_class);
}

void estimator_add(struct estimator *estimator, int64_t at_ms, const struct harvest *harvest)
{
    double calls_per_sample = 1;

    if (harvest->burst)
        add_pace(&estimator->pace, harvest->burst);
    if (harvest->burst && harvest->burst->is_focused)
        expose_focus(estimator, harvest->burst);
    else if (harvest->burst)
        calls_per_sample = expose_survey(estimator, harvest->burst);
    for (enum sample_source source = 0; source < SAMPLE_SOURCES; source++)
        estimator->probed_seconds[source] += (double)harvest->probed_ns[source] / 1e9;
    vec_sort(&harvest->cohorts, by_class); /* so that a buffer is seen to grow */
    vec_for_each (sample, &harvest->cohorts) {
        if (sample->size_class < SIZE_CLASSES)
            add_sample(estimator, sample, at_ms, calls_per_sample);
    }
}

void estimator_place(struct estimator *estimator, struct placements placements)
{
    vec_free(&estimator->placements.samples);
    estimator->placements = placements;
}

const struct site_estimate *estimator_find_site(const struct estimator *estimator, uint64_t id)
{
    const struct sampled_site *site = table_get(&estimator->sites_by_id, id);

    return site ? &site->estimate : NULL;
}

const struct site_estimate *estimator_site_at(const struct estimator *estimator, size_t index)
{
    return index < estimator->sites.count ? &estimator->sites.items[index]->estimate : NULL;
}

void estimator_suspects(const struct estimator *estimator, leak_suspect_list *suspects)
{
    vec_for_each (inquest, &estimator->inquests) {
        vec_for_each (credit, &inquest->credits)
            vec_push(suspects, credit->suspect);
    }
}
