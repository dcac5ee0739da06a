#include "nmtbpf/model/peak.h"

#include "nmtbpf/base/table.h"
#include "nmtbpf/model/figure.h"

static void move_sites(struct report *view, bool is_known)
{
    size_t kept = 0;

    vec_for_each (site, &view->sites) {
        if (site->kind != SITE_MALLOC)
            continue;
        site->live_bytes = is_known ? site->at_peak_bytes : FIGURE_UNKNOWN;
        site->live_count = site->resident_bytes = site->mean_age_ms = FIGURE_UNKNOWN;
        view->sites.items[kept++] = *site;
    }
    view->sites.count = kept;
}

static void sum_categories(struct report *view, bool is_known)
{
    struct table by_name = {0};

    vec_for_each (category, &view->categories) {
        category->usage.malloc.live_bytes = is_known ? 0 : FIGURE_UNKNOWN;
        category->usage.malloc.live_count = FIGURE_UNKNOWN;
        table_put(&by_name, hash_text(0, category->name), &category->usage.malloc);
    }
    vec_for_each (site, &view->sites) {
        struct malloc_usage *sum = table_get(&by_name, hash_text(0, site->category));

        if (sum)
            sum->live_bytes = figure_add(sum->live_bytes, site->live_bytes);
    }
    table_release(&by_name);
}

struct report *report_at_peak(const struct report *report)
{
    struct report *view = report_copy(report, NULL);
    struct malloc_usage *total = &view->total.malloc;
    bool is_known = report_has_peak(report);

    total->live_bytes = is_known ? total->peak_bytes : FIGURE_UNKNOWN;
    total->live_count = is_known ? total->count_at_peak : FIGURE_UNKNOWN;
    move_sites(view, is_known);
    sum_categories(view, is_known);
    view->findings.count = 0;
    view->objects = NULL;
    view->is_at_peak = true;
    memset(&view->children, 0, sizeof(view->children));
    vec_for_each (child, &report->children)
        vec_push(&view->children, report_at_peak(*child));
    return view;
}
