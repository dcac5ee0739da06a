/* The peak of malloc bytes: a line in every summary, and its sites for --at peak. */
#include "nmtbpf/model/peak.h"
#include "nmtbpf/model/figure.h"
#include "parts.h"

#define MOST_CALLERS 12
/* A peak that stands lower than this above the present is not worth a line. */
#define LEAST_NOTED_BYTES (1 << 20)

static int most_held_first(const void *left, const void *right)
{
    const struct site *a = *(const struct site *const *)left;
    const struct site *b = *(const struct site *const *)right;
    int order = COMPARE(b->at_peak_bytes, a->at_peak_bytes);

    return order ? order : COMPARE(a, b);
}

static void print_sites(FILE *out, const struct report *report,
                        const struct summary_options *options)
{
    VEC(const struct site *) holders = {0};
    int64_t rest = 0;

    vec_for_each (site, &report->sites) {
        if (site->at_peak_bytes > 0)
            vec_push(&holders, site);
    }
    vec_sort(&holders, most_held_first);

    size_t shown = MIN(shown_count(options, holders.count), holders.count);

    for (size_t i = 0; holders.items && i < shown; i++) {
        const struct site *site = holders.items[i];

        fputc('\n', out);
        print_site_lead(out, site);
        fprintf(out, "        (malloc=%s, %.1f%% of the peak) (%s now) (%s)\n",
                scaled_text(site->at_peak_bytes, options->scale).text,
                100.0 * (double)site->at_peak_bytes /
                    (double)MAX(report->total.malloc.peak_bytes, site->at_peak_bytes),
                scaled_text(site->live_bytes, options->scale).text, site->category);
        print_site_stack(out, site, options->top ? MOST_CALLERS : SIZE_MAX);
    }
    for (size_t i = shown; i < holders.count; i++)
        rest = figure_add(rest, holders.items[i]->at_peak_bytes);
    if (shown < holders.count)
        fprintf(out, "\n    (%zu more site%s, malloc=%s; --top lists more)\n",
                holders.count - shown, plural(holders.count - shown),
                scaled_text(rest, options->scale).text);
    vec_free(&holders);
}

void print_peak_sites(FILE *out, const struct report *report, const struct summary_options *options)
{
    const struct malloc_usage *total = &report->total.malloc;

    if (!report_has_peak(report)) {
        fputs("\nAt the peak: unknown; " PEAK_NEEDS "\n", out);
        return;
    }
    fprintf(out, "\nAt the peak, after %s: malloc=", duration_text(total->peak_at_ms).text);
    print_blocks(out, total->peak_bytes, 0, total->count_at_peak,
                 (struct notation){.scale = options->scale});
    fputc('\n', out);
    print_sites(out, report, options);
}

void print_peak_note(FILE *out, const struct report *report)
{
    const struct malloc_usage *total = &report->total.malloc;
    int64_t above = figure_subtract(total->peak_bytes, total->live_bytes);

    if (report_has_peak(report) && above >= MAX(total->live_bytes, LEAST_NOTED_BYTES))
        fprintf(out, "Peak: malloc held %s after %s; --at peak lists who held it\n",
                size_text(total->peak_bytes).text, duration_text(total->peak_at_ms).text);
}
