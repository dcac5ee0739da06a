/* What Rss leaves out, and what in it costs less than it seems to. */
#include "nmtbpf/model/outside_rss.h"
#include "view.h"

#define FIGURE_WIDTH 10
#define RATE_WIDTH 13

struct line {
    enum style style;
    const char *name;
    struct outside_part figures;
    bool is_file;
};

typedef VEC(struct line) line_list;

static void add_figure(line_list *lines, const char *name, int64_t bytes)
{
    vec_push(lines,
             (struct line){STYLE_PLAIN, name, {bytes, FIGURE_UNKNOWN, FIGURE_UNKNOWN}, false});
}

static line_list list_lines(const struct report *report)
{
    const struct outside_rss *outside = report->outside_rss;
    struct held_file rest = held_files_after(outside, outside->listed_count);
    line_list lines = {0};

    vec_push(&lines, (struct line){STYLE_HEADING, .name = "OUTSIDE RSS"});
    for (size_t kind = 0; kind < OUTSIDE_KINDS; kind++)
        vec_push(&lines, (struct line){STYLE_PLAIN, outside_kinds[kind].words,
                                       outside_part_of(outside, kind), false});
    for (size_t i = 0; i < outside->listed_count + (rest.count > 0); i++) {
        const struct held_file *file = i < outside->listed_count ? &outside->held_files[i] : &rest;

        vec_push(&lines, (struct line){STYLE_FAINT,
                                       file->path ?: "(others)",
                                       {file->bytes, file->count, FIGURE_UNKNOWN},
                                       true});
    }
    vec_push(&lines, (struct line){STYLE_HEADING, .name = "WITHIN RSS"});
    add_figure(&lines, "clean file pages: droppable", report->total.clean_file_bytes);
    add_figure(&lines, "lazily freed pages: droppable", report->total.lazy_free_bytes);
    add_figure(&lines, "private: mapped by no other process", report->total.private_bytes);
    add_figure(&lines, "Pss: with a share of the rest", report->total.pss_bytes);
    return lines;
}

static void draw_line(struct pen *pen, const struct line *line, bool is_first)
{
    const struct outside_part *part = &line->figures;
    char rate[sizeof(struct size_text) + 2] = "";

    if (line->style == STYLE_HEADING) {
        pen_printf(pen, STYLE_HEADING, " %*s%*s%*s  %s", FIGURE_WIDTH, "SIZE", FIGURE_WIDTH,
                   is_first ? "COUNT" : "", RATE_WIDTH, is_first ? "GROWTH" : "", line->name);
        pen_finish(pen, STYLE_HEADING);
        return;
    }
    if (!part->bytes_per_second)
        snprintf(rate, sizeof(rate), "steady");
    else if (part->bytes_per_second != FIGURE_UNKNOWN)
        snprintf(rate, sizeof(rate), "%s/s", change_figure(part->bytes_per_second, false).text);
    pen_right(pen, line->style, FIGURE_WIDTH + 1, bytes_figure(part->bytes, false).text);
    pen_right(pen, line->style, FIGURE_WIDTH,
              part->count == FIGURE_UNKNOWN ? "" : count_figure(part->count, false).text);
    pen_right(pen, part->bytes_per_second > 0 ? STYLE_GROWTH : STYLE_FAINT, RATE_WIDTH, rate);
    pen_text(pen, line->style, line->is_file ? "    " : "  ");
    (line->is_file ? pen_path : pen_text)(pen, line->is_file ? STYLE_LABEL : STYLE_STRONG,
                                          line->name);
}

void draw_outside(struct view *view, struct area *area)
{
    line_list lines = list_lines(view->shown);
    size_t hidden = lines.count - MIN(lines.count, (size_t)area_height(area));

    /* There is nothing to select, so the cursor is the first row shown. */
    scroller_settle(&view->outside, hidden + 1, 1);
    for (size_t i = view->outside.cursor; i < lines.count; i++) {
        struct pen pen = area_take_top(area);

        draw_line(&pen, &lines.items[i], i == 0);
    }
    vec_free(&lines);
}
