/* Holds an inquest into each group that grows, and turns the results into the sites' figures and
 * into wishes for the next samples. */
#include "record.h"

#include <math.h>

/* When the samples span this long, what they have shown is settled and their weight is halved. */
#define PERIOD_MS (10 * 60 * 1000)
/* For a group whose sizes are not known. */
#define SUPPOSED_BLOCK_BYTES 1024
/* A second, of a buffer that is enlarged for each addition. */
#define SUPPOSED_RESIZES 400

static bool overlap(const struct class_set *a, const struct class_set *b)
{
    for (size_t i = 0; i < ARRAY_SIZE(a->words); i++) {
        if (a->words[i] & b->words[i])
            return true;
    }
    return false;
}

static bool goes_on(const struct growth_group *group, const struct growth_figures *growth)
{
    for (size_t i = 0; i < growth->group_count; i++) {
        if (overlap(&group->requests, &growth->groups[i].requests))
            return true;
    }
    return false;
}

/* Sites keep what they were credited with by a group that has stopped. Returns whether any did. */
static bool close_inquests(struct estimator *estimator, const struct growth_figures *growth,
                           bool all)
{
    bool settled = false;

    vec_for_each (inquest, &estimator->inquests) {
        if (inquest->group.bytes > 0 && inquest->credits.count &&
            (all || !goes_on(&inquest->group, growth))) {
            vec_for_each (credit, &inquest->credits) {
                blocks_add(&credit->site->carried, credit->held, 1);
                credit->site->carried_margin += credit->margin_bytes;
            }
            heap_growth_settle(estimator->growth, &inquest->group);
            settled = true;
        }
        vec_free(&inquest->credits);
    }
    estimator->inquests.count = 0;
    return settled;
}

static void hold_inquests(struct estimator *estimator, int64_t at_ms,
                          const struct size_rounding *rounding, const struct growth_figures *growth)
{
    double other_rate = growth->resident.is_rising ? growth->resident.rate : 0;
    struct inquest buffer = {0};

    for (size_t i = 0; i < growth->group_count && !growth->only_trades; i++) {
        struct inquest inquest = {.group = growth->groups[i]};

        inquire_into_group(estimator, at_ms, rounding, &inquest);
        other_rate -= inquest.credits.count ? inquest.group.rise.rate : 0;
        vec_push(&estimator->inquests, inquest);
    }
    if (inquire_into_buffer(estimator, at_ms, growth, other_rate, &buffer)) {
        /* What was counted of it has been replaced since. */
        buffer.credits.items->site->carried = (struct blocks){0};
        buffer.credits.items->site->carried_margin = 0;
        vec_push(&estimator->inquests, buffer);
    }
    vec_for_each (inquest, &estimator->inquests) {
        size_t kept = 0;

        /* A buffer's blocks also pass through the classes of a group, and must not count twice. */
        vec_for_each (credit, &inquest->credits) {
            credit->suspect.group = inquest - estimator->inquests.items + 1;
            if (!buffer.credits.count || credit == buffer.credits.items ||
                credit->site != buffer.credits.items->site)
                inquest->credits.items[kept++] = *credit;
        }
        inquest->credits.count = kept;
    }
}

static struct estimator_wishes make_wishes(const struct estimator *estimator,
                                           const struct growth_figures *growth)
{
    struct estimator_wishes wishes = {.frees_per_second = estimator->pace.frees /
                                                          MAX(estimator->pace.seconds, 1e-3)};
    double rate = 0;

    vec_for_each (inquest, &estimator->inquests)
        wishes.is_in_doubt |= !inquest->is_decided;
    vec_for_each (inquest, &estimator->inquests) {
        const struct growth_group *group = &inquest->group;
        /* In a gust, since windows that meet none show nothing however long they are. */
        double blocks = group->rise.rate * group->rise.unevenness /
                        (double)(group->typical_bytes ?: SUPPOSED_BLOCK_BYTES);

        rate += group->rise.rate;
        if (!overlap(&group->requests, &group->requests) ||
            (wishes.is_in_doubt && inquest->is_decided))
            continue;
        for (size_t i = 0; i < ARRAY_SIZE(wishes.focus.words); i++)
            wishes.focus.words[i] |= group->requests.words[i];
        wishes.blocks_per_second = MIN(wishes.blocks_per_second ?: blocks, blocks);
        wishes.all_blocks_per_second += blocks;
        wishes.wants_detours |=
            !inquest->is_decided && (!group->typical_bytes || group->typical_bytes > DETOUR_BYTES);
    }
    /* Large blocks may be behind growth that no class has shown yet. */
    if (!growth->resident.is_rising || growth->resident.rate <= 2 * rate || growth->only_trades)
        return wishes;
    wishes.wants_detours = wishes.is_in_doubt = true;
    wishes.blocks_per_second = wishes.blocks_per_second ?: SUPPOSED_RESIZES;
    for (uint32_t i = size_class(OWN_MAPPING_BYTES); i < SIZE_CLASSES; i++)
        class_set_add(&wishes.focus, i);
    return wishes;
}

/* Totals of what was allocated are read as counters, so they never fall. */
static void raise_to(int64_t *total, int64_t value)
{
    *total = MAX(*total, value);
}

/* Returns the heap's bytes that they stand for. What was carried over shrinks with the heap. */
static double start_estimates(struct estimator *estimator, const struct size_rounding *rounding,
                              double room)
{
    double carried = 0;

    vec_for_each (site, &estimator->sites)
        carried += heap_footprint(rounding, (*site)->carried.bytes, (*site)->carried.count);

    double scale = carried > room ? room / carried : 1;

    vec_for_each (each, &estimator->sites) {
        struct sampled_site *site = *each;

        site->estimate.live_bytes = llround(site->carried.bytes * scale);
        site->estimate.live_count = llround(site->carried.count * scale);
        site->estimate.margin_bytes = llround(site->carried_margin * scale);
    }
    return carried * scale;
}

static void estimate_sites(struct estimator *estimator, const struct size_rounding *rounding,
                           struct estimator_verdict *verdict)
{
    const struct growth_figures *growth = &verdict->growth;
    double credited = 0;

    vec_for_each (inquest, &estimator->inquests) {
        vec_for_each (credit, &inquest->credits)
            credited += credit->heap_bytes;
    }

    double carried = start_estimates(estimator, rounding,
                                     MAX(growth->bytes + growth->margin_bytes - credited, 0));

    vec_for_each (inquest, &estimator->inquests) {
        vec_for_each (credit, &inquest->credits) {
            credit->site->estimate.live_bytes += llround(credit->held.bytes);
            credit->site->estimate.live_count += llround(credit->held.count);
            credit->site->estimate.margin_bytes += MAX(llround(credit->margin_bytes), 1);
        }
    }
    verdict->unexplained_bytes = llround(MAX(growth->bytes - credited - carried, 0));
    verdict->margin_bytes = verdict->unexplained_bytes +
                            llround(carried + credited * rounding->error + growth->margin_bytes);
    vec_for_each (each, &estimator->sites) {
        struct site_estimate *estimate = &(*each)->estimate;

        raise_to(&estimate->allocated_bytes,
                 MAX(llround((*each)->allocated.bytes), estimate->live_bytes));
        raise_to(&estimate->allocated_count,
                 MAX(llround((*each)->allocated.count), estimate->live_count));
        /* One that no group has a part for may have any that is left. */
        if (!estimate->live_bytes)
            estimate->margin_bytes += verdict->unexplained_bytes;
    }
}

void estimator_estimate(struct estimator *estimator, int64_t at_ms,
                        const struct size_rounding *rounding, struct estimator_verdict *verdict)
{
    bool is_old = at_ms - estimator->period_began_ms > PERIOD_MS;

    heap_growth_figures(estimator->growth, at_ms, &verdict->growth);
    if (close_inquests(estimator, &verdict->growth, is_old))
        heap_growth_figures(estimator->growth, at_ms, &verdict->growth);
    if (is_old)
        record_fade(estimator, at_ms);
    hold_inquests(estimator, at_ms, rounding, &verdict->growth);
    estimate_sites(estimator, rounding, verdict);
    verdict->wishes = make_wishes(estimator, &verdict->growth);
    verdict->calls_understated = record_is_starved(estimator);
}
