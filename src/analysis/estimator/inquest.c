/* Who makes one group of size classes grow.
 *
 * A sample that outlives its burst has leaked, or is churn that lives longer than the watch. So a
 * site's survivors bound what it can leak, and its weight is that bound as a part of the group's
 * growth. Code is to blame if its rivals' weights are too small to explain the growth without it.
 *
 * Long-lived churn would outweigh any leak of its size. So sites whose survivors are seen to go, or
 * are far too many, are set aside, as long as the rest fit the growth by themselves. */
#include "record.h"

#include <math.h>

/* How far a rate may be off, beyond chance and the probes' slowing. */
#define RATE_TOLERANCE 1.5
#define MAX_UNEVENNESS 8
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
    bool is_set_aside;
};

struct hearing {
    VEC(struct party) parties;
    enum sample_source source;
    double seconds, bursts, unevenness;
    bool is_continuous;
    /* Of the parties that are not set aside. */
    double samples, least_rate, most_rate;
};

/* A source that is always on has been so since before a rise that began late. */
static struct exposure exposure_of(const struct estimator *estimator, int64_t at_ms,
                                   const struct growth_group *group, enum sample_source source,
                                   uint32_t request)
{
    double period_ms = (double)MAX(at_ms - estimator->period_began_ms, 1);
    double seconds = estimator->probed_seconds[source] *
                     MIN(((double)group->rise.span_ms + 2000) / period_ms, 1);

    return source == SAMPLE_FOCUS ? record_exposure(estimator, estimator->classes[request].focus)
                                  : (struct exposure){seconds, seconds, INFINITY};
}

static void add_cohort(struct party *party, const struct cohort *cohort, enum sample_source source,
                       struct exposure exposure, const struct size_rounding *rounding)
{
    struct blocks kept = cohort->sampled[source];

    for (size_t i = 0; i <= SAMPLE_FOCUS; i++) {
        party->sampled[i] += cohort->sampled[i].count;
        party->freed[i] += cohort->freed[i];
        party->late_frees[i] += cohort->late_frees[i];
    }
    if (source == SAMPLE_FOCUS && kept.count > 0)
        kept = blocks_times(kept, MAX(1 - cohort->freed[source] / kept.count, 0));

    double heap_bytes =
        source == SAMPLE_MAPPING ? kept.bytes : heap_footprint(rounding, kept.bytes, kept.count);

    if (exposure.most <= 0)
        return;
    blocks_add(&party->kept, kept, 1);
    party->least_rate += heap_bytes / exposure.most;
    party->most_rate += heap_bytes / exposure.least;
}

/* The other sources see no frees, so the bursts say how many of a site's blocks stay. */
static void allow_for_frees(struct party *party)
{
    double freed = party->freed[0] + party->freed[1] + party->late_frees[0] + party->late_frees[1];
    double sampled = party->sampled[0] + party->sampled[1];
    double staying = sampled > 0 ? MAX(1 - freed / sampled, 0) : 1;

    party->kept = blocks_times(party->kept, staying);
    party->least_rate *= staying;
    party->most_rate *= staying;
}

static void hear(const struct estimator *estimator, int64_t at_ms, const struct growth_group *group,
                 const struct size_rounding *rounding, struct hearing *hearing)
{
    struct table places = {0}; /* from a site's id to its place among the parties, from 1 */

    for (uint32_t request = 0; request < SIZE_CLASSES; request++) {
        if (!class_set_has(&group->requests, request))
            continue;

        struct exposure exposure = exposure_of(estimator, at_ms, group, hearing->source, request);

        hearing->seconds = MAX(hearing->seconds, exposure.least);
        hearing->bursts = MAX(hearing->bursts, exposure.bursts);
        vec_for_each (cohort, &estimator->classes[request].cohorts) {
            uintptr_t place = (uintptr_t)table_get(&places, (*cohort)->site->id);

            if (!place) {
                vec_push(&hearing->parties, (struct party){.site = (*cohort)->site});
                place = hearing->parties.count;
                table_put(&places, (*cohort)->site->id, (void *)place);
            }
            add_cohort(&hearing->parties.items[place - 1], *cohort, hearing->source, exposure,
                       rounding);
        }
    }
    table_release(&places);
    vec_for_each (party, &hearing->parties) {
        if (hearing->source != SAMPLE_FOCUS)
            allow_for_frees(party);
    }
    hearing->is_continuous = hearing->source != SAMPLE_FOCUS &&
                             hearing->seconds * 1000 >= CONTINUOUS * (double)group->rise.span_ms;
    hearing->unevenness = hearing->is_continuous ? 1 : MIN(group->rise.unevenness, MAX_UNEVENNESS);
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

/* Returns whether the parties that are left can be behind most of the growth. */
static bool sum_up(struct hearing *hearing, const struct growth_group *group, bool set_aside)
{
    const struct series_rise *rise = &group->rise;
    double aside_rate = 0;

    hearing->samples = hearing->least_rate = hearing->most_rate = 0;
    vec_for_each (party, &hearing->parties) {
        party->is_set_aside =
            (set_aside && (turns_over(party) || is_too_fast(hearing, party, rise))) ||
            (!group->typical_bytes && mostly_goes(party));
        if (party->is_set_aside) {
            aside_rate += party->least_rate;
            continue;
        }
        hearing->samples += party->kept.count;
        hearing->least_rate += party->least_rate;
        hearing->most_rate += party->most_rate;
    }

    bool amid_churn = aside_rate > rise->rate / 2 && !hearing->is_continuous;

    return hearing->samples >= (amid_churn ? MIN_SAMPLES_AMID_CHURN : MIN_SAMPLES) - 0.5 &&
           hearing->most_rate * hearing->unevenness * RATE_TOLERANCE >= rise->rate - rise->margin;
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
           (sum_up(hearing, group, false) && hearing->unevenness == 1 && group->typical_bytes &&
            is_beyond_chance(hearing, group));
}

/* Of the sources that fit, the one that has seen the most. */
static bool hear_best(const struct estimator *estimator, int64_t at_ms,
                      const struct growth_group *group, const struct size_rounding *rounding,
                      struct hearing *best)
{
    bool found = false;

    for (enum sample_source source = SAMPLE_FOCUS; source < SAMPLE_SOURCES; source++) {
        struct hearing hearing = {.source = source};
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

static const struct party *find_leader(const struct hearing *hearing)
{
    const struct party *leader = NULL;

    vec_for_each (party, &hearing->parties) {
        if (!party->is_set_aside && (!leader || party->least_rate > leader->least_rate))
            leader = party;
    }
    return leader;
}

/* How the growth is divided. */
struct division {
    const struct party *leader;
    double leader_share, other_share; /* the second for each byte a second of the others' rates */
    double scale;                     /* from a rate to a weight */
    double unseen, all_weights;
};

static struct division divide(const struct hearing *hearing, const struct growth_group *group,
                              const struct party *leader, bool fit)
{
    const struct series_rise *rise = &group->rise;
    double expected = group->typical_bytes
                          ? rise->rate / (double)group->typical_bytes * hearing->seconds
                          : hearing->samples * MIN(rise->rate / hearing->most_rate, 1);
    struct division division = {
        .leader = leader,
        .scale = hearing->unevenness * (hearing->is_continuous ? 1.1 : chance(hearing->samples)) /
                 MIN(rise->rate, hearing->most_rate),
        .unseen = hearing->is_continuous ? 0 : UNSEEN_SAMPLES / MAX(expected, hearing->samples / 2),
    };
    /* What the samples cannot account for goes to nobody. */
    double explained = fit ? 1 : MIN(hearing->least_rate / rise->rate, 1);
    double leader_rate = division.leader->least_rate, others = hearing->least_rate - leader_rate;

    division.all_weights = fit ? hearing->most_rate * division.scale + division.unseen : INFINITY;
    division.leader_share = explained * leader_rate / hearing->least_rate;
    /* Where not all can be leaks, the one that is known to be keeps what it was seen to make. */
    if (division.all_weights - division.leader->most_rate * division.scale < RIVALS_TOO_LIGHT)
        division.leader_share = MAX(division.leader_share, MIN(leader_rate / rise->rate, 1));
    division.other_share = others > 0 ? (explained - division.leader_share) / others : 0;
    return division;
}

static struct credit credit_party(const struct hearing *hearing, const struct growth_group *group,
                                  const struct division *division, const struct party *party,
                                  const struct size_rounding *rounding)
{
    double share = party == division->leader ? division->leader_share
                                             : party->least_rate * division->other_share;
    double weight = party->most_rate * division->scale, rivals = division->all_weights - weight;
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
    bool fit = hear_best(estimator, at_ms, group, rounding, &hearing);
    const struct party *leader = find_leader(&hearing);

    if (leader && hearing.least_rate > 0) {
        /* One burst may have met the target in an unusual moment. */
        struct division division = divide(&hearing, group, leader, fit && hearing.bursts >= 2);

        vec_for_each (party, &hearing.parties) {
            if (!party->is_set_aside && party->least_rate > 0)
                vec_push(&inquest->credits,
                         credit_party(&hearing, group, &division, party, rounding));
        }
        inquest->is_decided =
            fit && hearing.bursts >= MIN_BURSTS * hearing.unevenness &&
            (division.all_weights - division.leader->most_rate * division.scale <
                 RIVALS_TOO_LIGHT / 4 ||
             (hearing.samples >= AMPLE_SAMPLES && hearing.bursts >= 3 * MIN_BURSTS &&
              hearing.least_rate < 1.1 * group->rise.rate));
    }
    vec_free(&hearing.parties);
}
