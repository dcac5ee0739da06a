#include "heaps.h"

#include "nmtbpf/model/heap_summary.h"
#include "nmtbpf/output/heatmap.h"
#include "nmtbpf/output/report_json.h"
#include "parts.h"

#define UNDER_HEAP "      "
#define BRIEF_PINS 3
#define MOST_PIN_CALLERS 6
#define BAR_WIDTH 10
/* A walk that is older than this says so. */
#define STALE_MS 3000

static void print_title(FILE *out, const struct report *report, const struct heap_summary *heap)
{
    fprintf(out, "Heap: %s%s", heap->kind->title ?: "", heap->name ? heap->name : "?");
    if (heap->partial && heap->kind->partial_reason)
        fprintf(out, " (partial: %s)", heap->kind->partial_reason);
    else if (heap->partial)
        fputs(" (partial)", out);
    if (heap->changing)
        fprintf(out, " (changed during the walk, drift %s)",
                heap->drift_bytes < 0 ? "unknown" : size_text(heap->drift_bytes).text);
    if (heap->walked_at_ms >= 0 && report->duration_ms > heap->walked_at_ms &&
        report->duration_ms - heap->walked_at_ms > STALE_MS)
        fprintf(out, " (as of %s earlier)",
                duration_text(report->duration_ms - heap->walked_at_ms).text);
    fputc('\n', out);
}

static void print_figure(FILE *out, const char *name, int64_t bytes, int64_t count,
                         enum scale scale)
{
    if (bytes == FIGURE_UNKNOWN)
        return;
    fprintf(out, "%s=%s", name, scaled_text(bytes, scale).text);
    if (count != FIGURE_UNKNOWN)
        fprintf(out, " #%s", count_text(count).text);
}

static void print_figures(FILE *out, const struct heap_summary *heap, enum scale scale)
{
    print_figure(out, UNDER_HEAP "used", heap->used_bytes, heap->used_count, scale);
    print_figure(out, ", free", heap->free_bytes, heap->free_count, scale);
    print_figure(out, ", overhead", heap->overhead_bytes, FIGURE_UNKNOWN, scale);
    if (heap->unwalked_bytes > 0)
        print_figure(out, ", not walked", heap->unwalked_bytes, FIGURE_UNKNOWN, scale);
    fputs("\n" UNDER_HEAP, out);
    print_figure(out, heap->from_file ? "stored" : "resident", heap->resident_bytes, FIGURE_UNKNOWN,
                 scale);
    print_figure(out, ", of which free", heap->resident_free_bytes, FIGURE_UNKNOWN, scale);
    print_figure(out, "; largest free block", heap->largest_free_bytes, FIGURE_UNKNOWN, scale);
    print_figure(out, "\n" UNDER_HEAP "reclaimable", heap->reclaimable_bytes, FIGURE_UNKNOWN,
                 scale);
    if (heap->stranded_bytes > 0)
        print_figure(out, ", stranded", heap->stranded_bytes, FIGURE_UNKNOWN, scale);
    print_figure(out, ", pinned", heap->pinned_bytes, FIGURE_UNKNOWN, scale);
    if (heap->pinning_count > 0)
        fprintf(out, " by %s block%s", count_text(heap->pinning_count).text,
                plural(heap->pinning_count));
    fputc('\n', out);
}

static bool has_finding(const struct report *report, enum finding_kind kind)
{
    vec_for_each (finding, &report->findings) {
        if (finding->kind == kind)
            return true;
    }
    return false;
}

static void print_pins(FILE *out, const struct report *report, const struct heap_summary *heap,
                       const struct summary_options *options)
{
    size_t shown =
        options->detail ? shown_count(options, heap->pin_count) : MIN(heap->pin_count, BRIEF_PINS);

    for (const struct heap_pin *pin = heap->pins; shown--; pin++) {
        if (pin->site < 0 || (size_t)pin->site >= report->sites.count ||
            !report->sites.items[pin->site].frame_count)
            continue;
        fprintf(out, UNDER_HEAP "pinned by %s block%s (%s) from\n" UNDER_HEAP,
                count_text(pin->block_count).text, plural(pin->block_count),
                scaled_text(pin->block_bytes, options->scale).text);
        print_site_lead(out, &report->sites.items[pin->site]);
        if (options->detail)
            print_site_stack(out, &report->sites.items[pin->site], MOST_PIN_CALLERS);
    }
}

/* Returns the width of its bar. */
static int print_share(FILE *out, int64_t count, int64_t bytes, int64_t largest, enum scale scale)
{
    int width = bytes > 0 ? (int)((double)bytes / (double)largest * BAR_WIDTH + 0.5) : 0;

    fprintf(out, " %9s %10s%.*s", count_text(count).text, scaled_text(bytes, scale).text,
            width ? width + 1 : 0, " ##########");
    return width ? width + 1 : 0;
}

static void print_sizes(FILE *out, const struct heap_summary *heap, enum scale scale)
{
    bool has_free = heap->free_bytes != FIGURE_UNKNOWN;
    int64_t largest = 1;

    for (size_t i = 0; i < HEAP_SIZE_CLASSES; i++)
        largest = MAX(largest, MAX(heap->sizes[i].used_bytes, heap->sizes[i].free_bytes));
    fprintf(out, "\n  Block sizes %9s", "used");
    if (has_free)
        fprintf(out, " %*s", BAR_WIDTH + 21, "free");
    fputc('\n', out);
    for (size_t i = 0; i < HEAP_SIZE_CLASSES; i++) {
        const struct heap_size_class *class = &heap->sizes[i];

        if (class->used_count <= 0 && class->free_count <= 0)
            continue;
        fprintf(out, "  %10s+", size_text(1LL << i).text);

        int width = print_share(out, class->used_count, class->used_bytes, largest, scale);

        if (has_free) {
            fprintf(out, "%*s", BAR_WIDTH + 1 - width, "");
            print_share(out, class->free_count, class->free_bytes, largest, scale);
        }
        fputc('\n', out);
    }
    fputc('\n', out);
}

void print_heaps(FILE *out, const struct report *report, const struct summary_options *options)
{
    bool alone = report->heaps_alone && !report->objects;
    bool fragmented = has_finding(report, FINDING_FRAGMENTATION);

    for (size_t i = 0; i < report->heap_count; i++) {
        const struct heap_summary *heap = &report->heaps[i];

        print_title(out, report, heap);
        print_figures(out, heap, options->scale);
        if (fragmented)
            print_pins(out, report, heap, options);
        if (!alone)
            continue;
        print_sizes(out, heap, options->scale);
        heatmap_print(out, heap, heatmap_style_for(out));
        fputc('\n', out);
    }
    if (alone && !report->findings.count && !report->warnings.count)
        fputs("No retention or fragmentation worth acting on.\n", out);
}
