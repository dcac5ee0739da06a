/* Feeds the bursts and the heap's measured size to the estimators. */
#include "estimates.h"

/* For the target to get back to its own pace. */
#define RECOVERY_MS 1000
/* A walk that lost its way for more than one part in this is no measure of the heap. */
#define MOST_UNWALKED 50

typedef VEC(struct site_totals) site_totals_list;

struct estimates *estimates_create(void)
{
    struct estimates *estimates = mem_alloc(1, sizeof(*estimates));

    pthread_mutex_init(&estimates->lock, NULL);
    estimates->growth = heap_growth_create();
    series_advance(&estimates->minute_costs, (struct series_point){now_ms(), 0}, MINUTE_MS);
    return estimates;
}

void estimates_destroy(struct estimates *estimates)
{
    heap_growth_destroy(estimates->growth);
    estimator_destroy(estimates->estimator);
    pthread_mutex_destroy(&estimates->lock);
    free(estimates);
}

bool process_is_sampled(const struct process *process)
{
    return process->estimates->sampled;
}

struct malloc_counters process_sum_counters(const struct process *process)
{
    struct malloc_counters sum = process->bpf.state->total;

    for (size_t id = 0; id < CATEGORY_ID_LIMIT; id++)
        sum.allocated_count += process->bpf.state->categories[id].allocated_count;
    return sum;
}

static void add_totals(void *context, uint64_t key, const struct site_counters *site)
{
    site_totals_list *list = context;

    if (site->is_mapping)
        return;
    vec_push(list, (struct site_totals){
                       .id = key,
                       .category = site->category % CATEGORY_ID_LIMIT,
                       .allocated_bytes = (int64_t)site->allocated_bytes,
                       .allocated_count = (int64_t)site->allocated_count,
                       .freed_bytes = (int64_t)site->freed_bytes,
                       .freed_count = (int64_t)site->freed_count,
                       .late_frees = site->late_frees,
                       .later_frees = site->later_frees,
                   });
}

static site_totals_list read_sites(struct process *process)
{
    site_totals_list sites = {0};

    if (probes_for_each_site(process->tracker->probes, &process->bpf, add_totals, &sites))
        process_add_loss(process, "sites_unreadable");
    return sites;
}

static const struct size_rounding *rounding_of(struct process *process)
{
    pthread_mutex_lock(&process->tracker->lock);

    const char *allocator = image_allocator(process);

    pthread_mutex_unlock(&process->tracker->lock);
    return &heap_kind_of_allocator(allocator)->rounding;
}

/* What the counted blocks take of the heap. */
static int64_t tracked_footprint(const struct process *process,
                                 const struct size_rounding *rounding)
{
    double bytes = 0;

    for (size_t id = 0; id < CATEGORY_ID_LIMIT; id++) {
        const volatile struct malloc_counters *counters = &process->bpf.state->categories[id];

        bytes += heap_footprint(rounding, (double)(int64_t)counters->live_bytes,
                                (double)(int64_t)counters->live_count);
    }
    return (int64_t)bytes;
}

/* Under the estimates' lock. */
static void estimate(struct estimates *estimates)
{
    struct growth_figures growth = heap_growth_figures(estimates->growth, now_ms());

    estimates->verdict =
        estimator_estimate(estimates->estimator, now_ms(), estimates->rounding, &growth);
}

void estimates_begin(struct process *process)
{
    struct estimates *estimates = process->estimates;
    const struct size_rounding *rounding = rounding_of(process);
    site_totals_list sites = read_sites(process);

    pthread_mutex_lock(&estimates->lock);
    estimates->rounding = rounding;
    estimates->since_ms = now_ms();
    estimates->estimator = estimator_create(estimates->since_ms, sites.items, sites.count);
    heap_growth_leave_exact(estimates->growth, tracked_footprint(process, rounding));
    estimate(estimates);
    estimates->sampled = true;
    pthread_mutex_unlock(&estimates->lock);
    vec_free(&sites);
}

void estimates_note_slowing(struct process *process)
{
    struct estimates *estimates = process->estimates;

    pthread_mutex_lock(&estimates->lock);
    estimates->slowed_from_ms = now_ms();
    estimates->slowed_until_ms = INT64_MAX;
    pthread_mutex_unlock(&estimates->lock);
}

void estimates_add_burst(struct process *process, const struct burst *burst)
{
    struct estimates *estimates = process->estimates;
    site_totals_list sites = read_sites(process);

    pthread_mutex_lock(&estimates->lock);
    if (estimates->slowed_until_ms == INT64_MAX)
        estimates->slowed_until_ms = burst->ended_ms + RECOVERY_MS;
    estimates->bursts++;
    estimator_add_burst(estimates->estimator, burst, sites.items, sites.count);
    estimate(estimates);
    pthread_mutex_unlock(&estimates->lock);
    vec_free(&sites);
}

struct estimator_verdict estimates_verdict(const struct process *process)
{
    pthread_mutex_lock(&process->estimates->lock);

    struct estimator_verdict verdict = process->estimates->verdict;

    pthread_mutex_unlock(&process->estimates->lock);
    return verdict;
}

/* Under the estimates' lock. `tracked` is what the counted blocks took of it. */
static void observe(struct estimates *estimates, enum heap_gauge gauge, int64_t at_ms,
                    int64_t bytes, int64_t tracked)
{
    if (at_ms < estimates->slowed_from_ms || at_ms > estimates->slowed_until_ms)
        heap_growth_observe(estimates->growth, gauge, at_ms, bytes,
                            estimates->sampled ? FIGURE_UNKNOWN : tracked);
}

/* Likewise. */
static void observe_walk(const struct process *process)
{
    struct estimates *estimates = process->estimates;
    const struct heap_set *set = process->heaps;
    const struct heap_summary *heap = heap_set_malloc(set);

    if (!heap || heap->unwalked_bytes > heap->used_bytes / MOST_UNWALKED)
        return;

    int64_t at_ms = process->started_ms + heap->walked_at_ms;
    int64_t tracked = (int64_t)heap_footprint(&heap->kind->rounding, (double)set->live_bytes,
                                              (double)set->live_count);

    observe(estimates, GAUGE_USED, at_ms, heap->used_bytes, tracked);
    turnover_observe(&estimates->turnover, at_ms, heap->used_bytes, set->live_bytes);
}

void estimates_refresh(struct process *process)
{
    struct estimates *estimates = process->estimates;
    const struct size_rounding *rounding = rounding_of(process);

    pthread_mutex_lock(&estimates->lock);
    estimates->rounding = rounding;
    observe_walk(process);
    if (process->residency)
        observe(estimates, GAUGE_RESIDENT, process->scanned_ms, process->residency->heap_bytes,
                tracked_footprint(process, rounding));
    if (estimates->sampled)
        estimate(estimates);
    pthread_mutex_unlock(&estimates->lock);
}

static void add_estimate(struct malloc_counters *sum, const struct site_estimate *site)
{
    sum->live_bytes += site->live_bytes;
    sum->live_count += site->live_count;
    sum->allocated_bytes += site->allocated_bytes;
    sum->allocated_count += site->allocated_count;
}

void estimates_read_counters(const struct process *process, struct malloc_counters *total,
                             struct malloc_counters *categories)
{
    struct estimates *estimates = process->estimates;
    const struct site_estimate *site;

    memset(total, 0, sizeof(*total));
    memset(categories, 0, CATEGORY_ID_LIMIT * sizeof(*categories));
    pthread_mutex_lock(&estimates->lock);
    for (size_t i = 0; (site = estimator_site_at(estimates->estimator, i)); i++) {
        add_estimate(&categories[site->category], site);
        total->live_bytes += site->live_bytes;
        total->live_count += site->live_count;
    }
    pthread_mutex_unlock(&estimates->lock);
}
