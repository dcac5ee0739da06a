#include "nmtbpf/model/baseline.h"

#include "nmtbpf/base/shared.h"
#include "nmtbpf/model/site_indexes.h"

struct originals {
    struct shared shared;
    struct report *earlier, *inspected;
};

static void release_originals(void *self)
{
    struct originals *originals = self;

    report_release(originals->earlier);
    report_release(originals->inspected);
    free(originals);
}

static struct report *copy_with_others(const struct report *report, const void *storage)
{
    struct report *copy = report_copy(report, storage);

    vec_unshare(&copy->children);
    vec_for_each (child, &copy->children)
        report_retain(*child);
    copy->family = report->family ? report_retain(report->family) : NULL;
    return copy;
}

static void forget_site(void *context, int64_t *site)
{
    (void)context;
    *site = FIGURE_UNKNOWN;
}

struct report *baseline_create(struct report *earlier, struct report *inspected)
{
    struct originals *originals = mem_alloc(1, sizeof(*originals));

    *originals = (struct originals){SHARED(release_originals), report_retain(earlier),
                                    inspected ? report_retain(inspected) : NULL};

    struct report *baseline = copy_with_others(earlier, originals);

    shared_release(originals);
    baseline->findings.count = baseline->heap_count = 0;
    baseline->history = NULL;
    baseline->check = NULL;
    baseline->objects = inspected ? inspected->objects : NULL;
    report_visit_site_indexes(baseline, forget_site, NULL);
    return baseline;
}

struct report *report_with_baseline(const struct report *report, struct report *baseline)
{
    struct report *copy = copy_with_others(report, NULL);

    copy->baseline = baseline;
    return copy;
}
