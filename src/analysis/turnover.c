#include "nmtbpf/analysis/turnover.h"

#define SPAN_MS 10000

void turnover_observe(struct turnover *turnover, int64_t at_ms, int64_t used_bytes,
                      int64_t tracked_bytes)
{
    if (at_ms <= turnover->observed_ms)
        return;
    turnover->observed_ms = at_ms;
    turnover->used_change =
        rate_log_add(&turnover->used, (struct rate_mark){at_ms, used_bytes}, SPAN_MS);
    turnover->older_change = rate_log_add(
        &turnover->older, (struct rate_mark){at_ms, used_bytes - tracked_bytes}, SPAN_MS);
}

static bool is_turnover(const struct turnover *turnover, const struct report *report,
                        const struct finding *finding)
{
    if (finding->kind != FINDING_LEAK || finding->site == FIGURE_UNKNOWN ||
        finding->bytes_per_second <= 0 || report->sites.items[finding->site].kind != SITE_MALLOC)
        return false;

    int64_t half = finding->bytes_per_second * turnover->used_change.at_ms / 2000;

    return turnover->used_change.amount < half && -turnover->older_change.amount > half;
}

void turnover_drop_findings(const struct turnover *turnover, struct report *report)
{
    size_t kept = 0;

    vec_for_each (finding, &report->findings) {
        if (!is_turnover(turnover, report, finding))
            report->findings.items[kept++] = *finding;
    }
    report->findings.count = kept;
}
