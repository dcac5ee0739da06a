/* A buffer that grows is one block, which moves from class to class, so no class keeps rising. It
 * shows as a site that asks for a larger block each time, and whose last one is in the heap. */
#include "record.h"

#include <math.h>

/* A container that grows by less than this does so as it is filled; otherwise ahead of that. */
#define GEOMETRIC 1.3
#define MOST_GROWTH_FACTOR 2.2
#define SURE_STEPS 6
#define SURE_FACTOR 1.8
#define FRESH_MS 3000
/* Only bursts see a buffer that is enlarged in place, and they may be this far apart. */
#define UNSEEN_MS 20000

/* In bytes a second; 0 unless it has been seen at two times. */
static double filling_rate(const struct ascent *ascent)
{
    if (ascent->last.at_ms == ascent->first.at_ms)
        return 0;

    double factor = (double)ascent->last.amount / (double)ascent->before.amount;
    double rate = series_rate_between(ascent->first, ascent->last);

    /* At each step it held what the last block had room for. */
    return factor >= GEOMETRIC ? rate / MIN(factor, 2) : rate;
}

/* A buffer that is enlarged by little makes its own class rise, as the only block in it. */
static bool is_one_of_many(const struct estimator *estimator, const struct growth_figures *growth,
                           uint64_t size)
{
    for (size_t i = 0; i < growth->group_count; i++) {
        const struct growth_group *group = &growth->groups[i];

        if (class_set_has(&group->classes, size_class(size)))
            return heap_growth_held_in_sizes(estimator->growth, group->smallest_bytes,
                                             group->largest_bytes) >= 2 * (int64_t)size;
    }
    return false;
}

/* Sizes that vary at random also set a few records. */
static bool may_be_chance(const struct ascent *ascent)
{
    return ascent->calls > 1 && ascent->steps < SURE_STEPS &&
           (double)ascent->last.amount < SURE_FACTOR * (double)ascent->first.amount;
}

/* Whether the site has since asked for far less than the mappings that were made for it. */
static bool is_bystander(const struct sampled_site *site)
{
    return site->last_request.at_ms > site->mappings.first.at_ms &&
           site->last_request.amount < site->mappings.first.amount / 2;
}

/* The last walk may be older than the last step, or newer than an unseen one. An allocator may also
 * have given it room for many steps, which then only make it more resident. */
static bool is_in_heap(const struct estimator *estimator, const struct growth_figures *growth,
                       const struct ascent *ascent)
{
    uint64_t size = ascent->last.amount, former = (uint64_t)((double)size / MOST_GROWTH_FACTOR);
    uint64_t next = (uint64_t)((double)size * MOST_GROWTH_FACTOR);

    return heap_growth_of_sizes(estimator->growth, former, next) >= (int64_t)former / 2 ||
           (ascent->steps >= MAX(SURE_STEPS, ascent->sightings / 2) && growth->resident.is_rising &&
            growth->resident.rate >= filling_rate(ascent) / 2 &&
            growth->resident.rate <= filling_rate(ascent) * 8 &&
            heap_growth_held_in_sizes(estimator->growth, former, next) >= (int64_t)former);
}

/* An allocator's regions also get larger and larger, so a mapping must match a block closely. */
static bool is_buffer(const struct estimator *estimator, const struct growth_figures *growth,
                      const struct ascent *ascent, bool is_mapping)
{
    uint64_t size = ascent->last.amount;
    uint64_t former = (uint64_t)((double)size / MOST_GROWTH_FACTOR);

    if (!ascent->steps || ascent->is_broken || may_be_chance(ascent))
        return false;

    bool is_close = heap_growth_held_in_sizes(estimator->growth, size - size / 8, size) >=
                    (int64_t)(size - size / 8);

    if (filling_rate(ascent) > 0 &&
        (is_mapping ? ascent->steps >= SURE_STEPS && is_close : ascent->steps > 2) &&
        is_in_heap(estimator, growth, ascent))
        return true;
    return heap_growth_of_sizes(estimator->growth, size - size / 8, size + size / 3) >=
               (int64_t)(size - size / 8) &&
           (filling_rate(ascent) > 0 ||
            heap_growth_of_sizes(estimator->growth, former, size - size / 4) <= -(int64_t)former);
}

bool inquire_into_buffer(const struct estimator *estimator, int64_t at_ms,
                         const struct growth_figures *growth, double rate, struct inquest *inquest)
{
    struct sampled_site *largest = NULL;
    const struct ascent *ascent = NULL;

    vec_for_each (site, &estimator->sites) {
        for (int is_mapping = 0; is_mapping < 2 - is_bystander(*site); is_mapping++) {
            const struct ascent *each = is_mapping ? &(*site)->mappings : &(*site)->requests;

            if (largest != *site &&
                (!ascent || (double)each->last.amount > (double)ascent->last.amount * GEOMETRIC) &&
                is_buffer(estimator, growth, each, is_mapping) &&
                !is_one_of_many(estimator, growth, each->last.amount)) {
                largest = *site;
                ascent = each;
            }
        }
    }
    if (!ascent)
        return false;

    double own_rate = filling_rate(ascent), size = (double)ascent->last.amount;
    int64_t span_ms = MAX(at_ms - ascent->first.at_ms, growth->resident.span_ms);
    /* It is still in use if it has not yet had the time to fill, at its own pace. */
    bool is_current = own_rate > 0 && at_ms - ascent->last.at_ms <=
                                          (rate >= own_rate / 2 ? UNSEEN_MS : FRESH_MS) +
                                              3 * (ascent->last.at_ms - ascent->before.at_ms);

    if (!is_current && (own_rate > 0 || size < rate * (double)span_ms / 1000 / 2 || rate <= 0))
        return false;
    /* Two steps give a rough rate, which the resident size may bound: old copies only add to that.
     */
    if (own_rate > 0 && (ascent->steps > 2 || rate > own_rate || rate < own_rate / 3))
        rate = own_rate;
    inquest->is_decided = true;
    inquest->group = (struct growth_group){
        .smallest_bytes = ascent->last.amount,
        .largest_bytes = ascent->last.amount,
        .rise = {true, rate, rate / 4, .span_ms = span_ms, .unevenness = 1},
    };
    vec_push(&inquest->credits, (struct credit){
                                    .site = largest,
                                    .held = {size, 1},
                                    .heap_bytes = size,
                                    .margin_bytes = size,
                                    .suspect = {.site_id = largest->id,
                                                .kind = SITE_MALLOC,
                                                .bytes_per_second = llround(rate),
                                                .margin_bytes_per_second = llround(rate / 4),
                                                .for_ms = span_ms,
                                                .survivors = ascent->steps,
                                                .weight = 1,
                                                .all_weights = 1,
                                                .group_error = 0.25},
                                });
    return true;
}
