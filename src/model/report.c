#include "nmtbpf/model/report.h"

#include "nmtbpf/base/shared.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/model/heap_summary.h"

#include <stdarg.h>

struct report *report_create(void)
{
    struct report *report = mem_alloc(1, sizeof(*report));

    report->target.exit_code = FIGURE_UNKNOWN;
    report->target.signal = report->target.unseen_ms = FIGURE_UNKNOWN;
    report->estimated_since_ms = FIGURE_UNKNOWN;
    report->overhead_ppm = report->max_overhead_ppm = FIGURE_UNKNOWN;
    report->probe_hit_ns = report->bursts = FIGURE_UNKNOWN;
    report->hugetlb_bytes = FIGURE_UNKNOWN;
    report->mapping_count = report->mapping_limit = FIGURE_UNKNOWN;
    report->complete = true;
    report->references = 1;
    return report;
}

struct report *report_copy(const struct report *original, const void *storage)
{
    struct report *report = mem_alloc(1, sizeof(*report));

    memcpy(report, original, offsetof(struct report, arena));
    vec_unshare(&report->losses);
    vec_unshare(&report->warnings);
    vec_unshare(&report->unknown_regions);
    vec_unshare(&report->categories);
    vec_unshare(&report->sites);
    vec_unshare(&report->findings);
    vec_unshare(&report->past_findings);
    vec_unshare(&report->rules);
    vec_unshare(&report->modules);
    report->family = report->baseline = NULL;
    report->heap_set = original->heap_set ? heap_set_retain(original->heap_set) : NULL;
    report->storage = shared_retain(storage);
    report->references = 1;
    return report;
}

struct report *report_retain(struct report *report)
{
    report->references++;
    return report;
}

void report_release(struct report *report)
{
    if (!report || --report->references > 0)
        return;
    vec_for_each (child, &report->children)
        report_release(*child);
    report_release(report->family);
    report_release(report->baseline);
    vec_free(&report->losses);
    vec_free(&report->warnings);
    vec_free(&report->unknown_regions);
    vec_free(&report->categories);
    vec_free(&report->sites);
    vec_free(&report->findings);
    vec_free(&report->past_findings);
    vec_free(&report->rules);
    vec_free(&report->modules);
    vec_free(&report->children);
    heap_set_release(report->heap_set);
    arena_release(&report->arena);
    shared_release(report->storage);
    free(report);
}

void report_warn(struct report *report, const char *format, ...)
{
    char text[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    vec_push(&report->warnings, arena_strdup(&report->arena, text_clean(text)));
}

void report_add_loss(struct report *report, const char *cause, int64_t count)
{
    if (count <= 0)
        return;
    report->complete = false;
    vec_for_each (loss, &report->losses) {
        if (strcmp(loss->cause, cause) == 0) {
            loss->count += count;
            return;
        }
    }
    vec_push(&report->losses, (struct loss){cause, count});
}

void report_add_remarks(struct report *report, const struct report *from)
{
    vec_for_each (loss, &from->losses)
        report_add_loss(report, loss->cause, loss->count);
    vec_for_each (warning, &from->warnings)
        report_warn(report, "%s", *warning);
}

const struct category *report_find_category(const struct report *report, const char *name)
{
    vec_for_each (category, &report->categories) {
        if (strcmp(category->name, name) == 0)
            return category;
    }
    return NULL;
}

bool category_is_estimated(const struct report *report, const struct category *category)
{
    const struct malloc_usage *blocks = &category->usage.malloc;

    return report->estimated && (blocks->live_bytes > 0 || blocks->live_margin_bytes > 0 ||
                                 strcmp(category->name, CATEGORY_MALLOC_UNTRACKED) == 0 ||
                                 strcmp(category->name, CATEGORY_MALLOC_OVERHEAD) == 0);
}

bool site_is_estimated(const struct report *report, const struct site *site)
{
    return report->estimated && site->kind == SITE_MALLOC;
}

static int most_resident_first(const void *left, const void *right)
{
    const struct category *a = left, *b = right;
    int order = COMPARE(b->usage.resident_bytes, a->usage.resident_bytes);

    return order ? order : strcmp(a->name, b->name);
}

int64_t finding_weight(const struct finding *finding)
{
    return finding->resident_bytes == FIGURE_UNKNOWN ? finding->bytes : finding->resident_bytes;
}

static int largest_first(const void *left, const void *right)
{
    const struct finding *a = left, *b = right;
    int order = COMPARE(finding_weight(b), finding_weight(a));

    if (!order)
        order = COMPARE(b->bytes, a->bytes);
    return order ? order : strcmp(a->text, b->text);
}

void report_sort(struct report *report)
{
    vec_sort(&report->categories, most_resident_first);
    vec_sort(&report->findings, largest_first);
}
