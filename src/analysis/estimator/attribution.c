/* Divides the heap's growth among the sites, by their shares of the surviving samples.
 *
 * A block that outlives its burst has leaked, or is churn that lives longer than the watch. Three
 * things tell them apart. A long watch sees more of the churn go. A site whose survivors are seen
 * to go in later bursts turns its blocks over, and gets no share while the others suffice. And the
 * survivors' own rate must fit the growth: far above it they are mostly churn, and far below it
 * something grows that no window has caught. */
#include "record.h"

#include <math.h>

/* Later bursts cover about this part of the time, so each free that they see stands for many. */
#define LATE_FREES_SEEN 0.01
/* How far the survivors' rate may be off, beyond what the probes' slowing explains. */
#define RATE_TOLERANCE 2.0
#define MAX_HEADROOM 4
#define MAX_UNEVENNESS 1.5
#define MIN_LONG_WATCH_SAMPLES 4
#define MIN_BURSTS 3
#define MIN_LEAK_SURVIVORS 8
#define MAX_GAPS 4
#define MIN_LEAK_SHARE 0.02
#define DOMINANT_SHARE 0.9
#define DEVIATIONS 1.96

struct weight {
    struct blocks kept; /* of its samples, those that stay for good as far as is known */
    double heap_bytes;  /* that those take */
    double evidence;    /* the survivors that this rests on */
    bool turns_over;    /* some of its survivors have been seen to go */
    bool is_churn;      /* so many that the rest probably will */
};

struct division {
    const struct growth_figures *growth;
    const struct size_rounding *rounding;
    double carried_scale; /* below 1 if the heap has since shrunk */
    double new_bytes;     /* of the growth, beyond what is carried */
    double sudden_bytes;  /* likewise, but in steps that the steady rate does not account for */
    bool all_sites;       /* those that turn over share in it too */
    double weight_bytes, largest_weight_bytes, churn_bytes, evidence;
    /* What the survivors would have added up to, had every call been seen. */
    double least_bytes, most_bytes;
    double explained; /* the part of new_bytes that goes to sites */
    enum growth_cause cause;
    bool trusted;
};

/* A block's free is seen if it comes while frees are watched, or if a later block at its address is
 * freed then. So the part that is seen lies between the watched part of the time and all. */
static bool outlives_long_watches(const struct estimator *estimator,
                                  const struct sampled_site *site)
{
    double watched = estimator->watched_ms /
                     (double)MAX(estimator->last_burst_ms - estimator->period_began_ms, 1);

    return site->later_frees >= 2 &&
           site->later_frees > sqrt(watched) * site->by_long_watch.surviving_samples / 4;
}

/* Whether a long watch has seen blocks go that the short ones take for survivors. */
static bool long_watch_knows_better(const struct sampled_site *site, bool turns_over)
{
    const struct cohort *brief = &site->by_short_watch, *lasting = &site->by_long_watch;

    return lasting->samples >= MIN_LONG_WATCH_SAMPLES &&
           (turns_over || 2 * lasting->survivors.count * brief->sampled.count <
                              brief->survivors.count * lasting->sampled.count);
}

static struct weight weigh(const struct estimator *estimator, const struct sampled_site *site,
                           const struct size_rounding *rounding)
{
    const struct cohort *brief = &site->by_short_watch, *lasting = &site->by_long_watch;
    double survivors = brief->surviving_samples + lasting->surviving_samples;
    struct weight weight = {.turns_over = site->late_frees > LATE_FREES_SEEN * survivors};

    if (long_watch_knows_better(site, weight.turns_over)) {
        double left = MAX(lasting->surviving_samples - site->later_frees, 0);
        double staying = left / MAX(lasting->surviving_samples, 1);
        double times = MIN(brief->sampled.count / lasting->sampled.count,
                           brief->survivors.count / MAX(lasting->survivors.count, 1));

        weight.kept = blocks_times(lasting->survivors, staying * (1 + times));
        weight.evidence = left;
        weight.is_churn = outlives_long_watches(estimator, site);
    } else if (survivors > site->late_frees) {
        blocks_add(&weight.kept, brief->survivors, 1 - site->late_frees / survivors);
        blocks_add(&weight.kept, lasting->survivors, 1 - site->late_frees / survivors);
        weight.evidence = survivors - site->late_frees;
        weight.is_churn = site->late_frees > survivors / 4;
    }
    weight.heap_bytes = heap_footprint(rounding, weight.kept.bytes, weight.kept.count);
    return weight;
}

/* A cache that has filled leaves no more survivors, for far longer than it ever paused before. */
static bool has_levelled_off(const struct estimator *estimator, const struct sampled_site *site)
{
    double usual_gap = (estimator->bursts - site->bursts_without) / MAX(site->bursts_survived, 1);

    return site->bursts_without > MAX_GAPS * MAX(usual_gap, 1);
}

static bool has_share(const struct division *division, const struct weight *weight)
{
    return weight->heap_bytes > 0 && (division->all_sites || !weight->turns_over);
}

static void sum_weights(const struct estimator *estimator, int64_t at_ms, struct division *division)
{
    /* The samples stand for the time up to the last burst. */
    double stretch = (double)(at_ms - estimator->period_began_ms) /
                     (double)MAX(estimator->last_burst_ms - estimator->period_began_ms, 1);
    double headroom = MAX(estimator->most_calls / MAX(estimator->least_calls, 1), 1);

    division->churn_bytes = 0;
    division->weight_bytes = division->largest_weight_bytes = division->evidence = 0;
    vec_for_each (site, &estimator->sites) {
        struct weight weight = weigh(estimator, *site, division->rounding);

        if (has_share(division, &weight)) {
            division->weight_bytes += weight.heap_bytes;
            division->largest_weight_bytes = MAX(division->largest_weight_bytes, weight.heap_bytes);
            division->evidence += weight.evidence;
            division->churn_bytes += weight.is_churn ? weight.heap_bytes : 0;
        }
    }
    division->least_bytes = division->weight_bytes * stretch / RATE_TOLERANCE;
    division->most_bytes = division->weight_bytes * stretch * headroom * RATE_TOLERANCE;
}

static void take_out_carried(const struct estimator *estimator, struct division *division)
{
    double carried = estimator->settled_unexplained_bytes, grown = division->growth->bytes;

    vec_for_each (site, &estimator->sites)
        carried +=
            heap_footprint(division->rounding, (*site)->carried.bytes, (*site)->carried.count);
    division->carried_scale = carried > grown ? grown / carried : 1;
    division->new_bytes = MAX(grown - carried, 0);
}

/* The survivors speak for steady growth. They should neither be blamed for a sudden step, nor be
 * cleared by one, such as the last before an OOM kill. */
static void take_out_steps(const struct estimator *estimator, int64_t at_ms,
                           struct division *division)
{
    const struct growth_figures *growth = division->growth;
    double seconds = (double)(at_ms - estimator->period_began_ms) / 1000;
    double steady = growth->bytes_per_second * seconds;
    double most = MAX_UNEVENNESS * (steady + growth->margin_bytes_per_second * seconds) +
                  growth->margin_bytes;

    if (growth->growing && division->new_bytes > most) {
        division->sudden_bytes += division->new_bytes - steady;
        division->new_bytes = steady;
    }
}

static enum growth_cause judge(const struct estimator *estimator, const struct division *division)
{
    if (!division->growth->growing)
        return GROWTH_NONE;
    if (estimator->bursts < MIN_BURSTS)
        return GROWTH_TOO_EARLY;
    if (division->explained < 0.5)
        return GROWTH_UNSAMPLED;
    if (division->least_bytes > division->new_bytes + division->growth->margin_bytes ||
        division->churn_bytes > division->weight_bytes / 2)
        return GROWTH_AMID_CHURN;
    return GROWTH_EXPLAINED;
}

/* Without a long watch, shares are beyond doubt only if one site has all but a little, and even the
 * highest rate that its survivors may have leaves no room for churn. */
static bool is_trusted(const struct estimator *estimator, const struct division *division)
{
    if (division->cause != GROWTH_EXPLAINED)
        return false;
    return estimator->long_watches >= 0.25 ||
           (!division->all_sites &&
            division->largest_weight_bytes >= DOMINANT_SHARE * division->weight_bytes &&
            division->most_bytes <= 2 * RATE_TOLERANCE * division->new_bytes);
}

static struct division divide(const struct estimator *estimator, int64_t at_ms,
                              const struct size_rounding *rounding,
                              const struct growth_figures *growth)
{
    struct division division = {
        .growth = growth, .rounding = rounding, .sudden_bytes = growth->spike_bytes};

    take_out_carried(estimator, &division);
    take_out_steps(estimator, at_ms, &division);
    sum_weights(estimator, at_ms, &division);
    if (division.most_bytes < division.new_bytes) {
        division.all_sites = true;
        sum_weights(estimator, at_ms, &division);
    }
    division.explained =
        division.most_bytes < division.new_bytes ? division.most_bytes / division.new_bytes : 1;
    division.cause = judge(estimator, &division);
    division.trusted = is_trusted(estimator, &division);
    return division;
}

/* As a part of the site's share. */
static double relative_margin(const struct division *division, const struct weight *weight)
{
    double share = weight->heap_bytes / division->weight_bytes;
    /* A site too rare to have been caught may hold about three samples' worth. */
    double margin = DEVIATIONS * sqrt((1 - share) / weight->evidence) + 3 / division->evidence;

    /* Until churn is ruled out, the site may hold none of the growth, or all of it. */
    if (!division->trusted)
        return MAX(1, (1 - share) / share);
    return MAX(MIN(hypot(margin, division->rounding->error), 1), 1 - division->explained);
}

/* Totals of what was allocated are read as counters, so they never fall. */
static void raise_to(int64_t *total, int64_t value)
{
    *total = MAX(*total, value);
}

static void estimate_site(const struct estimator *estimator, const struct division *division,
                          struct sampled_site *site)
{
    const struct growth_figures *growth = division->growth;
    struct weight weight = weigh(estimator, site, division->rounding);
    struct blocks carried = blocks_times(site->carried, division->carried_scale);
    /* The site's blocks in each byte that the heap grows by. */
    struct blocks part = {0};
    double margin = 0, passed_over = 0;

    if (has_share(division, &weight)) {
        part = blocks_times(weight.kept, division->explained / division->weight_bytes);
        margin = relative_margin(division, &weight);
    } else {
        /* It may yet have filled a cache, or swing with the heap. */
        passed_over =
            MIN(site->by_short_watch.survivors.bytes + site->by_long_watch.survivors.bytes,
                division->new_bytes + growth->margin_bytes);
    }
    site->share = blocks_times(part, division->new_bytes);

    double rate = part.bytes * growth->bytes_per_second;
    struct site_estimate *estimate = &site->estimate;

    estimate->live_bytes = llround(carried.bytes + site->share.bytes);
    estimate->live_count = llround(carried.count + site->share.count);
    /* Frees have gone unseen, so what was carried over may all be gone. */
    estimate->margin_bytes =
        llround(carried.bytes + passed_over +
                hypot(site->share.bytes * margin, part.bytes * growth->margin_bytes));
    raise_to(&estimate->allocated_bytes, MAX(llround(site->allocated.bytes), estimate->live_bytes));
    raise_to(&estimate->allocated_count, MAX(llround(site->allocated.count), estimate->live_count));
    site->growth = (struct leak_suspect){
        .site_id = estimate->id,
        .kind = SITE_MALLOC,
        .bytes_per_second = llround(rate),
        .for_ms = growth->span_ms,
        .margin_bytes_per_second =
            llround(hypot(rate * margin, part.bytes * growth->margin_bytes_per_second)),
        .survivors = llround(weight.evidence),
    };
    site->leaks = division->trusted && has_share(division, &weight) && !weight.is_churn &&
                  !has_levelled_off(estimator, site) && weight.evidence >= MIN_LEAK_SURVIVORS &&
                  site->bursts_survived >= 2 &&
                  weight.heap_bytes >= MIN_LEAK_SHARE * division->weight_bytes;
}

struct estimator_verdict estimator_estimate(struct estimator *estimator, int64_t at_ms,
                                            const struct size_rounding *rounding,
                                            const struct growth_figures *growth)
{
    struct division division = divide(estimator, at_ms, rounding, growth);
    bool in_doubt = division.cause == GROWTH_EXPLAINED && !division.trusted;
    double doubtful = 0;

    vec_for_each (site, &estimator->sites) {
        estimate_site(estimator, &division, *site);
        doubtful += (*site)->carried.bytes * division.carried_scale +
                    (*site)->share.bytes * rounding->error;
    }
    estimator->unexplained_bytes =
        division.sudden_bytes + division.new_bytes * (1 - division.explained);
    return (struct estimator_verdict){
        .growth = *growth,
        .cause = in_doubt ? GROWTH_TOO_EARLY : division.cause,
        .sudden_bytes = llround(division.sudden_bytes),
        .calls_understated = estimator->most_calls > MAX_HEADROOM * estimator->least_calls,
        .wants_long_watch = in_doubt || division.cause == GROWTH_AMID_CHURN,
        .margin_bytes = llround(doubtful + growth->margin_bytes + estimator->unexplained_bytes +
                                estimator->settled_unexplained_bytes * division.carried_scale),
    };
}
