/* The code that the target's JIT has made, by kind. */
#include "nmtbpf/model/jit_summary.h"
#include "view.h"

#define NAME_WIDTH 20
#define FIGURE_WIDTH 11
#define LONGEST_BAR 40

static void draw_row(struct pen *pen, enum style style, const char *name, int64_t bytes,
                     int64_t entries)
{
    pen_left(pen, style, NAME_WIDTH, name);
    pen_right(pen, style, FIGURE_WIDTH, bytes_figure(bytes, false).text);
    pen_right(pen, style, FIGURE_WIDTH, count_figure(entries, false).text);
    pen_text(pen, style, "  ");
}

void draw_jit(struct view *view, struct area *area)
{
    const struct jit_summary *jit = view->shown->jit;
    struct pen pen = area_take_bottom(area);

    pen_text(&pen, STYLE_LABEL, " perf map ");
    pen_path(&pen, STYLE_PLAIN, jit->perf_map ? jit->perf_map : "is not written by nmtbpf");
    pen = area_take_top(area);
    pen_left(&pen, STYLE_HEADING, NAME_WIDTH + 1, " KIND OF CODE");
    pen_right(&pen, STYLE_HEADING, FIGURE_WIDTH, "SIZE");
    pen_right(&pen, STYLE_HEADING, FIGURE_WIDTH, "ENTRIES");
    pen_finish(&pen, STYLE_HEADING);
    scroller_settle(&view->jit, jit->kind_count, (size_t)MAX(area_height(area) - 1, 1));
    for (size_t i = view->jit.first; i < jit->kind_count && area_height(area) > 1; i++) {
        const struct jit_kind *kind = &jit->kinds[i];

        pen = row_pen(area, &view->jit, i);
        draw_row(&pen, STYLE_PLAIN, kind->name, kind->code_bytes, kind->entries);
        pen_bar(&pen, LONGEST_BAR, kind->code_bytes, jit->code_bytes);
    }
    pen = row_pen(area, &view->jit, SIZE_MAX);
    draw_row(&pen, STYLE_STRONG, "Total", jit->code_bytes, jit->entries);
}
