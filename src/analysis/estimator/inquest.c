/* Who makes one group of size classes grow.
 *
 * A sample that outlives its burst has leaked, or is churn that lives longer than the watch. So a
 * site's survivors bound what it can leak, and its weight is that bound as a part of the group's
 * growth. Code is to blame if its rivals' weights are too small to explain the growth without it.
 *
 * Nor can a site leak more than its own sizes have grown by, or what lies under a holder that is
 * flat.
 *
 * Long-lived churn would outweigh any leak of its size. So sites whose survivors are seen to go, or
 * are far too many, are set aside, as long as the rest fit the growth by themselves. */
#include "record.h"

#include <math.h>

/* How far a rate may be off, beyond chance and the probes' slowing. */
#define RATE_TOLERANCE 1.5
/* The log of how much likelier one reading of exact counts must be than the next: 20 times. */
#define DECISIVE 3
#define COUNT_ERROR 0.05 /* of their rounding, and of the times of the walks */
#define MAX_UNEVENNESS 8
/* Probes can slow a gust by this much unseen: the target makes up for it in its next pause. */
#define GUST_PACE_DOUBT 20
/* Holders that together grow by less than this part of a group are flat. */
#define FLAT_SHARE 0.25
/* The chance that all bursts have missed the gusts, at which that is no longer feared. */
#define NEGLIGIBLE_CHANCE 0.1
#define DEVIATIONS 2.0
/* A site that no sample has caught may have this many samples' worth, 11 times in 12. */
#define UNSEEN_SAMPLES 2.5
/* Later bursts see a few in a hundred of the frees of earlier samples. */
#define LATE_FREES_SEEN 0.005
#define MIN_SAMPLES 3
/* That so many fit the growth is unlikely to be chance. */
#define MIN_SAMPLES_AMID_CHURN 8
/* A source that is on for this much of the time misses no gust. */
#define CONTINUOUS 0.7
#define MIN_BURSTS 3
#define AMPLE_SAMPLES 100

/* One site's samples in the group. */
struct party {
    struct sampled_site *site;
    struct blocks kept;                         /* by the source in use */
    double least_rate, most_rate;               /* of the heap's bytes */
    double sampled[2], freed[2], late_frees[2]; /* of the two kinds of burst */
    double bursts;                              /* that its most frequent size has outlived */
    double room, lone_sizes; /* as heap_growth_room has it; the classes with a single sample */
    double placed, placed_in_growth; /* samples that an inspection has found */
    bool has_frees, is_set_aside;
    double part, weight; /* of the growth: that it was seen to make, and the most that it can */
};

struct hearing {
    VEC(struct party) parties;
    enum sample_source source;
    bool heeds_holders;
    bool suspects_churn; /* nothing else fits */
    double seconds, bursts, unevenness, pace_doubt;
    bool is_continuous;
    /* Of the parties that are not set aside. */
    double samples, least_rate, most_rate;
};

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

/* One more than were found may lie under what grows. */
static void allow_for_holders(struct party *party)
{
    double least = party->placed ? party->placed_in_growth / party->placed : 1;

    party->kept = blocks_times(party->kept, least);
    party->least_rate *= least;
    party->most_rate *= (party->placed_in_growth + 1) / (party->placed + 1);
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

static void place_samples(const struct estimator *estimator, const struct growth_group *group,
                          const struct table *places, struct hearing *hearing)
{
    vec_for_each (placement, &estimator->placements.samples) {
        uintptr_t place = (uintptr_t)table_get(places, placement->site_id);

        if (!place || !class_set_has(&group->requests, placement->size_class))
            continue;

        struct party *party = &hearing->parties.items[place - 1];

        party->placed += (double)placement->count;
        if (placement->growth >= FLAT_SHARE * group->rise.rate)
            party->placed_in_growth += (double)placement->count;
    }
}

static void hear(const struct estimator *estimator, int64_t at_ms, const struct growth_group *group,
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
    if (hearing->heeds_holders)
        place_samples(estimator, group, &places, hearing);
    table_release(&places);
    vec_for_each (party, &hearing->parties) {
        if (hearing->source != SAMPLE_FOCUS)
            allow_for_frees(party);
        allow_for_holders(party);
    }
    hearing->is_continuous = hearing->source != SAMPLE_FOCUS &&
                             hearing->seconds * 1000 >= CONTINUOUS * (double)group->rise.span_ms;
    hearing->unevenness = MIN(group->rise.unevenness, MAX_UNEVENNESS);
    hearing->pace_doubt =
        hearing->source == SAMPLE_FOCUS && record_idleness(estimator) > 1 ? GUST_PACE_DOUBT : 1;
    if (hearing->is_continuous || hearing->pace_doubt > 1)
        hearing->unevenness = 1;
}

/* By how much a rate that rests on so many samples may be off. */
static double chance(double samples)
{
    return 1 + DEVIATIONS / sqrt(MAX(samples, 1));
}

/* A survey's watch is so short that any block may outlive it, unless most of the site's do. */
static bool turns_over(const struct party *party)
{
    double survivors = party->sampled[SAMPLE_FOCUS] - party->freed[SAMPLE_FOCUS];
    double late = party->late_frees[SAMPLE_FOCUS];

    if (survivors >= party->freed[SAMPLE_FOCUS]) {
        survivors += party->sampled[SAMPLE_SURVEY] - party->freed[SAMPLE_SURVEY];
        late += party->late_frees[SAMPLE_SURVEY];
    }
    return late > LATE_FREES_SEEN * survivors;
}

/* Without sizes to go by, the few that outlive a watch by chance could fit any growth. */
static bool mostly_goes(const struct party *party)
{
    return party->freed[SAMPLE_FOCUS] > party->sampled[SAMPLE_FOCUS] / 2;
}

static bool is_too_fast(const struct hearing *hearing, const struct party *party,
                        const struct series_rise *rise)
{
    return party->least_rate / (hearing->is_continuous ? 1 : chance(party->kept.count)) >
           RATE_TOLERANCE * hearing->unevenness * (rise->rate + rise->margin);
}

/* Where every call has been counted, the leak's match the growth almost block for block. Returns
 * the site without which the others do, unless it does so itself, or the same goes for another. */
static struct party *find_surplus(const struct hearing *hearing, const struct growth_group *group)
{
    const struct series_rise *rise = &group->rise;
    double grown = rise->rate * (double)rise->span_ms / 1000;
    double error =
        rise->rate *
        hypot(COUNT_ERROR, ((double)rise->fall + 0.7 * (double)group->typical_bytes) / grown);
    double excess = hearing->least_rate - rise->rate, best = INFINITY, next = fabs(excess);
    struct party *surplus = NULL;

    vec_for_each (party, &hearing->parties) {
        double off = party->is_set_aside ? INFINITY : fabs(excess - party->least_rate);

        next = MIN(next, MAX(off, best));
        surplus = off < best ? party : surplus;
        best = MIN(best, off);
    }
    if (!surplus || best > DEVIATIONS * error)
        return NULL;
    next = MIN(next, fabs(surplus->least_rate - rise->rate));
    return next * next - best * best >= 2 * DECISIVE * error * error ? surplus : NULL;
}

static void count_parties(struct hearing *hearing)
{
    hearing->samples = hearing->least_rate = hearing->most_rate = 0;
    vec_for_each (party, &hearing->parties) {
        if (party->is_set_aside)
            continue;
        hearing->samples += party->kept.count;
        hearing->least_rate += party->least_rate;
        hearing->most_rate += party->most_rate;
    }
}

/* Returns whether the parties that are left can be behind most of the growth. */
static bool sum_up(struct hearing *hearing, const struct growth_group *group, bool set_aside)
{
    const struct series_rise *rise = &group->rise;
    double aside_rate = 0;

    hearing->suspects_churn = !set_aside;
    vec_for_each (party, &hearing->parties) {
        party->is_set_aside =
            (set_aside && (turns_over(party) || is_too_fast(hearing, party, rise))) ||
            (!group->typical_bytes && mostly_goes(party));
        aside_rate += party->is_set_aside ? party->least_rate : 0;
    }
    count_parties(hearing);

    struct party *surplus = set_aside && hearing->is_continuous && group->typical_bytes
                                ? find_surplus(hearing, group)
                                : NULL;

    if (surplus) {
        surplus->is_set_aside = true;
        count_parties(hearing);
    }

    bool amid_churn = aside_rate > rise->rate / 2 && !hearing->is_continuous;

    return hearing->samples >= (amid_churn ? MIN_SAMPLES_AMID_CHURN : MIN_SAMPLES) - 0.5 &&
           hearing->most_rate * hearing->unevenness * hearing->pace_doubt * RATE_TOLERANCE >=
               rise->rate - rise->margin;
}

/* Blocks that come and go at random make their number drift by the root of how many did. */
static bool is_beyond_chance(const struct hearing *hearing, const struct growth_group *group)
{
    double seconds = (double)group->rise.span_ms / 1000;
    double size = (double)group->typical_bytes;

    return group->rise.rate * seconds / size >
           2 * DEVIATIONS * sqrt(2 * hearing->most_rate * seconds / size);
}

/* If nothing fits but churn, a part of the churn leaks; unless the bursts have missed a gust. */
static bool fits(struct hearing *hearing, const struct growth_group *group)
{
    return sum_up(hearing, group, true) ||
           (sum_up(hearing, group, false) && hearing->unevenness * hearing->pace_doubt == 1 &&
            group->typical_bytes && is_beyond_chance(hearing, group));
}

/* Of the sources that fit, the one that has seen the most. */
static bool hear_best(const struct estimator *estimator, int64_t at_ms,
                      const struct growth_group *group, const struct size_rounding *rounding,
                      bool heeds_holders, struct hearing *best)
{
    bool found = false;

    for (enum sample_source source = SAMPLE_FOCUS; source < SAMPLE_SOURCES; source++) {
        struct hearing hearing = {.source = source, .heeds_holders = heeds_holders};
        uint64_t least_bytes = source == SAMPLE_DETOUR ? DETOUR_BYTES : OWN_MAPPING_BYTES;

        if (source != SAMPLE_FOCUS && group->typical_bytes &&
            (uint64_t)group->typical_bytes < least_bytes)
            continue;
        hear(estimator, at_ms, group, rounding, &hearing);

        /* Without sizes to go by, a mapping may be the heap's next region, made for anyone. */
        bool fit = fits(&hearing, group) && (source != SAMPLE_MAPPING || group->typical_bytes);

        if (source == SAMPLE_FOCUS ||
            (fit ? !found || hearing.seconds > 1.2 * best->seconds : !found && !best->samples)) {
            vec_free(&best->parties);
            *best = hearing;
            found = fit;
        } else {
            vec_free(&hearing.parties);
        }
    }
    return found;
}

/* Its samples have been there whenever a burst has looked. */
static bool is_steady(const struct hearing *hearing, const struct party *party)
{
    return hearing->source == SAMPLE_FOCUS && party->bursts >= MAX(0.9 * hearing->bursts, 2);
}

/* The part of the growth that its sizes leave room for. It may have others that no sample has. */
static double room_for(const struct hearing *hearing, const struct party *party, double weight)
{
    double unknown =
        hearing->is_continuous ? 0 : (party->lone_sizes + 1) / MAX(party->kept.count, 1);

    return MIN(weight, party->room + weight * unknown);
}

static void weigh(struct hearing *hearing, const struct series_rise *rise)
{
    double scale = (hearing->is_continuous ? 1.1 : chance(hearing->samples)) /
                   MIN(rise->rate, hearing->most_rate);
    /* Bursts may have met fewer of its gusts than their share. */
    double gusts = MIN(hearing->unevenness, chance(hearing->bursts / hearing->unevenness));

    vec_for_each (party, &hearing->parties) {
        if (party->is_set_aside)
            continue;

        double doubt = is_steady(hearing, party) ? 1 : gusts;

        /* Before churn is blamed, code whose blocks all stay must be too slow even for gusts. */
        if (hearing->suspects_churn && !hearing->is_continuous && !party->has_frees)
            doubt = MAX_UNEVENNESS;
        party->weight = room_for(hearing, party, party->most_rate * scale * doubt);
        party->part = room_for(hearing, party, party->least_rate / rise->rate);
    }
}

/* The weight of code that no sample has caught. */
static double weigh_unseen(const struct hearing *hearing, const struct growth_group *group,
                           const struct party *leader)
{
    const struct series_rise *rise = &group->rise;
    double expected = group->typical_bytes
                          ? rise->rate / (double)group->typical_bytes * hearing->seconds
                          : hearing->samples * MIN(rise->rate / hearing->most_rate, 1);
    double missed_gusts = pow(1 - 1 / hearing->unevenness, hearing->bursts);

    if (hearing->is_continuous)
        return 0;
    if (is_steady(hearing, leader) && missed_gusts > NEGLIGIBLE_CHANCE)
        return 1 - 1 / hearing->unevenness;
    /* It has at most what was made while nothing looked. */
    return MIN(UNSEEN_SAMPLES / MIN(MAX(expected, hearing->samples / 2), 1.5 * hearing->samples),
               1 - MIN(leader->kept.bytes * 1000 / (rise->rate * (double)rise->span_ms), 1));
}

/* How the growth is divided. */
struct division {
    const struct party *leader;
    double leader_share, other_share; /* the second for each unit of the others' parts */
    double all_weights;
};

/* It has no leader if nobody has a part. */
static struct division divide(struct hearing *hearing, const struct growth_group *group, bool fit)
{
    struct division division = {0};
    double parts = 0;

    weigh(hearing, &group->rise);
    vec_for_each (party, &hearing->parties) {
        parts += party->part;
        division.all_weights += party->weight;
        if (party->part > (division.leader ? division.leader->part : 0))
            division.leader = party;
    }

    const struct party *leader = division.leader;
    /* What the samples cannot account for goes to nobody. */
    double explained = fit ? 1 : MIN(parts, 1);

    if (!leader)
        return division;
    division.all_weights += fit ? weigh_unseen(hearing, group, leader) : INFINITY;
    division.leader_share = explained * leader->part / parts;
    /* Where not all can be leaks, the one that is known to be keeps what it was seen to make. */
    if (division.all_weights - leader->weight < RIVALS_TOO_LIGHT)
        division.leader_share = MAX(division.leader_share, MIN(leader->part, 1));
    if (parts > leader->part)
        division.other_share = (explained - division.leader_share) / (parts - leader->part);
    return division;
}

static struct credit credit_party(const struct hearing *hearing, const struct growth_group *group,
                                  const struct division *division, const struct party *party,
                                  const struct size_rounding *rounding)
{
    double share =
        party == division->leader ? division->leader_share : party->part * division->other_share;
    double weight = party->weight, rivals = division->all_weights - weight;
    double footprint = hearing->source == SAMPLE_MAPPING
                           ? party->kept.bytes
                           : heap_footprint(rounding, party->kept.bytes, party->kept.count);
    double payload = party->kept.bytes / footprint;
    /* As a part of the group. Until its rivals are ruled out, it may have all of it or none. */
    double margin = MAX(share, 1 - share);

    if (rivals < RIVALS_TOO_LIGHT)
        margin = rivals;
    else if (hearing->least_rate < RATE_TOLERANCE * group->rise.rate && isfinite(rivals))
        margin = share + DEVIATIONS * sqrt(share / hearing->samples);

    double error = hypot(rounding->error, group->rise.margin / group->rise.rate);

    margin = hypot(margin, share * error);

    return (struct credit){
        .site = party->site,
        .held = blocks_times(party->kept, share * group->bytes / footprint),
        .heap_bytes = share * group->bytes,
        .margin_bytes = payload * margin * group->bytes,
        .suspect = {.site_id = party->site->id,
                    .kind = SITE_MALLOC,
                    .bytes_per_second = llround(payload * share * group->rise.rate),
                    .margin_bytes_per_second = llround(payload * margin * group->rise.rate),
                    .for_ms = group->rise.span_ms,
                    .survivors = MAX(llround(party->kept.count), 1),
                    .weight = weight,
                    .all_weights = division->all_weights,
                    .group_error = error},
    };
}

void inquire_into_group(const struct estimator *estimator, int64_t at_ms,
                        const struct size_rounding *rounding, struct inquest *inquest)
{
    const struct growth_group *group = &inquest->group;
    struct hearing hearing = {0};
    /* Holders only ever clear a site, so if that leaves nobody, they have misled. */
    bool fit = (estimator->placements.growth >= group->rise.rate / 2 &&
                hear_best(estimator, at_ms, group, rounding, true, &hearing)) ||
               hear_best(estimator, at_ms, group, rounding, false, &hearing);
    /* One burst may have met the target in an unusual moment. */
    struct division division = divide(&hearing, group, fit && hearing.bursts >= 2);

    vec_for_each (party, &hearing.parties) {
        if (party->part > 0)
            vec_push(&inquest->credits, credit_party(&hearing, group, &division, party, rounding));
    }
    inquest->is_decided = fit && division.leader &&
                          hearing.bursts >= MIN_BURSTS * hearing.unevenness &&
                          (division.all_weights - division.leader->weight < RIVALS_TOO_LIGHT / 4 ||
                           (hearing.samples >= AMPLE_SAMPLES && hearing.bursts >= 3 * MIN_BURSTS &&
                            hearing.least_rate < 1.1 * group->rise.rate));

    vec_free(&hearing.parties);
}
