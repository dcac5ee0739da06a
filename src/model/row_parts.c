#include "nmtbpf/model/row_parts.h"

#include "nmtbpf/model/figure.h"

int64_t mapped_file_size(const struct mapped_file *file)
{
    return figure_add(file->resident_bytes, MAX(file->bss_bytes, 0));
}

static void add_files(mapped_file_list *list, const struct mapped_file *files, size_t count,
                      const char *category)
{
    for (size_t i = 0; i < count; i++) {
        if (strcmp(files[i].category, category) == 0)
            vec_push(list, &files[i]);
    }
}

mapped_file_list files_of_category(const struct report *report, const char *category)
{
    mapped_file_list list = {0};

    add_files(&list, report->files, report->file_count, category);
    add_files(&list, report->other_files, report->other_file_count, category);
    return list;
}

struct thread_totals threads_after(const struct report *report, size_t shown)
{
    struct thread_totals rest = *report->thread_totals;

    rest.count = figure_subtract(rest.count, (int64_t)shown);
    for (size_t i = 0; i < shown; i++)
        rest.stack_resident_bytes = figure_subtract(
            rest.stack_resident_bytes, MAX(report->threads[i].stack_resident_bytes, 0));
    /* A stack is never empty, so none of theirs was found. */
    if (!rest.stack_resident_bytes)
        rest.stack_resident_bytes = FIGURE_UNKNOWN;
    return rest;
}

int64_t idle_stack_bytes(const struct report *report)
{
    const struct category *row = report_find_category(report, CATEGORY_THREAD);

    return row ? figure_subtract(row->usage.mmap.resident_bytes,
                                 report->thread_totals->stack_resident_bytes)
               : FIGURE_UNKNOWN;
}
