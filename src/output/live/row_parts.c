/* The files or the threads of one category. */
#include "nmtbpf/model/row_parts.h"
#include "view.h"

#include <inttypes.h>

#define FIGURE_WIDTH 10
#define TID_WIDTH 9
#define BSS_NEEDS_WIDTH 70

static bool lists_threads(const struct report *report, const char *category)
{
    return report->thread_totals && strcmp(category, CATEGORY_THREAD) == 0;
}

/* Any other category is better told by its sites, even if it maps a file. */
bool category_has_parts(const struct report *report, const char *category)
{
    mapped_file_list files = files_of_category(report, category);
    bool has_files = files.count;

    vec_free(&files);
    return lists_threads(report, category) ||
           (has_files && (strcmp(category, CATEGORY_PROGRAM_IMAGES) == 0 ||
                          strcmp(category, CATEGORY_MAPPED_FILES) == 0 ||
                          strcmp(category, CATEGORY_SHARED_MEMORY) == 0));
}

static void draw_bytes(struct pen *pen, int64_t bytes)
{
    pen_right(pen, bytes > 0 ? STYLE_PLAIN : STYLE_FAINT, FIGURE_WIDTH,
              bytes_figure(bytes, false).text);
}

static void draw_file(struct pen *pen, const struct mapped_file *file, bool with_bss)
{
    draw_bytes(pen, file->resident_bytes);
    draw_bytes(pen, file->dirty_bytes);
    draw_bytes(pen, file->clean_file_bytes);
    if (with_bss)
        draw_bytes(pen, file->bss_bytes);
    pen_text(pen, STYLE_PLAIN, "  ");
    if (file->path)
        pen_path(pen, STYLE_STRONG, file->path);
    else
        pen_printf(pen, STYLE_FAINT, "(%s smaller)", count_figure(file->path_count, false).text);
}

static void draw_files(struct view *view, struct area *area, const char *category)
{
    mapped_file_list files = files_of_category(view->shown, category);
    bool with_bss = area->width >= BSS_NEEDS_WIDTH && !strcmp(category, CATEGORY_PROGRAM_IMAGES);
    struct pen pen = area_take_top(area);

    pen_printf(&pen, STYLE_HEADING, " %*s%*s%*s", FIGURE_WIDTH, "RESIDENT", FIGURE_WIDTH, "DIRTY",
               FIGURE_WIDTH, "DROPPABLE");
    if (with_bss)
        pen_right(&pen, STYLE_HEADING, FIGURE_WIDTH, "+BSS");
    pen_printf(&pen, STYLE_HEADING, "  FILES IN %s", category);
    pen_finish(&pen, STYLE_HEADING);
    scroller_settle(&view->parts, files.count, (size_t)area_height(area));
    for (size_t i = view->parts.first; i < files.count && area_height(area); i++) {
        pen = row_pen(area, &view->parts, i);
        draw_file(&pen, files.items[i], with_bss);
    }
    vec_free(&files);
}

/* After the listed threads come the sum of the others, and then the stacks of none. */
static void draw_thread(struct pen *pen, const struct report *report, size_t row)
{
    size_t listed = report->listed_thread_count;
    struct thread_totals rest = threads_after(report, listed);

    if (row < listed) {
        draw_bytes(pen, report->threads[row].stack_resident_bytes);
        pen_printf(pen, STYLE_LABEL, "%*" PRId64 "  ", TID_WIDTH, report->threads[row].tid);
        pen_text(pen, STYLE_STRONG, report->threads[row].name);
    } else if (row == listed && rest.count > 0) {
        draw_bytes(pen, rest.stack_resident_bytes);
        pen_printf(pen, STYLE_FAINT, "%*s  (%s more)", TID_WIDTH, "",
                   count_figure(rest.count, false).text);
    } else {
        draw_bytes(pen, idle_stack_bytes(report));
        pen_printf(pen, STYLE_FAINT, "%*s  (other stacks, as of ended threads)", TID_WIDTH, "");
    }
}

static void draw_threads(struct view *view, struct area *area)
{
    const struct report *report = view->shown;
    int64_t count = report->thread_totals->count;
    size_t rows = report->listed_thread_count + (count > (int64_t)report->listed_thread_count) +
                  (idle_stack_bytes(report) > 0);
    struct pen pen = area_take_top(area);

    pen_printf(&pen, STYLE_HEADING, " %*s%*s  %s THREAD%s", FIGURE_WIDTH, "RESIDENT", TID_WIDTH,
               "TID", count_figure(count, false).text, count == 1 ? "" : "S");
    pen_finish(&pen, STYLE_HEADING);
    scroller_settle(&view->parts, rows, (size_t)area_height(area));
    for (size_t i = view->parts.first; i < rows && area_height(area); i++) {
        pen = row_pen(area, &view->parts, i);
        draw_thread(&pen, report, i);
    }
}

void draw_row_parts(struct view *view, struct area *area)
{
    view->selection.category = view->parts_category;
    if (lists_threads(view->shown, view->parts_category))
        draw_threads(view, area);
    else
        draw_files(view, area, view->parts_category);
}
