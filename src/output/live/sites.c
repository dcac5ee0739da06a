/* The list of sites. A refresh reads one figure of every site, and the stacks of those shown. */
#include "nmtbpf/model/site_owner.h"
#include "view.h"

enum {
    RESIDENT,
    LIVE,
    MARGIN,
    COUNT,
    CHANGE,
    ALLOCATED,
    CALLS,
    AGE,
    PROCESSES,
    COLUMN_COUNT,
};

static const struct column titles[COLUMN_COUNT] = {
    [RESIDENT] = {"RESIDENT", FIGURE_BYTES, 0}, [LIVE] = {"LIVE", FIGURE_BYTES, 50},
    [MARGIN] = {"+/-", FIGURE_BYTES, 76},       [COUNT] = {"COUNT", FIGURE_COUNT, 60},
    [CHANGE] = {"CHANGE", FIGURE_CHANGE, 70},   [ALLOCATED] = {"ALLOCATED", FIGURE_BYTES, 150},
    [CALLS] = {"CALLS", FIGURE_COUNT, 100},     [AGE] = {"AGE", FIGURE_AGE, 135},
    [PROCESSES] = {"PROCS", FIGURE_COUNT, 80},
};

#define CATEGORY_NEEDS_WIDTH 100
#define CATEGORY_WIDTH 16
#define DETAIL_ROWS 2
#define DETAIL_NEEDS_HEIGHT 9
#define BRIEF_NAME_WIDTH 32

/* The two values of a table of matches; only their addresses count. */
static const char match, mismatch;

static int64_t live_at_baseline(struct view *view, const struct site *site)
{
    if (!view->baseline_sites.count) {
        vec_for_each (old, &view->baseline->sites)
            table_put(&view->baseline_sites, old->id, old);
    }
    const struct site *old = table_get(&view->baseline_sites, site->id);

    return old ? old->live_bytes : 0;
}

static int64_t figure_of(const struct site *site, const struct site_memo *memo, int column)
{
    switch (column) {
    case RESIDENT:
        return site->resident_bytes;
    case LIVE:
        return site->live_bytes;
    case MARGIN:
        return site->live_margin_bytes;
    case COUNT:
        return site->live_count;
    case CHANGE:
        return figure_subtract(site->live_bytes, memo->live_at_baseline);
    case ALLOCATED:
        return site->allocated_bytes;
    case PROCESSES:
        return site->process_count;
    case CALLS:
        return site->allocated_count;
    default:
        return site->live_count > 0 ? site->mean_age_ms : FIGURE_UNKNOWN;
    }
}

static bool contains(const char *text, const char *filter)
{
    return text && strcasestr(text, filter);
}

/* Sites share frames, so `seen` holds the answer for each one that was looked at. */
static bool stack_matches(const struct site *site, const char *filter, struct table *seen)
{
    for (size_t i = 0; i < site->frame_count; i++) {
        const struct frame *frame = site->frames[i];
        const char *answer = table_get(seen, (uintptr_t)frame);

        if (!answer) {
            bool found = contains(frame->function, filter) || contains(frame->module, filter) ||
                         contains(frame->file, filter);

            answer = found ? &match : &mismatch;
            table_put(seen, (uintptr_t)frame, (void *)answer);
        }
        if (answer == &match)
            return true;
    }
    return false;
}

static struct site_memo make_memo(struct view *view, const struct site *site, struct table *seen)
{
    const char *filter = view->sites.filter;
    bool listed =
        (!view->site_category || strcmp(site->category, view->site_category) == 0) &&
        (!*filter || contains(site->category, filter) || stack_matches(site, filter, seen));

    return (struct site_memo){site->id, live_at_baseline(view, site), listed};
}

/* Reports keep their sites in order, with new ones in between, so the memos are walked in step.
 * That spares a cache miss for each site, which would be most of a refresh. */
static void update_memos(struct view *view)
{
    const struct report *report = view->shown;
    struct site_memo *memos = mem_resize(NULL, report->sites.count + 1, sizeof(*memos));
    struct table seen = {0};

    for (size_t i = 0, old = 0; i < report->sites.count; i++) {
        const struct site *site = &report->sites.items[i];
        bool known = old < view->memo_count && view->memos[old].id == site->id;

        memos[i] = known ? view->memos[old++] : make_memo(view, site, &seen);
    }
    free(view->memos);
    view->memos = memos;
    view->memo_count = report->sites.count;
    table_release(&seen);
}

static void fill_rows(struct view *view)
{
    struct sheet *sheet = &view->sites;
    size_t count = 0;

    update_memos(view);
    vec_reserve(&sheet->list.rows, view->memo_count + 1);
    for (size_t i = 0; i < view->memo_count; i++) {
        const struct site_memo *memo = &view->memos[i];
        int64_t figure = figure_of(&view->shown->sites.items[i], memo, sheet->order.column);

        if (memo->listed)
            sheet->list.rows.items[count++] = (struct row){sheet_key(sheet, figure), memo->id, i};
    }
    sheet->list.rows.count = count;
}

/* With lines, and no parameters, since neighbours often differ in little else. */
static void draw_callers(struct pen *pen, const struct site *site)
{
    size_t lead = site_responsible_frame(site);

    if (!site->frame_count)
        pen_text(pen, STYLE_FAINT, "(no stack)");
    for (size_t i = lead; i < site->frame_count && (i == lead || pen->end - pen->x > 3); i++) {
        const struct frame *frame = site->frames[i];
        char line[16] = "";

        if (i > lead)
            pen_text(pen, STYLE_FAINT, pen_glyph(pen, " ← ", " < "));
        else if (frame->line)
            snprintf(line, sizeof(line), ":%u", frame->line);

        int room = pen->end - pen->x - (int)strlen(line);

        pen_text(pen, i == lead ? STYLE_STRONG : STYLE_FAINT,
                 brief_frame_text(frame, MIN(room, MAX(pen->end / 2, BRIEF_NAME_WIDTH))).text);
        pen_text(pen, STYLE_LABEL, line);
    }
}

static void draw_place(struct pen *pen, const char *label, const struct frame *frame)
{
    struct frame_text place = frame->file ? frame_place(frame) : (struct frame_text){""};

    pen_text(pen, STYLE_FAINT, label);
    pen_text(
        pen, STYLE_PLAIN,
        brief_frame_text(frame, pen->end - pen->x - text_columns(pen->look, place.text) - 4).text);
    pen_text(pen, STYLE_FAINT, frame->file ? " at " : "");
    pen_path(pen, STYLE_LABEL, place.text);
}

/* What the selected row has no room for: whose site it is, and which call took the memory. */
static void draw_detail(struct area *area, const struct report *report, const struct site *site)
{
    if (!site->frame_count)
        return;

    const struct frame *lead = site->frames[site_responsible_frame(site)];
    struct site_owner owner = site_owner(report, site, 0);
    const struct frame *inner = owner.frame && owner.frame != lead ? lead : owner.through;
    struct pen pen = area_take_top(area);

    draw_place(&pen, " By ", owner.frame ?: lead);
    pen = area_take_top(area);
    pen_printf(&pen, STYLE_FAINT, " In %s", site->category);
    if (inner)
        draw_place(&pen, ", through ", inner);
}

static void draw_row(struct view *view, struct pen *pen, const struct columns *columns,
                     const struct site *site, bool with_category)
{
    const struct finding *finding = finding_of_site(view->shown, site);
    int64_t figures[COLUMN_COUNT];

    for (int i = 0; i < COLUMN_COUNT; i++)
        figures[i] = figure_of(site, &view->memos[site - view->shown->sites.items], i);
    columns_draw_figures(pen, columns, figures,
                         site_is_estimated(view->shown, site)
                             ? ~(1U << MARGIN | 1U << PROCESSES)
                             : (site->resident_margin_bytes > 0) << RESIDENT);
    pen_text(pen, STYLE_PLAIN, "  ");
    if (with_category) {
        pen_left(pen, STYLE_LABEL, CATEGORY_WIDTH, site->category);
        pen_text(pen, STYLE_PLAIN, " ");
    }
    if (finding)
        pen_printf(pen, STYLE_ALERT, "%s ",
                   finding_kinds[finding->kind].words ?: finding_badge(finding).text);
    if (site->kind != SITE_MALLOC)
        pen_printf(pen, STYLE_LABEL, "%s ", KIND_NAME(site_kinds, site));
    draw_callers(pen, site);
}

static void draw_titles(const struct view *view, struct area *area, const struct columns *columns,
                        bool with_category)
{
    struct pen pen = area_take_top(area);

    pen_text(&pen, STYLE_HEADING, " ");
    columns_draw_titles(&pen, columns);
    pen_text(&pen, STYLE_HEADING, "  ");
    if (with_category)
        pen_left(&pen, STYLE_HEADING, CATEGORY_WIDTH + 1, "CATEGORY");
    pen_printf(&pen, STYLE_HEADING, "%s SITE%s",
               count_figure((int64_t)view->sites.list.rows.count, false).text,
               view->sites.list.rows.count == 1 ? "" : "S");
    if (view->site_category)
        pen_printf(&pen, STYLE_HEADING, " IN %s", view->site_category);
    pen_finish(&pen, STYLE_HEADING);
}

static const char *why_empty(const struct view *view)
{
    if (view->sites.filter[0])
        return "No site matches the filter. Esc clears it.";
    if (view->site_category)
        return "No call that nmtbpf saw made this memory, so it has no sites. Esc goes back.";
    return "No allocation has been seen yet.";
}

static bool lists_regions(const struct view *view)
{
    return view->site_category && strcmp(view->site_category, CATEGORY_UNKNOWN) == 0 &&
           view->shown->unknown_regions.count && !view->sites.list.rows.count &&
           !view->sites.filter[0];
}

void draw_sites(struct view *view, struct area *area)
{
    struct sheet *sheet = &view->sites;
    struct list *list = &sheet->list;
    unsigned absent = !view->shown->estimated << MARGIN | !report_is_family(view->shown)
                                                              << PROCESSES;
    struct columns columns = sheet_columns(sheet, titles, COLUMN_COUNT, absent, area->width);
    bool with_category = !view->site_category && area->width >= CATEGORY_NEEDS_WIDTH;

    fill_rows(view);
    if (lists_regions(view)) {
        draw_unknown_regions(view, area);
        return;
    }
    draw_titles(view, area, &columns, with_category);
    struct area detail =
        area_split_bottom(area, area_height(area) >= DETAIL_NEEDS_HEIGHT ? DETAIL_ROWS : 0);
    size_t end = list_arrange(list, (size_t)area_height(area));

    for (size_t i = list->scroller.first; i < end; i++) {
        const struct site *site = &view->shown->sites.items[list->rows.items[i].index];
        struct pen pen = row_pen(area, &list->scroller, i);

        draw_row(view, &pen, &columns, site, with_category);
        if (i == list->scroller.cursor)
            view->selection.site = site;
    }
    if (end)
        draw_detail(&detail, view->shown, view->selection.site);
    else
        area_paragraph(area, STYLE_FAINT, why_empty(view), 3);
}
