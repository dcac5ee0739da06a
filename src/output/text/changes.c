/* The difference between two reports. */
#include "nmtbpf/base/clock.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/model/family.h"
#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/peak.h"
#include "objects.h"
#include "parts.h"

#include <inttypes.h>

#define BRIEF_CALLERS 2

/* "1024KB +20KB", as NMT has it. A change that rounds to nothing is left out. */
static void print_size(FILE *out, const char *label, int64_t before, int64_t after,
                       struct notation notation)
{
    int64_t change = figure_subtract(after, before);

    fprintf(out, "%s%s", label, noted_size(after, notation).text);
    if (change == FIGURE_UNKNOWN && before != after)
        fprintf(out, " (was %s)", noted_size(before, notation).text);
    else if (change != FIGURE_UNKNOWN && in_units(change, notation.scale))
        fprintf(out, " %+" PRId64 "%s", in_units(change, notation.scale),
                scale_unit(notation.scale));
}

static void print_count(FILE *out, int64_t before, int64_t after, struct notation notation)
{
    int64_t change = figure_subtract(after, before);

    if (after != FIGURE_UNKNOWN)
        fprintf(out, " #%s", noted_count(after, notation).text);
    if (change != FIGURE_UNKNOWN && change)
        fprintf(out, " %+" PRId64, change);
}

/* For a struct usage or a struct mmap_usage. */
#define print_sizes(out, before, after, notation)                                                  \
    do {                                                                                           \
        print_size(out, "reserved=", (before)->reserved_bytes, (after)->reserved_bytes, notation); \
        print_size(out, ", committed=", (before)->committed_bytes, (after)->committed_bytes,       \
                   notation);                                                                      \
        print_size(out, ", resident=", (before)->resident_bytes, (after)->resident_bytes,          \
                   notation);                                                                      \
    } while (0)

/* A change is an estimate if either side is. */
static bool is_estimated(const struct report_diff *diff)
{
    return diff->before->estimated || diff->after->estimated;
}

static void print_malloc(FILE *out, const char *opening, const char *closing,
                         const struct malloc_usage *before, const struct malloc_usage *after,
                         struct notation notation)
{
    print_size(out, opening, before->live_bytes, after->live_bytes, notation);
    print_count(out, before->live_count, after->live_count, notation);
    fputs(closing, out);
    if (after->peak_bytes != FIGURE_UNKNOWN) {
        print_size(out, " (peak=", before->peak_bytes, after->peak_bytes, notation);
        fputc(')', out);
    }
    if (after->allocated_bytes != FIGURE_UNKNOWN) {
        print_size(out, " (allocated=", before->allocated_bytes, after->allocated_bytes, notation);
        print_count(out, before->allocated_count, after->allocated_count, notation);
        fputc(')', out);
    }
    fputc('\n', out);
}

static void print_total(FILE *out, const struct report_diff *diff, enum scale scale)
{
    const struct usage *before = &diff->before->total, *after = &diff->after->total;
    struct notation measured = {.scale = scale};

    fputs("Total: ", out);
    print_sizes(out, before, after, measured);
    print_malloc(out, "\n       malloc: ", "", &before->malloc, &after->malloc,
                 (struct notation){scale, is_estimated(diff)});
    fputs("       mmap:   ", out);
    print_sizes(out, &before->mmap, &after->mmap, measured);
    print_size(out, "\n       peak:   committed=", before->peak_committed_bytes,
               after->peak_committed_bytes, measured);
    print_size(out, ", resident=", before->peak_resident_bytes, after->peak_resident_bytes,
               measured);
    if (before->swap_bytes > 0 || after->swap_bytes > 0)
        print_size(out, "\n       pages:  swapped=", before->swap_bytes, after->swap_bytes,
                   measured);
    fputc('\n', out);
}

static void print_category(FILE *out, const struct report_diff *diff,
                           const struct category_change *change, enum scale scale)
{
    const struct usage *before = &change->before, *after = &change->after;
    struct notation measured = {.scale = scale}, of_malloc = {scale, is_estimated(diff)};
    bool estimated =
        category_is_estimated(diff->before, &(struct category){change->name, *before}) ||
        category_is_estimated(diff->after, &(struct category){change->name, *after});

    print_category_name(out, change->name);
    print_sizes(out, before, after, estimated ? of_malloc : measured);
    fputs(")\n", out);
    if (MAX(before->malloc.live_bytes, before->malloc.peak_bytes) > 0 ||
        MAX(after->malloc.live_bytes, after->malloc.peak_bytes) > 0)
        print_malloc(out, UNDER_CATEGORY "(malloc=", ")", &before->malloc, &after->malloc,
                     of_malloc);
    if (before->mmap.reserved_bytes > 0 || after->mmap.reserved_bytes > 0) {
        fputs(UNDER_CATEGORY "(mmap: ", out);
        print_sizes(out, &before->mmap, &after->mmap, measured);
        fputs(")\n", out);
    }
}

static void print_cgroups(FILE *out, const struct cgroup_charge *before,
                          const struct cgroup_charge *after, enum scale scale)
{
    struct cgroup_parts old = cgroup_parts(before), new = cgroup_parts(after);
    struct notation measured = {.scale = scale};

    print_size(out, "\nCgroup: charged=", before->charged_bytes, after->charged_bytes, measured);
    for (size_t i = 0; i < CGROUP_PART_COUNT; i++) {
        fprintf(out, "\n        %s", new.items[i].label);
        print_size(out, "=", old.items[i].bytes, new.items[i].bytes, measured);
    }
    fputc('\n', out);
}

static bool differs(int64_t before, int64_t after, enum scale scale)
{
    int64_t change = figure_subtract(after, before);

    return change == FIGURE_UNKNOWN ? before != after : in_units(change, scale) != 0;
}

static bool has_changed(const struct site_change *change, const struct summary_options *options)
{
    const struct site_figures *before = &change->before, *after = &change->after;

    if (options->at_peak)
        return before->live_bytes != after->live_bytes;
    return before->live_bytes != after->live_bytes || before->live_count != after->live_count ||
           before->allocated_bytes != after->allocated_bytes ||
           before->allocated_count != after->allocated_count ||
           (change->site->kind == SITE_MMAP &&
            differs(before->resident_bytes, after->resident_bytes, options->scale));
}

static bool is_absent(const struct site_figures *figures)
{
    return figures->live_bytes == 0 && figures->allocated_count == 0;
}

static void print_site(FILE *out, const struct report_diff *diff, const struct site_change *change,
                       const struct summary_options *options)
{
    const struct site_figures *before = &change->before, *after = &change->after;
    bool is_mapping = change->site->kind == SITE_MMAP;
    enum scale scale = options->scale;
    struct notation notation = {scale, !is_mapping && is_estimated(diff)};

    /* A change of a few bytes would show as none at all. */
    if (!is_mapping && !differs(before->live_bytes, after->live_bytes, scale) &&
        (options->at_peak || !differs(before->allocated_bytes, after->allocated_bytes, scale)))
        notation.scale = SCALE_B;
    fputc('\n', out);
    print_site_lead(out, change->site);
    print_size(out, is_mapping ? "        (mmap=" : "        (malloc=", before->live_bytes,
               after->live_bytes, notation);
    if (!options->at_peak)
        print_count(out, before->live_count, after->live_count, notation);
    if (is_mapping)
        print_size(out, ", resident=", before->resident_bytes, after->resident_bytes, notation);
    if (!options->at_peak) {
        print_size(out, ") (allocated=", before->allocated_bytes, after->allocated_bytes, notation);
        print_count(out, before->allocated_count, after->allocated_count, notation);
    }
    fprintf(out, ") (%s%s)\n", change->site->category,
            change->margin || site_is_remainder(change->site) ? ""
            : is_absent(before)                               ? ", new"
            : is_absent(after)                                ? ", gone"
                                                              : "");
    if (change->margin) {
        fprintf(out, "        (give or take what may be folded: %s",
                size_text(change->margin->live_bytes).text);
        if (!options->at_peak)
            fprintf(out, " #%" PRId64 ", allocated %s #%" PRId64, change->margin->live_count,
                    size_text(change->margin->allocated_bytes).text,
                    change->margin->allocated_count);
        fputs(")\n", out);
    }
    print_site_stack(out, change->site, options->detail ? SIZE_MAX : BRIEF_CALLERS);
}

static void print_sites(FILE *out, const struct report_diff *diff,
                        const struct summary_options *options)
{
    size_t changed = 0;

    vec_for_each (change, &diff->sites) {
        if (!has_changed(change, options))
            continue;
        if (changed++ == 0)
            fputs("\nSites that changed:\n", out);
        if (shown_count(options, changed) == changed)
            print_site(out, diff, change, options);
    }
    if (changed == 0)
        fputs("\nNo site changed.\n", out);
    else if (shown_count(options, changed) < changed)
        fprintf(out, "\n    (%zu smaller change%s; --top lists more)\n", changed - options->top,
                plural(changed - options->top));
}

/* Nothing but malloc bytes is known of those moments. */
static void print_peaks(FILE *out, const struct report_diff *diff, enum scale scale)
{
    const struct malloc_usage *before = &diff->before->total.malloc;
    const struct malloc_usage *after = &diff->after->total.malloc;
    struct notation counted = {.scale = scale};

    /* A child may have been only sampled. */
    if (!report_has_peak(diff->before) || !report_has_peak(diff->after)) {
        fputs("\nAt the peak: unknown; " PEAK_NEEDS "\n", out);
        return;
    }
    fprintf(out, "\nAt the peak, after %s (was after %s):\n\n",
            duration_text(after->peak_at_ms).text, duration_text(before->peak_at_ms).text);
    print_size(out, "Total: malloc=", before->live_bytes, after->live_bytes, counted);
    print_count(out, before->live_count, after->live_count, counted);
    fputc('\n', out);
    vec_for_each (change, &diff->categories) {
        if (MAX(change->before.malloc.live_bytes, change->after.malloc.live_bytes) <= 0)
            continue;
        print_category_name(out, change->name);
        print_size(out, "malloc=", change->before.malloc.live_bytes,
                   change->after.malloc.live_bytes, counted);
        fputs(")\n", out);
    }
}

static void print_ends(FILE *out, const struct report_diff *diff, enum scale scale)
{
    print_total(out, diff, scale);
    vec_for_each (change, &diff->categories)
        print_category(out, diff, change, scale);
    if (diff->before->cgroup && diff->after->cgroup)
        print_cgroups(out, diff->before->cgroup, diff->after->cgroup, scale);
}

/* A family's figures stand for all of its processes. */
static struct report *comparable_part(const struct report *report, bool as_family)
{
    return as_family ? family_as_process(report->family) : report_retain((struct report *)report);
}

static void print_process_changes(FILE *out, const struct report *report,
                                  const struct summary_options *options)
{
    struct process_list olds = report_processes(report->baseline), news = processes_by_pss(report);
    struct table by_pid = {0};

    vec_for_each (old, &olds)
        table_put(&by_pid, hash_text((uint64_t)(*old)->target.pid, (*old)->started_at),
                  (void *)*old);
    fputs("\nThe largest processes:\n", out);
    for (size_t i = 0; i < shown_count(options, news.count) && !news.items[i]->target.exited; i++) {
        const struct report *process = news.items[i];
        const struct report *old =
            table_get(&by_pid, hash_text((uint64_t)process->target.pid, process->started_at));

        fprintf(out, "    %" PRId64 ": %s ", process->target.pid, process->target.program);
        print_size(out, "(Rss=", (old ?: process)->total.resident_bytes,
                   process->total.resident_bytes, (struct notation){.scale = options->scale});
        fputs(old ? ")\n" : ", new)\n", out);
    }
    table_release(&by_pid);
    vec_free(&olds);
    vec_free(&news);
}

void print_since_baseline(FILE *out, const struct report *report,
                          const struct summary_options *options)
{
    bool as_family = report->family && report->baseline->family;
    struct report *before = comparable_part(report->baseline, as_family);
    struct report *after = comparable_part(report, as_family);
    struct report_diff diff;

    report_diff_init(&diff, before, after);
    fprintf(out, "\nSince the baseline, which was set after %s%s:\n\n",
            duration_text(MAX(before->duration_ms, 0)).text,
            as_family ? " (all processes, with Pss as resident)" : "");
    print_ends(out, &diff, options->scale);
    if (as_family && !after->target.exited)
        print_process_changes(out, report, options);
    print_sites(out, &diff, options);
    if (diff.objects.before)
        print_object_changes(out, &diff, options);
    if (!before->complete)
        fputs("\nIncomplete: events were lost before the baseline, so changes may be wrong\n", out);
    report_diff_release(&diff);
    report_release(before);
    report_release(after);
}

static void print_side(FILE *out, const char *side, const struct report *report)
{
    fputs(side, out);
    if (report->heaps_alone) {
        fputs("an inspection", out);
        if (report->taken_at)
            fprintf(out, " as of %s", time_text(report->taken_at, TIME_LOCAL).text);
        fputc('\n', out);
        return;
    }
    print_process(out, report);
    fputs(" (", out);
    print_run(out, report);
    fputs(")\n", out);
}

void summary_print_diff(FILE *out, const struct report_diff *diff,
                        const struct summary_options *options)
{
    print_side(out, "Old: ", diff->before);
    print_side(out, "New: ", diff->after);
    if (report_diff_is_tracked(diff)) {
        fputs(options->at_peak ? "" : "\nNative Memory Tracking:\n\n", out);
        (options->at_peak ? print_peaks : print_ends)(out, diff, options->scale);
        print_sites(out, diff, options);
    }
    if (diff->objects.before)
        print_object_changes(out, diff, options);
    fputc('\n', out);
    print_caveats(out, "Old: ", diff->before);
    print_caveats(out, "New: ", diff->after);
}
