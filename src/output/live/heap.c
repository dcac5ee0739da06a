/* One heap: its figures and its heat map. */
#include "view.h"

#define MOST_CELLS_IN_A_ROW 256
#define WRAPPING_NEEDS_HEIGHT 8
#define TITLE_COLUMNS 68 /* without the name */
#define SHORTEST_NAME 16
#define STALE_MS 3000
#define LEGEND_COLUMNS 220 /* with every entry, and what wrapping wastes */

static void build_grid(struct view *view, const struct heap_summary *heap, size_t room)
{
    const struct heap_summary *old = view->grid_heap;

    if (old && old->regions == heap->regions && view->grid_room == room)
        return;
    heat_grid_release(&view->grid);
    heat_grid_build(&view->grid, heap, room);
    report_release(view->grid_report);
    view->grid_report = report_retain(view->shown);
    view->grid_heap = heap;
    view->grid_room = room;
}

static void draw_cell(struct pen *pen, const struct heat_cell *cell)
{
    pen_text(pen, (enum style)cell->heat, heat_mark(cell, pen->look->utf8, pen->look->rich));
}

static void draw_legend(struct area *area, const struct heat_grid *grid)
{
    struct heat_legend legend = heat_legend_of(grid);
    struct pen pen = area_take_top(area);

    for (size_t i = 0; i < legend.count; i++) {
        const char *text = legend.entries[i].text.text;

        if (pen.x + 3 + (int)strlen(text) > pen.end)
            pen = area_take_top(area);
        pen_text(&pen, STYLE_PLAIN, " ");
        draw_cell(&pen, &legend.entries[i].sample);
        pen_printf(&pen, STYLE_PLAIN, " %s", text);
        pen.x++;
    }
}

static void draw_map(struct area *area, const struct heat_grid *grid, size_t width)
{
    for (size_t first = 0; first < grid->cells.count; first += width) {
        struct pen pen = area_take_top(area);

        pen_right(&pen, STYLE_FAINT, HEAT_ROW_LABEL_WIDTH + 1,
                  heat_row_label(grid, first, width).text);
        pen.x++;
        for (size_t i = first; i < MIN(first + width, grid->cells.count); i++)
            draw_cell(&pen, &grid->cells.items[i]);
    }
}

static void draw_title(const struct view *view, struct pen *pen, const struct heap_summary *heap)
{
    const struct report *report = view->shown;
    int64_t age = figure_subtract(report->duration_ms, heap->walked_at_ms);

    pen_text(pen, STYLE_HEADING, " HEAP");
    if (report->heap_count > 1)
        pen_printf(pen, STYLE_HEADING, " %zu/%zu", view->heaps.cursor + 1, report->heap_count);
    pen_text(pen, STYLE_HEADING, ": ");

    struct pen name = *pen;

    name.end = MIN(pen->end, pen->x + MAX(pen->end - TITLE_COLUMNS, SHORTEST_NAME));
    pen_path(&name, STYLE_HEADING, heap->name);
    pen->x = name.x;
    pen_text(pen, STYLE_HEADING, heap->partial ? " (partial)." : ".");
    if (age >= STALE_MS)
        pen_printf(pen, STYLE_HEADING, " Read %s ago.", duration_text(age).text);
    if (view->grid.cells.count)
        pen_printf(pen, STYLE_HEADING, " %s.", heat_scale_text(&view->grid).text);
    pen_finish(pen, STYLE_HEADING);
}

static void draw_figures(struct area *area, const struct heap_summary *heap)
{
    const struct {
        const char *name;
        int64_t bytes;
    } figures[] = {
        {"used", heap->used_bytes},
        {"free", heap->free_bytes},
        {"reclaimable", heap->reclaimable_bytes},
        {"pinned", heap->pinned_bytes},
        {"resident", heap->resident_bytes},
        {"largest free", heap->largest_free_bytes},
        {"overhead", heap->overhead_bytes},
    };
    struct pen pen = area_take_top(area);

    for (size_t i = 0; i < ARRAY_SIZE(figures); i++) {
        struct size_text size = bytes_figure(figures[i].bytes, area->width < 100);

        if (pen.x + (int)(strlen(figures[i].name) + strlen(size.text)) + 2 > pen.end) {
            if (area_height(area) < WRAPPING_NEEDS_HEIGHT)
                break;
            pen = area_take_top(area);
        }
        pen_printf(&pen, STYLE_LABEL, " %s ", figures[i].name);
        pen_text(&pen, STYLE_STRONG, size.text);
        pen.x++;
    }
    if (heap->note)
        area_paragraph(area, STYLE_WARNING, heap->note,
                       area_height(area) >= WRAPPING_NEEDS_HEIGHT ? 3 : 1);
}

void draw_heap(struct view *view, struct area *area)
{
    const struct report *report = view->shown;
    struct pen title = area_take_top(area);

    if (!report->heap_count) {
        pen_text(&title, STYLE_HEADING, " HEAP");
        pen_finish(&title, STYLE_HEADING);
        area_paragraph(area, STYLE_FAINT,
                       "No heap has been read yet. If one cannot be, Findings says why.", 2);
        return;
    }
    scroller_settle(&view->heaps, report->heap_count, 1);
    const struct heap_summary *heap = &report->heaps[view->heaps.cursor];
    size_t width = MIN((area->width - HEAT_ROW_LABEL_WIDTH - 2) / 8 * 8, MOST_CELLS_IN_A_ROW);
    int legend_rows = howmany(LEGEND_COLUMNS, area->width);

    draw_figures(area, heap);
    build_grid(view, heap, width * (size_t)MAX(area_height(area) - legend_rows, 1));
    draw_title(view, &title, heap);
    draw_map(area, &view->grid, width);
    if (view->grid.cells.count)
        draw_legend(area, &view->grid);
}
