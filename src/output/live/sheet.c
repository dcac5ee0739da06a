/* The columns and rows that the lists of processes, categories and sites share. */
#include "view.h"

/* From here on there is room to spell figures out. */
#define ROOMY_WIDTH 116

struct columns sheet_columns(struct sheet *sheet, const struct column *items, int count,
                             unsigned absent, int width)
{
    sheet->sortable = ~absent & ((1U << count) - 1);
    if (absent >> sheet->order.column & 1)
        sheet->order.column = __builtin_ctz(~absent);
    return (struct columns){items, count,  sheet->order.column,
                            width, absent, sheet->order.reversed};
}

static bool is_compact(const struct columns *columns)
{
    return columns->screen_width < ROOMY_WIDTH;
}

/* With the space before it; 0 if the column is not shown. */
static int column_width(const struct columns *columns, int index)
{
    const struct column *column = &columns->items[index];
    int figure = is_compact(columns) ? 5 : 9;

    if (columns->absent >> index & 1 ||
        (columns->screen_width < column->needs_width && index != columns->sort))
        return 0;
    if (column->kind == FIGURE_AGE)
        figure = 7;
    return 1 + MAX(figure + (column->kind == FIGURE_CHANGE), (int)strlen(column->title));
}

int columns_width(const struct columns *columns)
{
    int width = 0;

    for (int i = 0; i < columns->count; i++)
        width += column_width(columns, i);
    return width;
}

void columns_draw_titles(struct pen *pen, const struct columns *columns)
{
    for (int i = 0; i < columns->count; i++) {
        bool sorted = i == columns->sort;
        int from = pen->x;
        char title[32];

        snprintf(title, sizeof(title), "%s%s", sorted ? sort_arrow(pen, columns->reversed) : "",
                 columns->items[i].title);
        pen_right(pen, sorted ? STYLE_SELECTED : STYLE_HEADING, column_width(columns, i), title);
        pen_mark(pen, from, KEY_OF_COLUMN(i));
    }
}

static struct size_text figure_text(enum figure_kind kind, int64_t figure, bool compact,
                                    bool estimated)
{
    if (estimated && kind != FIGURE_AGE)
        return kind == FIGURE_COUNT ? count_estimate(figure)
                                    : bytes_estimate(figure, kind == FIGURE_CHANGE, compact);
    if (kind == FIGURE_COUNT)
        return count_figure(figure, compact);
    if (kind == FIGURE_CHANGE)
        return change_figure(figure, compact);
    if (kind == FIGURE_AGE && figure != FIGURE_UNKNOWN)
        return duration_text(figure);
    return bytes_figure(figure, compact);
}

void columns_draw_figures(struct pen *pen, const struct columns *columns, const int64_t *figures,
                          unsigned estimates)
{
    for (int i = 0; i < columns->count; i++) {
        enum figure_kind kind = columns->items[i].kind;
        enum style style = STYLE_PLAIN;

        if (figures[i] == 0 || figures[i] == FIGURE_UNKNOWN)
            style = STYLE_FAINT;
        else if (kind == FIGURE_CHANGE)
            style = figures[i] > 0 ? STYLE_GROWTH : STYLE_GOOD;
        pen_right(pen, style, column_width(columns, i),
                  figure_text(kind, figures[i], is_compact(columns), estimates >> i & 1).text);
    }
}

int64_t sheet_key(const struct sheet *sheet, int64_t figure)
{
    return sheet->order.reversed && figure != FIGURE_UNKNOWN ? -figure : figure;
}

struct pen row_pen(struct area *area, const struct scroller *scroller, size_t position)
{
    struct pen pen = area_take_top(area), whole = pen;

    whole.x = whole.end;
    if (position != SIZE_MAX)
        pen_mark(&whole, 0, KEY_OF_STEP((int)position - (int)scroller->cursor));
    if (position == scroller->cursor) {
        pen.only = STYLE_SELECTED;
        struct pen bar = pen;

        pen_finish(&bar, STYLE_SELECTED);
    }
    pen_text(&pen, STYLE_PLAIN, pen.only ? ">" : " ");
    return pen;
}
