/* Unknown has no sites, so its largest regions stand in their place. */
#include "view.h"

#include <inttypes.h>

#define FIGURE_WIDTH 10

static void draw_region(struct pen *pen, const struct unknown_region *region)
{
    int64_t size = (int64_t)(region->end - region->start);

    pen_right(pen, STYLE_PLAIN, FIGURE_WIDTH - 1, bytes_figure(region->resident_bytes, false).text);
    pen_right(pen, STYLE_PLAIN, FIGURE_WIDTH, bytes_figure(size, false).text);
    pen_right(pen, STYLE_PLAIN, FIGURE_WIDTH, bytes_figure(region->swap_bytes, false).text);
    pen_printf(pen, STYLE_STRONG, "  0x%" PRIx64, region->start);
    pen_printf(pen, STYLE_FAINT, " %s ", region->permissions ? region->permissions : "");
    pen_text(pen, STYLE_LABEL, region->name ? region->name : "");
}

void draw_unknown_regions(struct view *view, struct area *area)
{
    const struct report *report = view->shown;
    struct scroller *scroller = &view->sites.list.scroller;
    struct pen pen = area_take_top(area);

    pen_printf(&pen, STYLE_HEADING, "%*s%*s%*s  LARGEST REGIONS WITH NO KNOWN OWNER", FIGURE_WIDTH,
               "RESIDENT", FIGURE_WIDTH, "SIZE", FIGURE_WIDTH, "SWAP");
    pen_finish(&pen, STYLE_HEADING);
    scroller_settle(scroller, report->unknown_regions.count, (size_t)area_height(area));
    for (size_t i = scroller->first; i < report->unknown_regions.count && area_height(area); i++) {
        pen = row_pen(area, scroller, i);
        draw_region(&pen, &report->unknown_regions.items[i]);
    }
}
