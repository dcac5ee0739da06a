#include "family.h"
#include "headroom.h"
#include "heaps.h"
#include "nmtbpf/base/clock.h"
#include "nmtbpf/model/jit_summary.h"
#include "nmtbpf/model/processes.h"
#include "nmtbpf/output/report_json.h"
#include "objects.h"
#include "parts.h"
#include "rows.h"

/* Of a family, unless --detail asks for more. */
#define MOST_CHILDREN_IN_FULL 2

static void print_sizes(FILE *out, int64_t reserved, int64_t committed, int64_t resident,
                        int64_t margin, struct notation notation)
{
    fprintf(out, "reserved=%s, committed=%s, ", noted_size(reserved, notation).text,
            noted_size(committed, notation).text);
    print_resident(out, resident, margin, notation);
}

static void print_malloc(FILE *out, const char *opening, const char *closing,
                         const struct malloc_usage *usage, struct notation notation)
{
    fputs(opening, out);
    print_blocks(out, usage->live_bytes, usage->live_margin_bytes, usage->live_count, notation);
    fputs(closing, out);
    if (usage->peak_bytes != FIGURE_UNKNOWN && usage->peak_bytes == usage->live_bytes) {
        fputs(" (at peak)", out);
    } else if (usage->peak_bytes != FIGURE_UNKNOWN) {
        fputs(" (peak=", out);
        print_blocks(out, usage->peak_bytes, 0, usage->count_at_peak, notation);
        fputc(')', out);
    }
    if (usage->allocated_bytes != FIGURE_UNKNOWN) {
        fputs(" (allocated=", out);
        print_blocks(out, usage->allocated_bytes, 0, usage->allocated_count, notation);
        fputc(')', out);
    }
    print_lost_part(out, usage->lost_bytes, usage->lost_count, notation.scale);
    fputc('\n', out);
}

static void print_total(FILE *out, const struct report *report, enum scale scale)
{
    const struct usage *total = &report->total;
    struct notation measured = {.scale = scale};

    fputs("Total: ", out);
    print_sizes(out, total->reserved_bytes, total->committed_bytes, total->resident_bytes, 0,
                measured);
    print_malloc(out, "\n       malloc: ", "", &total->malloc,
                 (struct notation){scale, report->estimated});
    fputs("       mmap:   ", out);
    print_sizes(out, total->mmap.reserved_bytes, total->mmap.committed_bytes,
                total->mmap.resident_bytes, 0, measured);
    fprintf(out, "\n       peak:   committed=%s, resident=%s\n",
            scaled_text(total->peak_committed_bytes, scale).text,
            scaled_text(total->peak_resident_bytes, scale).text);
    print_pages(out, "       pages:  ", "", total, report->hugetlb_bytes, scale);
    print_total_traits(out, total, scale);
}

static void print_jit_kinds(FILE *out, const struct jit_summary *jit, struct notation notation)
{
    for (size_t i = 0; i < jit->kind_count; i++) {
        fprintf(out, UNDER_CATEGORY "(%s=", jit->kinds[i].name);
        print_blocks(out, jit->kinds[i].code_bytes, 0, jit->kinds[i].entries, notation);
        fputs(")\n", out);
    }
}

static void print_category(FILE *out, const struct report *report, const struct category *category,
                           const struct summary_options *options)
{
    const struct usage *usage = &category->usage;
    const struct malloc_usage *blocks = &usage->malloc;
    const struct mmap_usage *mapped = &usage->mmap;
    enum scale scale = options->scale;
    struct notation measured = {.scale = scale};

    print_category_name(out, category->name);
    print_sizes(out, usage->reserved_bytes, usage->committed_bytes, usage->resident_bytes,
                usage->resident_margin_bytes,
                (struct notation){scale, category_is_estimated(report, category)});
    fputs(")\n", out);
    if (blocks->live_bytes > 0 || blocks->peak_bytes > 0 || blocks->allocated_count > 0)
        print_malloc(out, UNDER_CATEGORY "(malloc=", ")", blocks,
                     (struct notation){scale, report->estimated});
    if (mapped->reserved_bytes > 0 || mapped->peak_reserved_bytes > 0) {
        fputs(UNDER_CATEGORY "(mmap: ", out);
        print_sizes(out, mapped->reserved_bytes, mapped->committed_bytes, mapped->resident_bytes, 0,
                    measured);
        if (mapped->peak_committed_bytes > mapped->committed_bytes)
            fprintf(out, ", peak=%s", scaled_text(mapped->peak_committed_bytes, scale).text);
        fputs(")\n", out);
    }
    print_pages(out, UNDER_CATEGORY "(", ")", usage, 0, scale);
    print_category_parts(out, report, category, options);
    print_old_blocks(out, report, category->name, options);
    if (report->jit && strcmp(category->name, CATEGORY_CODE) == 0)
        print_jit_kinds(out, report->jit, measured);
    if (strcmp(category->name, CATEGORY_UNKNOWN) == 0)
        print_unknown_regions(out, report, options);
}

static bool is_negligible(const struct usage *usage, enum scale scale)
{
    const int64_t sizes[] = {usage->reserved_bytes,          usage->resident_bytes,
                             usage->peak_committed_bytes,    usage->malloc.live_bytes,
                             usage->malloc.peak_bytes,       usage->malloc.allocated_bytes,
                             usage->mmap.peak_reserved_bytes};

    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
        if (sizes[i] != FIGURE_UNKNOWN && in_units(sizes[i], scale) != 0)
            return false;
    }
    return usage->resident_bytes != FIGURE_UNKNOWN;
}

static void print_categories(FILE *out, const struct report *report,
                             const struct summary_options *options)
{
    AUTO_FREE const struct site **sorted =
        options->detail && !options->at_peak ? sort_sites(report) : NULL;
    size_t omitted = 0;

    vec_for_each (category, &report->categories) {
        /* Whoever asks for sites may be after a leak of a few bytes. */
        if (is_negligible(&category->usage, options->scale) &&
            !(options->detail && category->usage.malloc.live_count > 0)) {
            omitted++;
            continue;
        }
        print_category(out, report, category, options);
        if (sorted)
            print_category_sites(out, report, sorted, category->name, options);
    }
    if (omitted)
        fprintf(out, "\n(Omitting %zu categor%s of less than 1%s)\n", omitted,
                omitted == 1 ? "y" : "ies", scale_unit(options->scale));
}

static void print_jit(FILE *out, const struct jit_summary *jit, enum scale scale)
{
    fprintf(out, "JIT: %s, code=", jit->runtime);
    print_blocks(out, jit->code_bytes, 0, jit->entries, (struct notation){.scale = scale});
    if (jit->perf_map)
        fprintf(out, ", named in %s", jit->perf_map);
    fputc('\n', out);
}

static void print_past_findings(FILE *out, const struct report *report,
                                const struct summary_options *options)
{
    size_t count = report->past_findings.count, shown = shown_count(options, count);

    for (size_t i = 0; i < shown; i++) {
        const struct past_finding *past = &report->past_findings.items[i];

        fprintf(out, "Past %s, %s: %s\n", KIND_NAME(finding_kinds, past),
                past_finding_text(report, past).text, past->text);
    }
    if (shown < count)
        fprintf(out, "(%zu earlier finding%s; --top lists more)\n", count - shown,
                plural(count - shown));
}

void print_findings(FILE *out, const struct report *report, const struct summary_options *options)
{
    size_t count = report->findings.count, shown = shown_count(options, count);

    for (size_t i = 0; i < shown; i++) {
        const struct finding *finding = &report->findings.items[i];

        fprintf(out, "%s: %s%s\n", capitals_text(KIND_NAME(finding_kinds, finding), 1).text,
                finding->text, finding_since_text(report, finding).text);
    }
    if (shown < count)
        fprintf(out, "(%zu smaller finding%s; --top lists more)\n", count - shown,
                plural(count - shown));
    print_past_findings(out, report, options);
}

/* What qualifies the figures comes last, where it stays on the screen. */
static void print_notes(FILE *out, const struct report *report,
                        const struct summary_options *options)
{
    fputc('\n', out);
    if (report->jit)
        print_jit(out, report->jit, options->scale);
    if (options->detail)
        print_stack_coverage(out, report);
    print_names_hint(out, report, options->detail || options->at_peak);
    if (!options->at_peak)
        print_peak_note(out, report);
    print_heaps(out, report, options);
    if (report->objects)
        print_objects(out, report, options);
    if (report->outside_rss)
        print_outside_rss(out, report->outside_rss, options);
    if (report->cgroup)
        print_cgroup(out, report, "this process", options->scale);
    print_headroom(out, report);
    print_findings(out, report, options);
    print_caveats(out, "", report);
}

static void print_one(FILE *out, const struct report *report, const struct summary_options *options)
{
    if (!report->heaps_alone) {
        print_process(out, report);
        fputs("\n\nNative Memory Tracking: (", out);
        print_run(out, report);
        fputs(")\n\n", out);
        print_total(out, report, options->scale);
        print_categories(out, report, options);
        if (options->at_peak)
            print_peak_sites(out, report, options);
    } else if (report->taken_at) {
        fprintf(out, "As of %s\n", time_text(report->taken_at, TIME_LOCAL).text);
    }
    print_notes(out, report, options);
}

static int largest_peak_first(const void *left, const void *right)
{
    const struct report *a = *(const struct report *const *)left;
    const struct report *b = *(const struct report *const *)right;
    int order = COMPARE(b->total.malloc.peak_bytes, a->total.malloc.peak_bytes);

    if (!order)
        order = COMPARE(b->total.peak_resident_bytes, a->total.peak_resident_bytes);
    return order ? order : COMPARE(a->target.pid, b->target.pid);
}

void summary_print(FILE *out, const struct report *report, const struct summary_options *options)
{
    struct process_list processes = report_processes(report);
    size_t shown = 1 + shown_count(options, processes.count - 1);

    if (report->family) {
        print_family(out, report, options);
        fputs("\nProcess ", out);
        if (shown > 1 + MOST_CHILDREN_IN_FULL && options->top && !options->detail &&
            !options->at_peak)
            shown = 1;
    }
    qsort(processes.items + 1, processes.count - 1, sizeof(*processes.items), largest_peak_first);
    for (size_t i = 0; i < shown; i++) {
        fputs(i ? "\nChild process " : "", out);
        print_one(out, processes.items[i], options);
    }
    if (shown < processes.count)
        print_unshown_caveats(out, processes.items + shown, processes.count - shown, options);
    if (report->baseline && !report->heaps_alone && !options->at_peak)
        print_since_baseline(out, report, options);
    if (!report->heaps_alone)
        print_conclusion(out, report);
    else if (report->objects)
        print_inspection_conclusion(out, report);
    vec_free(&processes);
}
