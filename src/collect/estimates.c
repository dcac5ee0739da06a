#include "estimates.h"

#include "nmtbpf/base/text.h"

/* For the target to get back to its own pace. */
#define RECOVERY_MS 1000

struct estimates {
    const struct collector *collector;
    struct estimator *estimator;
    struct estimator_verdict verdict;
    int64_t since_ms, bursts;
    /* A long watch slows the target, so the heap's size in that time says little of its trend. */
    int64_t slowed_from_ms, slowed_until_ms;
};

static void estimate(struct estimates *estimates, int64_t now_ms)
{
    struct growth_figures growth = heap_growth_figures(estimates->collector->growth, now_ms);

    estimates->verdict =
        estimator_estimate(estimates->estimator, now_ms, estimates->collector->rounding, &growth);
}

struct estimates *estimates_create(const struct collector *collector, int64_t now_ms)
{
    struct estimates *estimates = mem_alloc(1, sizeof(*estimates));
    const volatile struct malloc_counters *counted = &collector->port.state->total;
    site_totals_list sites = {0};

    collector->port.read_sites(collector->port.context, &sites);
    *estimates = (struct estimates){collector, estimator_create(now_ms, sites.items, sites.count),
                                    .since_ms = now_ms};
    heap_growth_leave_exact(collector->growth,
                            (int64_t)heap_footprint(collector->rounding,
                                                    (double)(int64_t)counted->live_bytes,
                                                    (double)(int64_t)counted->live_count));
    estimate(estimates, now_ms);
    vec_free(&sites);
    return estimates;
}

void estimates_destroy(struct estimates *estimates)
{
    estimator_destroy(estimates->estimator);
    free(estimates);
}

void estimates_add_burst(struct estimates *estimates, const struct burst *burst)
{
    const struct collector_port *port = &estimates->collector->port;
    site_totals_list sites = {0};

    port->read_sites(port->context, &sites);
    if (estimates->slowed_until_ms == INT64_MAX)
        estimates->slowed_until_ms = burst->ended_ms + RECOVERY_MS;
    estimates->bursts++;
    estimator_add_burst(estimates->estimator, burst, sites.items, sites.count);
    estimate(estimates, burst->ended_ms);
    vec_free(&sites);
}

void estimates_note_slowing(struct estimates *estimates, int64_t now_ms)
{
    estimates->slowed_from_ms = now_ms;
    estimates->slowed_until_ms = INT64_MAX;
}

void estimates_observe(struct estimates *estimates, int64_t now_ms,
                       const struct heap_measure *measure)
{
    if (measure->at_ms < estimates->slowed_from_ms || measure->at_ms > estimates->slowed_until_ms)
        heap_growth_observe(estimates->collector->growth, measure->gauge, measure->at_ms,
                            measure->bytes, FIGURE_UNKNOWN);
    estimate(estimates, now_ms);
}

const struct estimator_verdict *estimates_verdict(const struct estimates *estimates)
{
    return &estimates->verdict;
}

static void fill_site(const struct estimator *estimator, struct site_count *site)
{
    /* A site that the burst under way has found counts once that has ended. */
    static const struct site_estimate none_yet = {.margin_bytes = FIGURE_UNKNOWN};
    const struct site_estimate *found = estimator_find_site(estimator, site->id);
    const struct site_estimate *estimate = found ? found : &none_yet;

    site->live_bytes = estimate->live_bytes;
    site->live_count = estimate->live_count;
    site->margin_bytes = estimate->margin_bytes;
    site->allocated_bytes = estimate->allocated_bytes;
    site->allocated_count = estimate->allocated_count;
    site->mean_age_ms = FIGURE_UNKNOWN;
}

static void fill_counters(const struct estimates *estimates, struct alloc_snapshot *out)
{
    const struct site_estimate *site;

    memset(&out->total, 0, sizeof(out->total));
    memset(out->categories, 0, sizeof(out->categories));
    for (size_t i = 0; (site = estimator_site_at(estimates->estimator, i)); i++) {
        struct malloc_counters *category = &out->categories[site->category];

        category->live_bytes += site->live_bytes;
        category->live_count += site->live_count;
        category->allocated_bytes += site->allocated_bytes;
        category->allocated_count += site->allocated_count;
        out->category_margins[site->category] += site->margin_bytes;
        out->total.live_bytes += site->live_bytes;
        out->total.live_count += site->live_count;
    }
    out->margin_bytes = estimates->verdict.margin_bytes;
    /* Doubt about which of its own sites has the bytes is no doubt about the category. */
    for (size_t id = 0; id < CATEGORY_ID_LIMIT; id++) {
        int64_t own = (int64_t)out->categories[id].live_bytes;
        int64_t others = (int64_t)out->total.live_bytes - own;

        out->category_margins[id] =
            MIN(out->category_margins[id], out->margin_bytes + (others > 0 ? MAX(others, own) : 0));
    }
}

static void warn_of_doubts(const struct estimator_verdict *verdict, struct report *report)
{
    struct size_text rate = size_text((int64_t)verdict->growth.bytes_per_second);

    if (verdict->calls_understated)
        report_warn(report,
                    "the target was short of processor time during the bursts, so what it "
                    "has allocated may be far more than is shown; live bytes are not affected");
    if (verdict->sudden_bytes)
        report_warn(report,
                    "beside its steady growth, the heap has grown by %s in steps, which count "
                    "as " CATEGORY_MALLOC_UNTRACKED "; --mode exact names their sites",
                    size_text(verdict->sudden_bytes).text);
    if (verdict->cause == GROWTH_AMID_CHURN)
        report_warn(report,
                    "the heap grows by %s/s, and long-lived blocks hide the cause so far; wait, "
                    "raise --max-overhead, or use --mode exact",
                    rate.text);
    else if (verdict->cause == GROWTH_UNSAMPLED)
        report_warn(report,
                    "the heap grows by %s/s, through calls too rare for the bursts to have caught; "
                    "wait, raise --max-overhead, or use --mode exact",
                    rate.text);
}

void estimates_fill(const struct estimates *estimates, struct alloc_snapshot *out)
{
    out->estimated = true;
    out->coverage = CALLS_SOME;
    out->bursts = estimates->bursts;
    out->estimated_since_ms = estimates->since_ms - estimates->collector->started_ms;
    if (!out->counts_calls)
        return;
    fill_counters(estimates, out);
    vec_for_each (site, &out->sites) {
        if (site->kind == SITE_MALLOC)
            fill_site(estimates->estimator, site);
    }
    estimator_suspects(estimates->estimator, &out->suspects);
    warn_of_doubts(&estimates->verdict, out->remarks);
}
