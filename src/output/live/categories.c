/* The table of categories. */
#include "nmtbpf/model/history.h"
#include "view.h"

enum {
    RESIDENT,
    PSS, /* of a family, whose resident bytes are that */
    PRIVATE,
    SWAP,
    DROPPABLE,
    COMMITTED,
    RESERVED,
    MALLOC,
    MARGIN,
    COUNT,
    PEAK,
    CHANGE,
    NAME,
};

static const struct column titles[NAME] = {
    [RESIDENT] = {"RESIDENT", FIGURE_BYTES, 0},
    [PSS] = {"PSS", FIGURE_BYTES, 0},
    [PRIVATE] = {"PRIVATE", FIGURE_BYTES, 58},
    [COMMITTED] = {"COMMIT", FIGURE_BYTES, 72},
    [RESERVED] = {"RESERVE", FIGURE_BYTES, 80},
    [MALLOC] = {"MALLOC", FIGURE_BYTES, 50},
    [COUNT] = {"COUNT", FIGURE_COUNT, 58},
    [PEAK] = {"PEAK", FIGURE_BYTES, 64},
    [SWAP] = {"SWAP", FIGURE_BYTES, 94},
    [MARGIN] = {"+/-", FIGURE_BYTES, 88},
    [DROPPABLE] = {"DROPPABLE", FIGURE_BYTES, 104},
    [CHANGE] = {"CHANGE", FIGURE_CHANGE, 0},
};

/* Every process has a few MB of clean library pages. */
#define NOTABLE_DROPPABLE_BYTES (16 << 20)
#define SHORTEST_TREND 8
#define USUAL_NAME_WIDTH 20
#define LONGEST_NAME_WIDTH 40

struct layout {
    struct columns columns;
    int name_width, trend_width;
};

static int64_t measure(const struct view *view, const struct usage *usage)
{
    return view->measures_malloc ? usage->malloc.live_bytes : usage->resident_bytes;
}

/* `name` is NULL for the total. */
static void read_figures(const struct view *view, const char *name, const struct usage *usage,
                         int64_t *figures)
{
    int64_t before = measure(view, &view->baseline->total);

    if (name && before != FIGURE_UNKNOWN) {
        const struct category *old = report_find_category(view->baseline, name);

        before = old ? measure(view, &old->usage) : 0;
    }
    figures[RESIDENT] = figures[PSS] = usage->resident_bytes;
    figures[PRIVATE] = usage->private_bytes;
    figures[SWAP] = usage->swap_bytes;
    figures[DROPPABLE] = figure_add(usage->clean_file_bytes, usage->lazy_free_bytes);
    figures[COMMITTED] = usage->committed_bytes;
    figures[RESERVED] = usage->reserved_bytes;
    figures[MALLOC] = usage->malloc.live_bytes;
    figures[MARGIN] = usage->malloc.live_margin_bytes;
    figures[COUNT] = usage->malloc.live_count;
    figures[PEAK] = view->measures_malloc ? usage->malloc.peak_bytes : usage->peak_resident_bytes;
    figures[CHANGE] = figure_subtract(measure(view, usage), before);
}

static int64_t names_after(const struct report *report, const char *name)
{
    int64_t count = 0;

    vec_for_each (other, &report->categories)
        count += strcasecmp(other->name, name) > 0;
    return count;
}

static void fill_rows(struct view *view)
{
    struct sheet *sheet = &view->categories;

    sheet->list.rows.count = 0;
    for (size_t i = 0; i < view->shown->categories.count; i++) {
        const struct category *category = &view->shown->categories.items[i];
        int64_t figures[NAME];

        if (!strcasestr(category->name, sheet->filter))
            continue;
        read_figures(view, category->name, &category->usage, figures);
        int64_t key = sheet->order.column == NAME ? names_after(view->shown, category->name)
                                                  : figures[sheet->order.column];

        vec_push(&sheet->list.rows,
                 (struct row){sheet_key(sheet, key), hash_text(0, category->name), i});
    }
}

static struct layout lay_out(struct view *view, int width)
{
    const struct usage *total = &view->shown->total;
    int64_t droppable = figure_add(total->clean_file_bytes, total->lazy_free_bytes);
    unsigned absent = (total->swap_bytes <= 0) << SWAP |
                      (droppable < NOTABLE_DROPPABLE_BYTES) << DROPPABLE |
                      !view->shown->estimated << MARGIN;

    /* Added up over a family, most figures would count a shared page many times. */
    absent |= report_is_family(view->shown) ? 1U << RESIDENT | 1U << SWAP | 1U << DROPPABLE |
                                                  1U << COMMITTED | 1U << RESERVED | 1U << PEAK
                                            : 1U << PSS | 1U << PRIVATE;
    int longest = USUAL_NAME_WIDTH;

    vec_for_each (category, &view->shown->categories)
        longest = MIN(MAX(longest, text_columns(&view->look, category->name)), LONGEST_NAME_WIDTH);

    /* A long name comes before the columns that a narrower screen does without. */
    struct layout layout = {.columns =
                                sheet_columns(&view->categories, titles, NAME, absent, width)};
    int room = width - columns_width(&layout.columns) - 2;

    while (room < longest + SHORTEST_TREND &&
           layout.columns.screen_width > width - (longest - USUAL_NAME_WIDTH)) {
        layout.columns.screen_width--;
        room = width - columns_width(&layout.columns) - 2;
    }
    layout.name_width = MIN(longest, room - SHORTEST_TREND);
    layout.trend_width = MIN(room - layout.name_width, HISTORY_RECENT_POINTS);
    return layout;
}

static void draw_titles(const struct view *view, struct area *area, const struct layout *layout)
{
    const struct sheet *sheet = &view->categories;
    struct pen pen = area_take_top(area);
    enum style style = sheet->order.column == NAME ? STYLE_SELECTED : STYLE_HEADING;

    pen_text(&pen, style,
             sheet->order.column == NAME ? sort_arrow(&pen, !sheet->order.reversed) : " ");
    pen_left(&pen, style, layout->name_width, "CATEGORY");
    pen_mark(&pen, 0, KEY_OF_COLUMN(NAME));
    columns_draw_titles(&pen, &layout->columns);
    pen_text(&pen, STYLE_HEADING, " TREND");
    pen_finish(&pen, STYLE_HEADING);
}

static const int64_t *trend_of(const struct view *view, const char *name)
{
    const struct history *history = view->shown->history;

    if (history && !name)
        return view->measures_malloc ? history->malloc_live_bytes : history->resident_bytes;
    const struct history_category *past = history_find_category(history, name);

    if (!past)
        return NULL;
    return view->measures_malloc ? past->malloc_live_bytes : past->resident_bytes;
}

static bool leaks(const struct report *report, const char *name)
{
    vec_for_each (finding, &report->findings) {
        if (finding->kind == FINDING_LEAK && (uint64_t)finding->site < report->sites.count &&
            strcmp(report->sites.items[finding->site].category, name) == 0)
            return true;
    }
    return false;
}

/* A bit for each column. `name` is NULL for the total, whose other sizes are measured. */
static unsigned estimates_of(const struct view *view, const char *name, const struct usage *usage)
{
    unsigned of_malloc = 1U << MALLOC | 1U << COUNT, chosen = 1U << PEAK | 1U << CHANGE;
    unsigned in_ram = 1U << RESIDENT | 1U << PSS | 1U << PRIVATE;

    if (name && category_is_estimated(view->shown, &(struct category){name, *usage}))
        return of_malloc | chosen | in_ram | 1U << COMMITTED | 1U << RESERVED;

    unsigned apportioned = in_ram | (view->measures_malloc ? 0 : 1U << CHANGE);

    return (view->shown->estimated ? of_malloc | (view->measures_malloc ? chosen : 0) : 0) |
           (usage->resident_margin_bytes > 0 ? apportioned : 0);
}

static void draw_row(const struct view *view, struct pen *pen, const struct layout *layout,
                     const char *name, const struct usage *usage)
{
    const int64_t *trend = trend_of(view, name);
    int64_t figures[NAME];

    read_figures(view, name, usage, figures);
    pen_left(pen, name && leaks(view->shown, name) ? STYLE_ALERT : STYLE_PLAIN, layout->name_width,
             name ? name : "Total");
    columns_draw_figures(pen, &layout->columns, figures, estimates_of(view, name, usage));
    /* In the cursor's colours, a rise would look like a fall. */
    pen->only = 0;
    pen_text(pen, STYLE_PLAIN, " ");
    if (trend)
        pen_sparkline(pen, layout->trend_width, trend, view->shown->history->point_count);
    pen_finish(pen, STYLE_PLAIN);
}

void draw_categories(struct view *view, struct area *area)
{
    struct list *list = &view->categories.list;
    struct layout layout = lay_out(view, area->width);

    view->categories.sortable |= 1U << NAME;
    draw_titles(view, area, &layout);
    fill_rows(view);
    struct area rows = *area;

    rows.bottom--;
    size_t end = list_arrange(list, (size_t)area_height(&rows));

    for (size_t i = list->scroller.first; i < end; i++) {
        const struct category *category = &view->shown->categories.items[list->rows.items[i].index];
        struct pen pen = row_pen(&rows, &list->scroller, i);

        draw_row(view, &pen, &layout, category->name, &category->usage);
        if (i == list->scroller.cursor)
            view->selection.category = category->name;
    }
    if (!end)
        area_paragraph(&rows, STYLE_FAINT,
                       view->categories.filter[0] ? "No category matches the filter. Esc clears it."
                                                  : "No process is running.",
                       1);
    area->top = rows.top;
    struct pen pen = area_take_top(area);

    pen.only = STYLE_STRONG;
    pen_text(&pen, STYLE_PLAIN, " ");
    draw_row(view, &pen, &layout, NULL, &view->shown->total);
}
