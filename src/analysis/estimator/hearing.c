#include "hearing.h"

#include <math.h>

/* Probes can slow a gust by this much unseen: the target makes up for it in its next pause. */
#define GUST_PACE_DOUBT 20
/* Holders that together grow by less than this part of a group are flat. */
#define FLAT_SHARE 0.25
/* A source that is on for this much of the time misses no gust. */
#define CONTINUOUS 0.7

/* What is on all along has been so since before a rise that began late. */
static double part_in_rise(const struct estimator *estimator, int64_t at_ms,
                           const struct growth_group *group)
{
    double period_ms = (double)MAX(at_ms - estimator->period_began_ms, 1);

    return MIN(((double)group->rise.span_ms + 2000) / period_ms, 1);
}

static struct exposure exposure_in(const struct estimator *estimator,
                                   const struct growth_group *group, struct windows windows)
{
    struct exposure exposure = record_exposure(estimator, windows);
    double idleness = record_idleness(estimator);

    /* Bursts wait out a pause and soon end in a gust, so they overstate how idle the target is. */
    exposure.least *= MIN(idleness, group->rise.unevenness);
    exposure.most *= MIN(idleness, MAX_UNEVENNESS);
    return exposure;
}

/* How long one class of requests has been looked at. */
struct exposures {
    struct exposure source, surveys; /* the latter beside focused bursts alone */
};

static struct exposures exposures_of(const struct estimator *estimator, int64_t at_ms,
                                     const struct growth_group *group, enum sample_source source,
                                     uint32_t request)
{
    double part = part_in_rise(estimator, at_ms, group);
    double seconds = estimator->probed_seconds[source] * part;

    if (source != SAMPLE_FOCUS)
        return (struct exposures){.source = {seconds, seconds, INFINITY}};
    return (struct exposures){
        exposure_in(estimator, group, estimator->classes[request].focus),
        exposure_in(estimator, group, windows_times(estimator->surveys, part))};
}

static bool is_never_freed(const struct cohort *cohort)
{
    return !(cohort->freed[0] + cohort->freed[1] + cohort->late_frees[0] + cohort->late_frees[1]);
}

static void add_cohort(struct party *party, const struct cohort *cohort, enum sample_source source,
                       struct exposures exposures, const struct size_rounding *rounding)
{
    struct blocks kept = cohort->sampled[source];
    struct exposure exposure = exposures.source;

    party->bursts = MAX(party->bursts, cohort->bursts);
    party->has_frees |= !is_never_freed(cohort);
    for (size_t i = 0; i <= SAMPLE_FOCUS; i++) {
        party->sampled[i] += cohort->sampled[i].count;
        party->freed[i] += cohort->freed[i];
        party->late_frees[i] += cohort->late_frees[i];
    }
    if (exposure.most <= 0)
        return;
    if (source == SAMPLE_FOCUS && kept.count > 0)
        kept = blocks_times(kept, MAX(1 - cohort->freed[source] / kept.count, 0));
    /* Their watch does not matter for blocks that stay, and they may have met a gust. */
    if (source == SAMPLE_FOCUS && is_never_freed(cohort)) {
        blocks_add(&kept, cohort->sampled[SAMPLE_SURVEY], 1);
        exposure.least += exposures.surveys.least;
        exposure.most += exposures.surveys.most;
    }

    double heap_bytes =
        source == SAMPLE_MAPPING ? kept.bytes : heap_footprint(rounding, kept.bytes, kept.count);

    blocks_add(&party->kept, kept, 1);
    party->lone_sizes += kept.count > 0 && kept.count <= 1;
    party->least_rate += heap_bytes / exposure.most;
    party->most_rate += heap_bytes / exposure.least;
}

/* The other sources see no frees, so the bursts say how many of a site's blocks stay. One that
 * outlives the short watch of a survey says the least. */
static void allow_for_frees(struct party *party)
{
    double freed = party->freed[0] + party->freed[1] + party->late_frees[0] + party->late_frees[1];
    double kept = party->sampled[1] - party->freed[1] - party->late_frees[1];

    if (!party->sampled[SAMPLE_FOCUS])
        kept = party->sampled[0] - freed;

    double staying = freed > 0 ? MAX(kept, 0) / (MAX(kept, 0) + freed) : 1;

    party->kept = blocks_times(party->kept, staying);
    party->least_rate *= staying;
    party->most_rate *= staying;
}

/* Among all that were found, two more may by chance have been left out of what grows. */
static void allow_for_holders(struct party *party, double all_placed)
{
    double least = party->placed ? party->placed_in_growth / party->placed : 1;

    party->kept = blocks_times(party->kept, least);
    party->least_rate *= least;
    party->most_rate *= MIN(least + DEVIATIONS / MAX(all_placed, 1), 1);
}

/* `places` gives a site's place among the parties, from 1. */
static struct party *party_of(struct hearing *hearing, struct table *places,
                              struct sampled_site *site)
{
    uintptr_t place = (uintptr_t)table_get(places, site->id);

    if (!place) {
        vec_push(&hearing->parties, (struct party){.site = site});
        place = hearing->parties.count;
        table_put(places, site->id, (void *)place);
    }
    return &hearing->parties.items[place - 1];
}

/* Returns how many. */
static double place_samples(const struct estimator *estimator, const struct growth_group *group,
                            const struct table *places, struct hearing *hearing)
{
    double all = 0;

    vec_for_each (placement, &estimator->placements.samples) {
        uintptr_t place = (uintptr_t)table_get(places, placement->site_id);

        if (!place || (int64_t)size_class_top(placement->size_class) < group->smallest_bytes ||
            (group->largest_bytes &&
             (int64_t)size_class_top(placement->size_class) > group->largest_bytes))
            continue;

        struct party *party = &hearing->parties.items[place - 1];

        all += (double)placement->count;
        party->placed += (double)placement->count;
        if (placement->growth >= FLAT_SHARE * group->rise.rate)
            party->placed_in_growth += (double)placement->count;
    }
    return all;
}

void hear(const struct estimator *estimator, int64_t at_ms, const struct growth_group *group,
          const struct size_rounding *rounding, struct hearing *hearing)
{
    struct table places = {0};
    double room[SIZE_CLASSES];

    heap_growth_room(estimator->growth, group, room);
    for (uint32_t request = 0; request < SIZE_CLASSES; request++) {
        if (!class_set_has(&group->requests, request))
            continue;

        struct exposures exposures =
            exposures_of(estimator, at_ms, group, hearing->source, request);

        hearing->seconds = MAX(hearing->seconds, exposures.source.least);
        hearing->bursts = MAX(hearing->bursts, exposures.source.bursts);
        vec_for_each (cohort, &estimator->classes[request].cohorts) {
            struct party *party = party_of(hearing, &places, (*cohort)->site);

            party->room += room[request];
            add_cohort(party, *cohort, hearing->source, exposures, rounding);
        }
    }

    double placed = hearing->heeds_holders ? place_samples(estimator, group, &places, hearing) : 0;

    table_release(&places);
    vec_for_each (party, &hearing->parties) {
        if (hearing->source != SAMPLE_FOCUS)
            allow_for_frees(party);
        allow_for_holders(party, placed);
    }
    hearing->is_continuous = hearing->source != SAMPLE_FOCUS &&
                             hearing->seconds * 1000 >= CONTINUOUS * (double)group->rise.span_ms;
    hearing->unevenness = MIN(group->rise.unevenness, MAX_UNEVENNESS);
    hearing->pace_doubt =
        hearing->source == SAMPLE_FOCUS && record_idleness(estimator) > 1 ? GUST_PACE_DOUBT : 1;
    if (hearing->is_continuous || hearing->pace_doubt > 1)
        hearing->unevenness = 1;
}
