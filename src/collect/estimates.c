#include "estimates.h"

#define OUTWEIGHED 5

struct estimates {
    const struct collector *collector;
    struct estimator *estimator;
    struct estimator_verdict verdict;
    int64_t since_ms, bursts;
};

void estimates_update(struct estimates *estimates, int64_t now_ms)
{
    estimator_estimate(estimates->estimator, now_ms, estimates->collector->rounding,
                       &estimates->verdict);
}

struct estimates *estimates_create(const struct collector *collector, int64_t now_ms)
{
    struct estimates *estimates = mem_alloc(1, sizeof(*estimates));
    const volatile struct malloc_counters *counted = &collector->port.state->total;
    site_totals_list sites = {0};

    collector->port.read_sites(collector->port.context, &sites);
    estimates->collector = collector;
    estimates->estimator = estimator_create(collector->growth, now_ms, sites.items, sites.count);
    estimates->since_ms = now_ms;
    heap_growth_leave_exact(collector->growth, now_ms,
                            (int64_t)heap_footprint(collector->rounding,
                                                    (double)(int64_t)counted->live_bytes,
                                                    (double)(int64_t)counted->live_count));
    estimates_update(estimates, now_ms);
    vec_free(&sites);
    return estimates;
}

void estimates_destroy(struct estimates *estimates)
{
    estimator_destroy(estimates->estimator);
    free(estimates);
}

void estimates_harvest(struct estimates *estimates, int64_t now_ms, struct harvest *harvest)
{
    const struct collector_port *port = &estimates->collector->port;

    port->take_samples(port->context, harvest);
    estimator_add(estimates->estimator, now_ms, harvest);
    vec_free(&harvest->cohorts);
    if (!harvest->burst)
        return;
    estimates->bursts++;
    estimates_update(estimates, now_ms);
}

void estimates_place(struct estimates *estimates, int64_t now_ms, struct placements placements)
{
    estimator_place(estimates->estimator, placements);
    estimates_update(estimates, now_ms);
}

struct estimator_wishes estimates_wishes(const struct estimates *estimates)
{
    const struct growth_figures *growth = &estimates->verdict.growth;
    struct estimator_wishes wishes = estimates->verdict.wishes;
    double rate = MAX(groups_rate(growth), growth->resident.is_rising ? growth->resident.rate : 0);

    /* It is then mostly the containers of those objects, and the probes on the pools say more. */
    if (estimates->collector->pools_rate > OUTWEIGHED * rate)
        wishes.is_in_doubt = wishes.wants_detours = false;
    return wishes;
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
        out->category_margins[site->category] += site->live_bytes ? site->margin_bytes : 0;
        out->total.live_bytes += site->live_bytes;
        out->total.live_count += site->live_count;
    }
    out->margin_bytes = estimates->verdict.margin_bytes;
    /* Doubt about which of its own sites has the bytes is no doubt about the category. But any
     * category, sampled or not, may have what no site has been credited with. */
    for (size_t id = 0; id < CATEGORY_ID_LIMIT; id++) {
        int64_t own = (int64_t)out->categories[id].live_bytes;
        int64_t others = (int64_t)out->total.live_bytes - own;

        out->category_margins[id] =
            MIN(out->category_margins[id] + estimates->verdict.unexplained_bytes,
                out->margin_bytes + (others > 0 ? MAX(others, own) : 0));
    }
}

void estimates_fill(const struct estimates *estimates, struct alloc_snapshot *out)
{
    out->estimated = true;
    out->coverage = CALLS_SOME;
    out->bursts = estimates->bursts;
    out->estimated_since_ms = estimates->since_ms - estimates->collector->started_ms;
    out->wants_walks = estimates->verdict.wishes.is_in_doubt;
    if (!out->counts_calls)
        return;
    fill_counters(estimates, out);
    vec_for_each (site, &out->sites) {
        if (site->kind == SITE_MALLOC)
            fill_site(estimates->estimator, site);
    }
    estimator_suspects(estimates->estimator, &out->suspects);
    if (estimates->verdict.calls_understated)
        report_warn(out->remarks,
                    "the target was short of processor time during the bursts, so what it "
                    "has allocated may be far more than is shown; live bytes are not affected");
}
