#include "rows.h"

#include "nmtbpf/model/figure.h"
#include "nmtbpf/model/outside_rss.h"
#include "nmtbpf/model/row_parts.h"
#include "parts.h"

#include <inttypes.h>

#define UNDER_TOTAL "       "
#define UNDER_OUTSIDE "             "
/* Without --detail, only files that are larger than common libraries are named. */
#define BRIEF_FILES 3
#define BRIEF_FILE_BYTES (8 << 20)

static bool shows(int64_t bytes, enum scale scale)
{
    return bytes > 0 && in_units(bytes, scale) != 0;
}

static void print_if_any(FILE *out, const char *label, int64_t bytes, enum scale scale)
{
    if (shows(bytes, scale))
        fprintf(out, ", %s=%s", label, scaled_text(bytes, scale).text);
}

static void print_droppable(FILE *out, const char *opening, const char *closing,
                            const struct usage *usage, enum scale scale)
{
    int64_t bytes = figure_add(usage->clean_file_bytes, usage->lazy_free_bytes);

    if (!shows(bytes, scale))
        return;
    fprintf(out, "%sthe kernel can drop %s", opening, scaled_text(bytes, scale).text);
    if (shows(usage->clean_file_bytes, scale) && shows(usage->lazy_free_bytes, scale))
        fprintf(out, ": clean file pages=%s, lazily freed=%s",
                scaled_text(usage->clean_file_bytes, scale).text,
                scaled_text(usage->lazy_free_bytes, scale).text);
    else
        fputs(usage->lazy_free_bytes > usage->clean_file_bytes ? ": lazily freed pages"
                                                               : ": clean file pages",
              out);
    fprintf(out, "%s\n", closing);
}

static void print_share(FILE *out, const char *opening, const char *closing,
                        const struct usage *usage, enum scale scale)
{
    if (shows(figure_subtract(usage->resident_bytes, usage->private_bytes), scale))
        fprintf(out, "%spss=%s, private=%s%s\n", opening, scaled_text(usage->pss_bytes, scale).text,
                scaled_text(usage->private_bytes, scale).text, closing);
}

void print_total_traits(FILE *out, const struct usage *total, enum scale scale)
{
    print_share(out, UNDER_TOTAL "share:  ", "", total, scale);
    print_droppable(out, UNDER_TOTAL, "", total, scale);
}

static void print_file(FILE *out, const struct mapped_file *file, enum scale scale)
{
    fprintf(out, UNDER_CATEGORY "%s: resident=%s, dirty=%s, droppable=%s", file->path,
            scaled_text(file->resident_bytes, scale).text,
            scaled_text(file->dirty_bytes, scale).text,
            scaled_text(file->clean_file_bytes, scale).text);
    print_if_any(out, "bss", file->bss_bytes, scale);
    print_if_any(out, "swapped", file->swap_bytes, scale);
    fputc('\n', out);
}

static void print_files(FILE *out, const struct report *report, const char *category,
                        const struct summary_options *options)
{
    mapped_file_list files = files_of_category(report, category);
    size_t most = options->detail ? shown_count(options, files.count) : BRIEF_FILES, shown = 0;
    int64_t least = options->detail ? 0 : BRIEF_FILE_BYTES, rest_count = 0, rest_bytes = 0;

    vec_for_each (item, &files) {
        const struct mapped_file *file = *item;
        int64_t size = mapped_file_size(file);

        if (file->path && shown < most && size >= least && shows(size, options->scale)) {
            print_file(out, file, options->scale);
            shown++;
        } else {
            rest_count = figure_add(rest_count, file->path ? 1 : file->path_count);
            rest_bytes = figure_add(rest_bytes, size);
        }
    }
    if (rest_count > 0 && (shown || options->detail))
        fprintf(out, UNDER_CATEGORY "(%" PRId64 " %sfile%s: resident=%s)\n", rest_count,
                shown ? "smaller " : "", plural(rest_count),
                scaled_text(rest_bytes, options->scale).text);
    vec_free(&files);
}

static void print_threads(FILE *out, const struct report *report,
                          const struct summary_options *options)
{
    enum scale scale = options->scale;
    size_t shown = shown_count(options, report->listed_thread_count);
    struct thread_totals rest = threads_after(report, shown);

    fprintf(out, UNDER_CATEGORY "(thread #%s)\n", count_text(report->thread_totals->count).text);
    if (!options->detail)
        return;
    for (size_t i = 0; i < shown; i++) {
        const struct thread_stack *thread = &report->threads[i];

        fprintf(out, UNDER_CATEGORY "%" PRId64 " %s: stack resident=%s\n", thread->tid,
                thread->name, scaled_text(thread->stack_resident_bytes, scale).text);
    }
    if (rest.count > 0)
        fprintf(out, UNDER_CATEGORY "(%" PRId64 " more thread%s: stack resident=%s)\n", rest.count,
                plural(rest.count), scaled_text(rest.stack_resident_bytes, scale).text);
    if (shows(idle_stack_bytes(report), scale))
        fprintf(out, UNDER_CATEGORY "(other stacks, as of ended threads: resident=%s)\n",
                scaled_text(idle_stack_bytes(report), scale).text);
}

static void print_own_heaps(FILE *out, const struct report *report, const char *category,
                            enum scale scale)
{
    for (size_t i = 0; i < report->own_heap_count; i++) {
        const struct own_heap *heap = &report->own_heaps[i];

        if (strcmp(heap->category, category) == 0)
            fprintf(out, UNDER_CATEGORY "(%s: objects=%s, free=%s, overhead=%s)\n", heap->kind,
                    scaled_text(heap->object_bytes, scale).text,
                    scaled_text(heap->free_bytes, scale).text,
                    scaled_text(heap->overhead_bytes, scale).text);
    }
}

void print_category_parts(FILE *out, const struct report *report, const struct category *category,
                          const struct summary_options *options)
{
    print_own_heaps(out, report, category->name, options->scale);
    if (options->detail)
        print_share(out, UNDER_CATEGORY "(", ")", &category->usage, options->scale);
    print_droppable(out, UNDER_CATEGORY "(", ")", &category->usage, options->scale);
    print_files(out, report, category->name, options);
    if (report->thread_totals && strcmp(category->name, CATEGORY_THREAD) == 0)
        print_threads(out, report, options);
}

static void print_held_files(FILE *out, const struct outside_rss *outside,
                             const struct summary_options *options)
{
    struct notation notation = {.scale = options->scale};
    size_t shown = options->detail ? shown_count(options, outside->listed_count)
                                   : MIN(outside->listed_count, BRIEF_FILES);
    struct held_file rest = held_files_after(outside, shown);

    for (size_t i = 0; i < shown + (shown && rest.count > 0); i++) {
        const struct held_file *file = i < shown ? &outside->held_files[i] : &rest;

        fprintf(out, UNDER_OUTSIDE "  %s: ", file->path ?: "(others)");
        print_blocks(out, file->bytes, 0, file->count, notation);
        fputc('\n', out);
    }
}

void print_outside_rss(FILE *out, const struct outside_rss *outside,
                       const struct summary_options *options)
{
    for (size_t kind = 0; kind < OUTSIDE_KINDS; kind++) {
        struct outside_part part = outside_part_of(outside, kind);

        if (!part.count)
            continue;
        fprintf(out, "%s%s=", kind ? UNDER_OUTSIDE : "Outside Rss: ", outside_kinds[kind].words);
        print_blocks(out, part.bytes, 0, part.count, (struct notation){.scale = options->scale});
        if (part.bytes_per_second != FIGURE_UNKNOWN)
            fprintf(out, ", %s", rate_text(part.bytes_per_second).text);
        fputc('\n', out);
    }
    print_held_files(out, outside, options);
}
