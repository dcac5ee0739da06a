/* From a snapshot to a report: names, and the findings that need them. */
#include "snapshot.h"

#include "nmtbpf/analysis/heap_verdicts.h"
#include "nmtbpf/model/folding.h"

struct account_snapshot {
    struct shared shared;
    struct report *figures;
    struct site_trends *trends;
    leak_suspect_list suspects; /* that the way of counting has found */
    struct heap_set *heaps;
    const struct image *image;
    struct stack_source *stacks;
};

static void destroy(void *self)
{
    struct account_snapshot *snapshot = self;

    report_release(snapshot->figures);
    site_trends_destroy(snapshot->trends);
    vec_free(&snapshot->suspects);
    heap_set_release(snapshot->heaps);
    shared_release(snapshot->image);
    shared_release(snapshot->stacks);
    free(snapshot);
}

const struct account_snapshot *snapshot_create(struct report *figures, struct site_trends *trends,
                                               const leak_suspect_list *suspects,
                                               struct heap_set *heaps, const struct image *image,
                                               struct stack_source *stacks)
{
    struct account_snapshot *snapshot = mem_alloc(1, sizeof(*snapshot));

    *snapshot = (struct account_snapshot){
        .shared = SHARED(destroy),
        .figures = figures,
        .trends = trends,
        .suspects = *suspects,
        .heaps = heaps ? heap_set_retain(heaps) : NULL,
        .image = shared_retain(image),
        .stacks = shared_retain(stacks),
    };
    vec_unshare(&snapshot->suspects);
    return snapshot;
}

static void name_site(struct site *site, void *context)
{
    const struct account_snapshot *snapshot = context;

    snapshot->stacks->name(snapshot->stacks, snapshot->image, site);
}

static bool pins_pages(const struct heap_set *set, const struct site *site)
{
    vec_for_each (heap, &set->heaps) {
        for (size_t i = 0; i < heap->pin_count; i++) {
            if (site->id == heap->pins[i].site_id)
                return true;
        }
    }
    return false;
}

static void warn_of_downloads(const struct image *image, struct report *report)
{
    vec_for_each (module, &image->modules) {
        const char *trouble =
            (*module)->symbolizer ? symbolizer_download_trouble((*module)->symbolizer) : NULL;

        if (trouble)
            report_warn(report, "debuginfod gave no names for %s: %s", (*module)->name, trouble);
    }
}

static void add_leaks(const struct account_snapshot *snapshot, struct report *report)
{
    leak_suspect_list suspects = snapshot->suspects;

    vec_unshare(&suspects);
    site_trends_find_suspects(snapshot->trends, report, name_site, (void *)snapshot, &suspects);
    report_add_leaks(report, &suspects, name_site, (void *)snapshot);
    vec_free(&suspects);
}

struct report *account_report(const struct account_snapshot *snapshot, bool all_names)
{
    struct report *report = report_copy(snapshot->figures, snapshot);

    vec_for_each (site, &report->sites) {
        if (all_names || (snapshot->heaps && pins_pages(snapshot->heaps, site)))
            name_site(site, (void *)snapshot);
    }
    add_leaks(snapshot, report);
    if (snapshot->heaps)
        report_add_heaps(report, snapshot->heaps);
    report_warn_of_missing_stacks(report);
    warn_of_downloads(snapshot->image, report);
    report_sort(report);
    return report;
}
