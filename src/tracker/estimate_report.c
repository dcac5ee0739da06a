/* Puts the mode, its cost and the estimates in a report. */
#include "estimates.h"

#include "nmtbpf/base/text.h"

#include <inttypes.h>

static void fill_mode(struct process *process, struct report *report)
{
    const struct tracker_options *options = &process->tracker->options;
    struct estimates *estimates = process->estimates;
    struct probe_cost cost = probes_cost(&process->bpf, &process->tracker->traps);
    struct series_point minute = series_advance(
        &estimates->minute_costs, (struct series_point){now_ms(), cost.ns}, MINUTE_MS);

    report->estimated = estimates->sampled;
    report->mode = options->mode == TRACKER_MAPS ? "maps" : report->estimated ? "burst" : "exact";
    /* Nanoseconds in a millisecond are parts in a million. */
    report->overhead_ppm = minute.amount / MAX(minute.at_ms, 1);
    if (cost.hits)
        report->probe_hit_ns = cost.ns / cost.hits;
    if (options->mode == TRACKER_AUTO || options->mode == TRACKER_BURST)
        report->max_overhead_ppm = (int64_t)(options->max_overhead_percent * PPM_PER_PERCENT + 0.5);
    if (!report->estimated)
        return;
    report->bursts = estimates->bursts;
    report->estimated_since_ms =
        options->mode == TRACKER_AUTO ? MAX(estimates->since_ms - process->started_ms, 1) : 0;
}

static void fill_site(const struct process *process, struct site *site)
{
    const struct site_estimate *estimate =
        estimator_find_site(process->estimates->estimator, site->id);

    /* A site that the burst under way has found counts once that has ended. */
    static const struct site_estimate none_yet = {.margin_bytes = FIGURE_UNKNOWN};

    if (!estimate)
        estimate = &none_yet;
    site->live_bytes = estimate->live_bytes;
    site->live_count = estimate->live_count;
    site->live_margin_bytes = estimate->margin_bytes;
    site->allocated_bytes = estimate->allocated_bytes;
    site->allocated_count = estimate->allocated_count;
    site->mean_age_ms = FIGURE_UNKNOWN;
    if (process->residency)
        site->resident_bytes =
            (int64_t)((double)site->live_bytes * process->residency->small_share);
}

static void forget_peaks(struct malloc_usage *blocks)
{
    blocks->peak_bytes = blocks->count_at_peak = FIGURE_UNKNOWN;
}

static void fill_category(struct report *report, struct category *category, int64_t sites_margin)
{
    const struct malloc_usage *total = &report->total.malloc;
    struct malloc_usage *blocks = &category->usage.malloc;
    int64_t others = total->live_bytes - blocks->live_bytes;

    /* Doubt about which of its own sites has the bytes is no doubt about the category. */
    blocks->live_margin_bytes =
        MIN(sites_margin,
            total->live_margin_bytes + (others > 0 ? MAX(others, blocks->live_bytes) : 0));
    forget_peaks(blocks);
    if (category_is_estimated(report, category))
        category->usage.peak_committed_bytes = category->usage.peak_resident_bytes = FIGURE_UNKNOWN;
}

static void fill_categories(const struct process *process, struct report *report)
{
    AUTO_FREE int64_t *margins = mem_alloc(CATEGORY_ID_LIMIT, sizeof(*margins));
    const struct site_estimate *site;

    for (size_t i = 0; (site = estimator_site_at(process->estimates->estimator, i)); i++)
        margins[site->category] += site->margin_bytes;
    report->total.malloc.live_margin_bytes = process->estimates->verdict.margin_bytes;
    forget_peaks(&report->total.malloc);
    vec_for_each (category, &report->categories) {
        int64_t margin = 0;

        for (size_t id = 0; id < CATEGORY_ID_LIMIT; id++) {
            if (margins[id] &&
                strcmp(categories_name(process->categories, id), category->name) == 0)
                margin += margins[id];
        }
        fill_category(report, category, margin);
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

void estimates_fill_report(struct process *process, struct report *report)
{
    pthread_mutex_lock(&process->estimates->lock);
    fill_mode(process, report);
    if (report->estimated && report->total.malloc.live_bytes != FIGURE_UNKNOWN) {
        vec_for_each (site, &report->sites) {
            if (site->kind == SITE_MALLOC)
                fill_site(process, site);
        }
        fill_categories(process, report);
        warn_of_doubts(&process->estimates->verdict, report);
    }
    pthread_mutex_unlock(&process->estimates->lock);
}

void estimates_add_findings(struct process *process, struct report *report)
{
    struct estimates *estimates = process->estimates;
    leak_suspect_list suspects = {0};

    leak_detector_suspects(process->leaks, &suspects);
    if (!process->from_start)
        turnover_clear_suspects(&estimates->turnover, &suspects);
    pthread_mutex_lock(&estimates->lock);
    if (report->estimated)
        estimator_suspects(estimates->estimator, &suspects);
    pthread_mutex_unlock(&estimates->lock);
    report_add_leaks(report, &suspects, site_list_name, process);
    vec_free(&suspects);
}
