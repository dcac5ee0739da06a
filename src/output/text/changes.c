/* The difference between two reports. */
#include "nmtbpf/figure.h"
#include "parts.h"

#include <inttypes.h>

#define BRIEF_CALLERS 2

/* "1024KB +20KB", as NMT has it. A change that rounds to nothing is left out. */
static void print_size(FILE *out, const char *label, int64_t before, int64_t after,
                       enum scale scale)
{
    int64_t change = figure_subtract(after, before);

    fprintf(out, "%s%s", label, scaled_text(after, scale).text);
    if (change == FIGURE_UNKNOWN && before != after)
        fprintf(out, " (was %s)", scaled_text(before, scale).text);
    else if (change != FIGURE_UNKNOWN && in_units(change, scale))
        fprintf(out, " %+" PRId64 "%s", in_units(change, scale), scale_unit(scale));
}

static void print_count(FILE *out, int64_t before, int64_t after)
{
    int64_t change = figure_subtract(after, before);

    if (after != FIGURE_UNKNOWN)
        fprintf(out, " #%" PRId64, after);
    if (change != FIGURE_UNKNOWN && change)
        fprintf(out, " %+" PRId64, change);
}

/* For a struct usage or a struct mmap_usage. */
#define print_sizes(out, before, after, scale)                                                     \
    do {                                                                                           \
        print_size(out, "reserved=", (before)->reserved_bytes, (after)->reserved_bytes, scale);    \
        print_size(out, ", committed=", (before)->committed_bytes, (after)->committed_bytes,       \
                   scale);                                                                         \
        print_size(out, ", resident=", (before)->resident_bytes, (after)->resident_bytes, scale);  \
    } while (0)

static void print_malloc(FILE *out, const char *opening, const char *closing,
                         const struct malloc_usage *before, const struct malloc_usage *after,
                         enum scale scale)
{
    print_size(out, opening, before->live_bytes, after->live_bytes, scale);
    print_count(out, before->live_count, after->live_count);
    fputs(closing, out);
    if (after->peak_bytes != FIGURE_UNKNOWN) {
        print_size(out, " (peak=", before->peak_bytes, after->peak_bytes, scale);
        print_size(out, ") (allocated=", before->allocated_bytes, after->allocated_bytes, scale);
        print_count(out, before->allocated_count, after->allocated_count);
        fputc(')', out);
    }
    fputc('\n', out);
}

static void print_total(FILE *out, const struct usage *before, const struct usage *after,
                        enum scale scale)
{
    fputs("Total: ", out);
    print_sizes(out, before, after, scale);
    print_malloc(out, "\n       malloc: ", "", &before->malloc, &after->malloc, scale);
    fputs("       mmap:   ", out);
    print_sizes(out, &before->mmap, &after->mmap, scale);
    print_size(out, "\n       peak:   committed=", before->peak_committed_bytes,
               after->peak_committed_bytes, scale);
    print_size(out, ", resident=", before->peak_resident_bytes, after->peak_resident_bytes, scale);
    fputc('\n', out);
}

static void print_category(FILE *out, const struct category_change *change, enum scale scale)
{
    const struct usage *before = &change->before, *after = &change->after;

    print_category_name(out, change->name);
    print_sizes(out, before, after, scale);
    fputs(")\n", out);
    if (MAX(before->malloc.live_bytes, before->malloc.peak_bytes) > 0 ||
        MAX(after->malloc.live_bytes, after->malloc.peak_bytes) > 0)
        print_malloc(out, UNDER_CATEGORY "(malloc=", ")", &before->malloc, &after->malloc, scale);
    if (before->mmap.reserved_bytes > 0 || after->mmap.reserved_bytes > 0) {
        fputs(UNDER_CATEGORY "(mmap: ", out);
        print_sizes(out, &before->mmap, &after->mmap, scale);
        fputs(")\n", out);
    }
}

static bool differs(int64_t before, int64_t after, enum scale scale)
{
    int64_t change = figure_subtract(after, before);

    return change == FIGURE_UNKNOWN ? before != after : in_units(change, scale) != 0;
}

static bool has_changed(const struct site_change *change, enum scale scale)
{
    const struct site_figures *before = &change->before, *after = &change->after;

    return before->live_bytes != after->live_bytes || before->live_count != after->live_count ||
           before->allocated_bytes != after->allocated_bytes ||
           before->allocated_count != after->allocated_count ||
           (change->site->kind == SITE_MMAP &&
            differs(before->resident_bytes, after->resident_bytes, scale));
}

static bool is_absent(const struct site_figures *figures)
{
    return figures->live_bytes == 0 && figures->allocated_count == 0;
}

static void print_site(FILE *out, const struct site_change *change,
                       const struct summary_options *options)
{
    const struct site_figures *before = &change->before, *after = &change->after;
    bool is_mapping = change->site->kind == SITE_MMAP;
    enum scale scale = options->scale;

    /* A change of a few bytes would show as none at all. */
    if (!is_mapping && !differs(before->live_bytes, after->live_bytes, scale) &&
        !differs(before->allocated_bytes, after->allocated_bytes, scale))
        scale = SCALE_B;
    fputc('\n', out);
    print_site_lead(out, change->site);
    print_size(out, is_mapping ? "        (mmap=" : "        (malloc=", before->live_bytes,
               after->live_bytes, scale);
    print_count(out, before->live_count, after->live_count);
    if (is_mapping)
        print_size(out, ", resident=", before->resident_bytes, after->resident_bytes, scale);
    print_size(out, ") (allocated=", before->allocated_bytes, after->allocated_bytes, scale);
    print_count(out, before->allocated_count, after->allocated_count);
    fprintf(out, ") (%s%s)\n", change->site->category,
            is_absent(before)  ? ", new"
            : is_absent(after) ? ", gone"
                               : "");
    print_site_stack(out, change->site, options->detail ? SIZE_MAX : BRIEF_CALLERS);
}

static void print_sites(FILE *out, const struct report_diff *diff,
                        const struct summary_options *options)
{
    size_t changed = 0;

    vec_for_each (change, &diff->sites) {
        if (!has_changed(change, options->scale))
            continue;
        if (changed++ == 0)
            fputs("\nSites that changed:\n", out);
        if (shown_count(options, changed) == changed)
            print_site(out, change, options);
    }
    if (changed == 0)
        fputs("\nNo site changed.\n", out);
    else if (shown_count(options, changed) < changed)
        fprintf(out, "\n    (%zu smaller change%s; --top lists more)\n", changed - options->top,
                plural(changed - options->top));
}

static void print_side(FILE *out, const char *side, const struct report *report)
{
    fputs(side, out);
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
    fputs("\nNative Memory Tracking:\n\n", out);
    print_total(out, &diff->before->total, &diff->after->total, options->scale);
    vec_for_each (change, &diff->categories)
        print_category(out, change, options->scale);
    print_sites(out, diff, options);
    fputc('\n', out);
    print_caveats(out, "Old: ", diff->before);
    print_caveats(out, "New: ", diff->after);
}
