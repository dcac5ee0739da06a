#include "nmtbpf/model/family.h"

#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/history.h"

static int most_pss_first(const void *left, const void *right)
{
    const struct category *a = left, *b = right;

    return COMPARE(b->usage.pss_bytes, a->usage.pss_bytes) ?: strcmp(a->name, b->name);
}

void family_complete(struct report *report)
{
    struct report *family = report->family;

    family->target = report->target;
    family->target.exited = family->members.process_count == 0;
    if (!family->target.exited) {
        family->target.exit_code = family->target.signal = FIGURE_UNKNOWN;
        family->target.oom_killed = false;
    }
    family->mode = report->mode;
    family->started_at = report->started_at;
    family->taken_at = report->taken_at;
    family->resident_sampled_at_ms = family->duration_ms;
    vec_for_each (loss, &family->losses)
        family->complete &= loss->count == 0;
    report_sort(family);
    vec_sort(&family->categories, most_pss_first);
}

struct report *family_as_process(const struct report *family)
{
    struct report *view = report_copy(family, NULL);

    view->total.resident_bytes = view->total.pss_bytes;
    view->total.peak_resident_bytes = family->members.peak_pss_bytes;
    vec_for_each (category, &view->categories)
        category->usage.resident_bytes = category->usage.pss_bytes;
    vec_for_each (site, &view->sites) {
        site->live_bytes = figure_subtract(site->live_bytes, MAX(site->ended_bytes, 0));
        site->live_count = figure_subtract(site->live_count, MAX(site->ended_count, 0));
    }
    return view;
}

static int living_and_largest_first(const void *left, const void *right)
{
    const struct report *a = *(const struct report *const *)left;
    const struct report *b = *(const struct report *const *)right;

    return COMPARE(a->target.exited, b->target.exited)
               ?: COMPARE(b->total.pss_bytes, a->total.pss_bytes)
                      ?: COMPARE(a->target.pid, b->target.pid);
}

struct process_list processes_by_pss(const struct report *report)
{
    struct process_list list = report_processes(report);

    vec_sort(&list, living_and_largest_first);
    return list;
}

int64_t family_peak_point(const struct report *family)
{
    const struct history *history = family->history;
    int64_t point = -1, peak = family->members.peak_pss_bytes, nearest = peak / 3;

    /* A point joins scans of several moments, so one above the peak is no better than one below.
     * Of those within 2% of the best, the last has had the most time to find its owners. */
    for (size_t i = 0; history && peak > 0 && i < history->point_count; i++) {
        int64_t distance = llabs(history->resident_bytes[i] - peak);

        nearest = MIN(nearest, distance);
        point = distance <= nearest + peak / 50 ? (int64_t)i : point;
    }
    return point;
}
