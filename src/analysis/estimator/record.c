/* Keeps the record of the bursts. */
#include "record.h"

#include <math.h>

/* When the samples span this long, the older half of their weight is settled. */
#define PERIOD_MS (20 * 60 * 1000)
#define MAX_SLOWDOWN 20
/* Of a window's time. Probes that take less cannot have held the target back. */
#define NOTABLE_COST 0.02

/* How much faster the target allocates when it is left alone than in a window. */
struct speedup {
    double least, most;
};

static struct sampled_site *site_for(struct estimator *estimator, const struct site_totals *totals)
{
    struct sampled_site *site = table_get(&estimator->by_id, totals->id);

    if (!site) {
        site = arena_alloc(&estimator->arena, 1, sizeof(*site));
        site->estimate = (struct site_estimate){.id = totals->id, .category = totals->category};
        table_put(&estimator->by_id, totals->id, site);
        vec_push(&estimator->sites, site);
    }
    return site;
}

/* What was allocated between two readings of a site's counters, and what is left of that. */
static struct cohort cohort_between(const struct site_totals *before, const struct site_totals *now)
{
    struct blocks sampled = {(double)(now->allocated_bytes - before->allocated_bytes),
                             (double)(now->allocated_count - before->allocated_count)};
    struct blocks left = {sampled.bytes - (double)(now->freed_bytes - before->freed_bytes),
                          sampled.count - (double)(now->freed_count - before->freed_count)};

    if (left.bytes < 0 || left.count <= 0)
        left = (struct blocks){0};
    return (struct cohort){sampled, left, sampled.count, left.count};
}

struct estimator *estimator_create(int64_t at_ms, const struct site_totals *sites, size_t count)
{
    struct estimator *estimator = mem_alloc(1, sizeof(*estimator));

    estimator->period_began_ms = estimator->last_burst_ms = at_ms;
    for (size_t i = 0; i < count; i++) {
        struct sampled_site *site = site_for(estimator, &sites[i]);
        struct cohort exact = cohort_between(&site->seen, &sites[i]);

        site->allocated = exact.sampled;
        site->carried = exact.survivors;
        site->seen = sites[i];
    }
    return estimator;
}

void estimator_destroy(struct estimator *estimator)
{
    if (!estimator)
        return;
    vec_free(&estimator->sites);
    table_release(&estimator->by_id);
    arena_release(&estimator->arena);
    free(estimator);
}

/* A target that works flat out would have used the probes' time to allocate more; one that waits
 * for its work would not. The watch slows it far less than the window, so the pace of its frees
 * there says how fast it is at least. If that is far more than the probes' time explains, it was
 * waiting for a processor too, and may be much faster still. */
static struct speedup speedup_of(const struct burst *burst)
{
    double window_ns = (double)MAX(burst->window_ns, 1);
    double cost = (double)burst->window_cost_ns / window_ns;
    double most = 1 / MAX(1 - cost, 1.0 / MAX_SLOWDOWN);
    double seen = (double)burst->watch_frees / (double)MAX(burst->watch_ns, 1) /
                  ((double)MAX(burst->window_allocations, 1) / window_ns);

    return (struct speedup){MIN(MAX(seen, 1), most),
                            seen > 1.5 * most && cost > NOTABLE_COST ? MAX_SLOWDOWN : most};
}

static void halve_cohort(struct cohort *cohort)
{
    *cohort =
        (struct cohort){blocks_times(cohort->sampled, 0.5), blocks_times(cohort->survivors, 0.5),
                        cohort->samples / 2, cohort->surviving_samples / 2};
}

static void settle_older_half(struct estimator *estimator, int64_t at_ms)
{
    double *sums[] = {&estimator->bursts,     &estimator->long_watches,
                      &estimator->watched_ms, &estimator->least_calls,
                      &estimator->most_calls, &estimator->unexplained_bytes};

    for (size_t i = 0; i < ARRAY_SIZE(sums); i++)
        *sums[i] /= 2;
    estimator->settled_unexplained_bytes += estimator->unexplained_bytes;
    estimator->period_began_ms += (at_ms - estimator->period_began_ms) / 2;
    vec_for_each (found, &estimator->sites) {
        struct sampled_site *site = *found;

        site->share = blocks_times(site->share, 0.5);
        blocks_add(&site->carried, site->share, 1);
        halve_cohort(&site->by_short_watch);
        halve_cohort(&site->by_long_watch);
        site->late_frees /= 2;
        site->later_frees /= 2;
        site->bursts_survived /= 2;
    }
}

static void add_samples(struct sampled_site *site, const struct site_totals *totals,
                        bool long_watch, double calls_per_sample)
{
    struct cohort fresh = cohort_between(&site->seen, totals);
    struct cohort *sum = long_watch ? &site->by_long_watch : &site->by_short_watch;

    blocks_add(&sum->sampled, fresh.sampled, calls_per_sample);
    blocks_add(&sum->survivors, fresh.survivors, calls_per_sample);
    sum->samples += fresh.samples;
    sum->surviving_samples += fresh.surviving_samples;
    blocks_add(&site->allocated, fresh.sampled, calls_per_sample);
    site->late_frees += totals->late_frees - site->seen.late_frees;
    site->later_frees += totals->later_frees - site->seen.later_frees;
    site->bursts_survived += fresh.survivors.count > 0;
    site->bursts_without = fresh.survivors.count > 0 ? 0 : site->bursts_without + 1;
    site->seen = *totals;
}

void estimator_add_burst(struct estimator *estimator, const struct burst *burst,
                         const struct site_totals *sites, size_t count)
{
    if (burst->ended_ms - estimator->period_began_ms > PERIOD_MS)
        settle_older_half(estimator, burst->ended_ms);
    estimator->bursts++;
    estimator->long_watches += burst->long_watch;
    estimator->watched_ms += (double)(burst->window_ns + burst->watch_ns) / 1e6;

    struct speedup speedup = speedup_of(burst);
    double unseen_windows = MAX(1e6 * (double)(burst->ended_ms - estimator->last_burst_ms) /
                                        (double)MAX(burst->window_ns, 1) -
                                    1,
                                0);
    double calls_per_sample = 1 + unseen_windows * speedup.least;

    estimator->least_calls += (double)burst->window_allocations * calls_per_sample;
    estimator->most_calls +=
        (double)burst->window_allocations * (1 + unseen_windows * speedup.most);
    for (size_t i = 0; i < count; i++) {
        if (sites[i].allocated_count)
            add_samples(site_for(estimator, &sites[i]), &sites[i], burst->long_watch,
                        calls_per_sample);
    }
    estimator->last_burst_ms = burst->ended_ms;
}

const struct site_estimate *estimator_find_site(const struct estimator *estimator, uint64_t id)
{
    const struct sampled_site *site = table_get(&estimator->by_id, id);

    return site ? &site->estimate : NULL;
}

const struct site_estimate *estimator_site_at(const struct estimator *estimator, size_t index)
{
    return index < estimator->sites.count ? &estimator->sites.items[index]->estimate : NULL;
}

void estimator_suspects(const struct estimator *estimator, leak_suspect_list *suspects)
{
    vec_for_each (site, &estimator->sites) {
        if ((*site)->leaks)
            vec_push(suspects, (*site)->growth);
    }
}
