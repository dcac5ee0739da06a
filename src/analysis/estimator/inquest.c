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
#include "hearing.h"

#include <math.h>

/* How far a rate may be off, beyond chance and the probes' slowing. */
#define RATE_TOLERANCE 1.5
/* The log of how much likelier one reading of exact counts must be than the next: 20 times. */
#define DECISIVE 3
#define COUNT_ERROR 0.05 /* of their rounding, and of the times of the walks */
/* The chance that all bursts have missed the gusts, at which that is no longer feared. */
#define NEGLIGIBLE_CHANCE 0.1
/* A site that no sample has caught may have this many samples' worth, 11 times in 12. */
#define UNSEEN_SAMPLES 2.5
/* Later bursts see a few in a hundred of the frees of earlier samples. */
#define LATE_FREES_SEEN 0.005
#define MIN_SAMPLES 3
/* That so many fit the growth is unlikely to be chance. */
#define MIN_SAMPLES_AMID_CHURN 8
#define MIN_BURSTS 3
#define AMPLE_SAMPLES 100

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
    /* Either end of the rise may be off by half a block. */
    double off_bytes = (double)rise->fall + M_SQRT1_2 * (double)group->typical_bytes;
    double error = rise->rate * hypot(COUNT_ERROR, off_bytes / grown);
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
                   MAX(MIN(rise->rate, hearing->most_rate), 1);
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
