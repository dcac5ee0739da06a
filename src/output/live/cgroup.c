/* What the target's cgroup is charged with. */
#include "../wording.h"
#include "view.h"

#define NAME_WIDTH 20
#define FIGURE_WIDTH 11
#define LONGEST_BAR 40

static void draw_row(struct area *area, enum style style, const char *name, int64_t bytes,
                     int64_t whole)
{
    struct pen pen = area_take_top(area);

    pen.x++;
    pen_left(&pen, style, NAME_WIDTH, name);
    pen_right(&pen, style, FIGURE_WIDTH, bytes_figure(bytes, false).text);
    pen.x += 2;
    pen_bar(&pen, LONGEST_BAR, bytes, whole);
}

void draw_cgroup(struct view *view, struct area *area)
{
    const struct cgroup_charge *cgroup = view->shown->cgroup;
    struct cgroup_parts parts = cgroup_parts(cgroup);
    int64_t whole = MAX(cgroup->limit_bytes, cgroup->charged_bytes);
    struct pen pen = area_take_top(area);

    if (report_is_family(view->shown))
        parts.items[0].label = "the family";
    pen_text(&pen, STYLE_HEADING, " CGROUP: ");
    pen_path(&pen, STYLE_HEADING, cgroup->path ?: "?");
    pen_finish(&pen, STYLE_HEADING);
    if (cgroup->oom_kills > 0) {
        pen = area_take_top(area);
        pen_printf(&pen, STYLE_ALERT, " OOM kills so far: %s",
                   count_figure(cgroup->oom_kills, false).text);
    }
    area_paragraph(area, STYLE_PLAIN, cgroup_outlook_text(cgroup).text, 2);
    for (size_t i = 0; i < CGROUP_PART_COUNT; i++)
        draw_row(area, STYLE_PLAIN, parts.items[i].label, parts.items[i].bytes, whole);
    draw_row(area, STYLE_STRONG, "Charged", cgroup->charged_bytes, whole);
    if (cgroup->limit_bytes != FIGURE_UNKNOWN)
        draw_row(area, STYLE_STRONG, "Limit", cgroup->limit_bytes, whole);
    if (cgroup->room_bytes != FIGURE_UNKNOWN)
        draw_row(area, STYLE_STRONG, "Room", cgroup->room_bytes, whole);
    if (cgroup->swap_bytes > 0)
        draw_row(area, STYLE_PLAIN, "Swapped, beside that", cgroup->swap_bytes, 0);
    area_take_top(area);
    area_paragraph(area, STYLE_FAINT,
                   "The processes' rows count anonymous memory. The kernel drops its caches "
                   "before it kills, so room and growth leave those out.",
                   3);
}
