#include "nmtbpf/model/folding.h"
#include "nmtbpf/output/metrics.h"
#include "parts.h"

enum {
    FINDINGS,
    LEAK,
    LEAK_MARGIN,
    LEAK_RATE,
    LEAK_RATE_MARGIN
};

/* A leak goes by its responsible function, whose name outlasts a restart and a rebuild. */
static void add_leak(struct exposition *to, const struct metric *metrics,
                     const struct report *report, const struct finding *leak, bool is_named)
{
    const struct site *site = leak->site >= 0 ? &report->sites.items[leak->site] : NULL;
    struct frame_text function = {"[no stack]"};

    if (site && site->frame_count)
        function = frame_text(site->frames[site_responsible_frame(site)]);

    bool is_estimated = site ? site_is_estimated(report, site) : report->estimated;
    struct label category = {"category", site ? site->category : CATEGORY_UNKNOWN};
    struct label name = {"function", function.text}, estimated = estimate_label(is_estimated);

    if (!is_named)
        category.value = name.value = OTHERS;
    ADD(to, LEAK, leak->bytes, category, name, estimated);
    ADD(to, LEAK_RATE, leak->bytes_per_second, category, name, estimated);
    if (is_estimated) {
        ADD(to, LEAK_MARGIN, leak->margin_bytes, category, name, estimated);
        ADD(to, LEAK_RATE_MARGIN, leak->margin_bytes_per_second, category, name, estimated);
    }
}

void add_findings(struct exposition *to, const struct metric *metrics, const struct report *report)
{
    size_t leaks = 0;

    /* A zero says that there is none, where a missing series would say nothing. */
    for (const struct kind *kind = finding_kinds; kind->name; kind++)
        ADD(to, FINDINGS, 0, {"kind", kind->name});
    vec_for_each (finding, &report->findings) {
        ADD(to, FINDINGS, 1, {"kind", KIND_NAME(finding_kinds, finding)});
        if (finding->kind == FINDING_LEAK)
            add_leak(to, metrics, report, finding, leaks++ < METRICS_MAX_LEAKS);
    }
}
