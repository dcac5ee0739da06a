#include "../live/controls.h"
#include "../live/figures.h"
#include "nmtbpf/base/clock.h"
#include "screen.h"

#include <inttypes.h>

#define SMALLEST_WIDTH 40
#define SMALLEST_HEIGHT 10
#define TREND_NEEDS_WIDTH 140
#define SOON_MS (10 * 60 * 1000)

static void draw_title(const struct top_screen *screen, struct area *area)
{
    struct pen pen = area_take_top(area);
    AUTO_FREE char *state = mem_printf("%s%s  watched for %s ", screen->paused ? "PAUSED  " : "",
                                       time_text(screen->shown->taken_at, TIME_OF_DAY).text,
                                       duration_text(screen->shown->duration_ms).text);

    pen_text(&pen, STYLE_TITLE, " nmtbpf top");
    pen_right(&pen, STYLE_TITLE, pen.end - pen.x, state);
}

/* `cached` is drawn more lightly, after `used`. */
static struct pen draw_meter(struct area *area, const char *label, int64_t used, int64_t cached,
                             int64_t total)
{
    struct pen pen = area_take_top(area);
    int width = MIN(MAX(area->width - 62, 6), 60);

    pen_left(&pen, STYLE_LABEL, 6, label);

    int start = pen.x;

    pen_bar(&pen, width, used, total);
    for (int cell = pen.x - start; cell < width; cell++)
        pen_text(&pen, STYLE_FAINT,
                 (cell + 0.5) / width * (double)total < (double)(used + cached)
                     ? pen_glyph(&pen, "□", ":")
                     : pen_glyph(&pen, "·", "."));
    pen_right(&pen, STYLE_STRONG, 10, bytes_figure(used, false).text);
    pen_printf(&pen, STYLE_PLAIN, " of %s", bytes_figure(total, false).text);
    return pen;
}

static bool is_due_soon(const struct host_entry *entry)
{
    return entry->limit.time_to_limit_ms >= 0 && entry->limit.time_to_limit_ms < SOON_MS;
}

static enum style style_of(const struct host_entry *entry, enum top_column column, const char *text)
{
    if (column == TOP_GROWTH && (entry->trend == TREND_GROWING || entry->trend == TREND_SHRINKING))
        return entry->trend == TREND_GROWING ? STYLE_GROWTH : STYLE_GOOD;
    if (column == TOP_TIME && entry->limit.time_to_limit_ms >= 0)
        return is_due_soon(entry) ? STYLE_ALERT : STYLE_WARNING;
    if ((column == TOP_ROOM && entry->limit.kind && headroom_is_near(&entry->limit)) ||
        (column == TOP_KILLS && entry->oom_kills > 0))
        return STYLE_WARNING;
    return column == TOP_GROWTH || !strcmp(text, "-") || !strcmp(text, "0") ? STYLE_FAINT
                                                                            : STYLE_PLAIN;
}

static void draw_host(const struct host_snapshot *snapshot, struct area *area)
{
    const struct host_entry *whole = &snapshot->whole;

    if (snapshot->total_bytes == FIGURE_UNKNOWN)
        return;

    int64_t cached = MAX(whole->memory_bytes - whole->held_bytes, 0);
    struct pen pen = draw_meter(area, " RAM", whole->held_bytes, cached, snapshot->total_bytes);
    struct size_text growth = top_cell(whole, TOP_GROWTH, HOST_WHOLE);

    pen_text(&pen, STYLE_LABEL, "  cache ");
    pen_text(&pen, STYLE_PLAIN, bytes_figure(cached, false).text);
    if (whole->trend != TREND_UNKNOWN)
        pen_printf(&pen, style_of(whole, TOP_GROWTH, growth.text), "  %s", growth.text);
    if (snapshot->swap_total_bytes)
        draw_meter(area, " Swap", whole->swap_bytes, 0, snapshot->swap_total_bytes);
}

/* The limit that comes first, whatever the order of the list; and who grows fastest below it. The
 * row is kept while there is none, so that the list does not jump. */
static void draw_alert(const struct host_snapshot *snapshot, struct area *area)
{
    const struct host_entry *first = &snapshot->whole;
    struct pen pen = area_take_top(area);

    array_for_each (entry, snapshot->entries, snapshot->count) {
        int order = COMPARE((uint64_t)entry->limit.time_to_limit_ms,
                            (uint64_t)first->limit.time_to_limit_ms);

        /* It must explain at least half of the growth to be named in place of what it is in. */
        if (order < 0 || (!order && entry->limit.growth_per_minute > 0 &&
                          entry->bytes_per_second > entry->limit.growth_per_minute / 60 / 2))
            first = entry;
    }
    if (first->limit.time_to_limit_ms >= 0) {
        pen_printf(&pen, is_due_soon(first) ? STYLE_ALERT : STYLE_WARNING,
                   " Full in %s: ", duration_text(first->limit.time_to_limit_ms).text);
        if (first->kind == HOST_PROCESS)
            pen_printf(&pen, STYLE_STRONG, "%" PRId64 " ", first->pid);
        pen_text(&pen, STYLE_STRONG, first->name ?: "the host");
        if (first->limit.cgroup && first->limit.cgroup != first->name)
            pen_printf(&pen, STYLE_PLAIN, " in %s", first->limit.cgroup);
    }
    vec_for_each (warning, &snapshot->warnings) {
        pen = area_take_top(area);
        pen_printf(&pen, STYLE_WARNING, " %s", *warning);
    }
}

static void draw_tabs(const struct top_screen *screen, struct area *area)
{
    const struct host_snapshot *snapshot = screen->shown;
    const size_t counts[] = {snapshot->count - snapshot->cgroup_count, snapshot->cgroup_count};
    struct pen pen = area_take_top(area);

    for (enum host_entry_kind kind = HOST_PROCESS; kind <= HOST_CGROUP; kind++) {
        bool is_open = kind == screen->kind;
        int from = pen.x;

        pen_printf(&pen, is_open ? STYLE_TITLE : STYLE_FAINT, " %d ", kind + 1);
        pen_printf(&pen, is_open ? STYLE_TITLE : STYLE_PLAIN, "%s (%s) ",
                   kind == HOST_PROCESS ? "Processes" : "Cgroups",
                   count_figure((int64_t)counts[kind], false).text);
        pen_mark(&pen, from, screen->typing ? NO_KEY : '1' + (int)kind);
    }
}

static bool shows(const struct top_screen *screen, enum top_column column, int width)
{
    return top_columns[column].titles[screen->kind] &&
           (width >= top_columns[column].needs_width[screen->kind] ||
            (int)column == screen->tabs[screen->kind].order.column);
}

static void draw_titles(const struct top_screen *screen, struct area *area)
{
    const struct top_tab *tab = &screen->tabs[screen->kind];
    struct pen pen = area_take_top(area);

    for (enum top_column column = 0; column < TOP_COLUMNS; column++) {
        const struct top_column_look *look = &top_columns[column];
        const char *arrow = sort_arrow(&pen, look->ascends != tab->order.reversed);
        char title[32];

        if (!shows(screen, column, area->width))
            continue;
        if (column == TOP_NAME && area->width >= TREND_NEEDS_WIDTH)
            pen_left(&pen, STYLE_HEADING, 1 + HOST_HISTORY, " TREND");

        int from = pen.x;

        snprintf(title, sizeof(title), "%s%s", (int)column == tab->order.column ? arrow : " ",
                 look->titles[screen->kind]);
        (look->is_text ? pen_left : pen_right)(
            &pen, (int)column == tab->order.column ? STYLE_SELECTED : STYLE_HEADING,
            look->width ?: pen.end - pen.x, title);
        pen_mark(&pen, from, KEY_OF_COLUMN((int)column));
    }
}

static void draw_branch(struct pen *pen, const struct top_row *row)
{
    int depth = MIN(row->depth, TOP_DRAWN_DEPTH);
    /* Deep in a tree, the name matters more than the lines. */
    int first = MAX(depth - (pen->end - pen->x) / 4 + 1, 1);

    for (int level = first; level <= depth; level++) {
        bool goes_on = row->lines >> level & 1;

        pen_text(pen, STYLE_FAINT,
                 level < depth ? (goes_on ? pen_glyph(pen, "│ ", "| ") : "  ")
                 : goes_on     ? pen_glyph(pen, "├ ", "|-")
                               : pen_glyph(pen, "└ ", "`-"));
    }
    if (row->is_folded)
        pen_text(pen, STYLE_LABEL, "+ ");
}

static void draw_name(struct pen *pen, const struct top_screen *screen, const struct top_row *row)
{
    const struct host_entry *entry = row->entry;
    AUTO_FREE char *whole = top_name(entry);
    const char *name = whole;

    draw_branch(pen, row);
    if (entry->kind != screen->kind)
        pen_printf(pen, STYLE_FAINT, "%" PRId64 " ", entry->pid);
    if (entry->kind == HOST_CGROUP && row->depth)
        name += strlen(entry->parent->name) + (entry->parent->name[1] != '\0');

    /* The end of a path says most. That of a command line is its arguments, so there the folder
     * of the program goes. */
    const char *slash = memrchr(name, '/', strcspn(name, " "));
    int room = pen->end - pen->x;

    if (entry->kind == HOST_PROCESS && *name == '/' && text_columns(pen->look, name) > room)
        name = slash + 1;
    (entry->kind == HOST_CGROUP ? pen_path : pen_text)(
        pen,
        entry->problem || !row->matches                                   ? STYLE_FAINT
        : entry->kind == HOST_CGROUP && screen->tabs[HOST_CGROUP].as_tree ? STYLE_LABEL
                                                                          : STYLE_PLAIN,
        name);
}

static void draw_row(const struct top_screen *screen, struct area *area, size_t position)
{
    const struct top_row *row = &screen->rows.list.items[position];
    int step = (int)position - (int)screen->tabs[screen->kind].scroller.cursor;
    struct pen pen = area_take_top(area), margin;

    pen.only = step ? 0 : STYLE_SELECTED;
    margin = pen;
    for (enum top_column column = 0; column < TOP_NAME; column++) {
        const struct top_column_look *look = &top_columns[column];

        if (!shows(screen, column, area->width))
            continue;

        struct size_text cell = top_cell(row->entry, column, screen->kind);

        pen_text(&pen, STYLE_PLAIN, " ");
        (look->is_text ? pen_left : pen_right)(&pen, style_of(row->entry, column, cell.text),
                                               look->width - 1, cell.text);
    }
    if (area->width >= TREND_NEEDS_WIDTH) {
        pen_text(&pen, STYLE_PLAIN, " ");
        pen_sparkline(&pen, HOST_HISTORY, row->entry->history, HOST_HISTORY);
    }
    pen_text(&pen, STYLE_PLAIN, " ");
    draw_name(&pen, screen, row);
    pen_finish(&pen, STYLE_PLAIN);
    pen_mark(&pen, 0, KEY_OF_STEP(step));
    pen_text(&margin, STYLE_PLAIN, step ? " " : ">");
}

static void arrange(struct top_screen *screen, size_t height)
{
    struct top_tab *tab = &screen->tabs[screen->kind];
    struct top_order order = {screen->kind, tab->order.column, tab->order.reversed,
                              tab->as_tree, screen->filter,    &tab->folded};
    size_t count, on_screen = tab->scroller.cursor - tab->scroller.first;

    if (!screen->is_arranged)
        top_arrange(screen->shown, &order, &screen->rows);
    count = screen->rows.list.count;
    for (size_t i = 0; i < count && !screen->is_arranged; i++) {
        const struct top_row *row = &screen->rows.list.items[i];

        /* Left to itself, the cursor is on the first that the filter has found. */
        if (tab->selected_id ? row->entry->id == tab->selected_id : row->matches) {
            tab->scroller.cursor = i;
            if (i < tab->scroller.first || i >= tab->scroller.first + height)
                tab->scroller.first = i - MIN(on_screen, i);
            break;
        }
    }
    screen->is_arranged = true;
    scroller_settle(&tab->scroller, count, height);
    screen->selected = count ? &screen->rows.list.items[tab->scroller.cursor] : NULL;
    if (tab->selected_id && screen->selected)
        tab->selected_id = screen->selected->entry->id;
}

static void draw_list(struct top_screen *screen, struct area *area)
{
    struct pen details[2];

    details[1] = area_take_bottom(area);
    details[0] = area_take_bottom(area);
    draw_titles(screen, area);
    screen->page_rows = MAX(area_height(area) - 1, 1);
    arrange(screen, (size_t)area_height(area));
    for (size_t i = screen->tabs[screen->kind].scroller.first;
         i < screen->rows.list.count && area_height(area); i++)
        draw_row(screen, area, i);
    if (!screen->selected) {
        area_paragraph(area, STYLE_FAINT,
                       screen->filter[0] ? "Nothing matches the filter."
                                         : "No process is in a memory cgroup that can be read.",
                       2);
        return;
    }

    const struct host_entry *entry = screen->selected->entry;
    AUTO_FREE char *name = top_name(entry), *outlook = top_outlook_text(entry);

    pen_printf(&details[0], STYLE_TITLE, " %s", name);
    if (entry->kind == HOST_PROCESS && entry->cgroup && details[0].end - details[0].x > 8)
        pen_printf(&details[0], STYLE_TITLE, "  in %s", entry->cgroup->name);
    pen_finish(&details[0], STYLE_TITLE);
    pen_printf(&details[1], STYLE_PLAIN, " %s", outlook);
}

static void draw_footer(const struct top_screen *screen, struct area *area)
{
    struct hints hints = {0};

    hint(&hints, "Enter", "Attach");
    hint(&hints, "s", "Sort");
    hint(&hints, "/", "Filter");
    hint(&hints, "t", screen->tabs[screen->kind].as_tree ? "List" : "Tree");
    hint(&hints, "p", screen->paused ? "Resume" : "Pause");
    if (screen->typing) {
        draw_typing(area, "Filter", screen->filter, STYLE_STRONG, "Keep");
    } else {
        draw_hints(area, &hints);
        draw_filter(area, screen->filter);
    }
    if (screen->complaint)
        draw_note(area, STYLE_ALERT, screen->complaint);
}

void top_screen_draw(struct top_screen *screen, int width, int height)
{
    static const struct help_entry help[] = {
        {"KEYS", NULL},
        {"Up Down j k", "move; also PgUp, PgDn, Home, End and the wheel"},
        {"Enter", "attach, with probes; q there comes back"},
        {"Tab 1 2", "processes, or cgroups"},
        {"s S r", "sort by the next or the previous column; reverse the order"},
        {"M R T N", "sort by memory, rate of growth, time to the limit, pid"},
        {"/", "filter by command, user, cgroup or pid; Esc clears it"},
        {"t", "tree; Space, Left and Right fold and unfold a branch"},
        {"p", "pause the screen; watching goes on"},
        {"Mouse", "click a row, a tab, a title or a key; Shift selects text"},
        {"COLUMNS", NULL},
        {"RSS", "in RAM now; shared pages count for each process"},
        {"ANON", "the part of that which no file or shared memory backs"},
        {"CHARGE", "all that counts against a cgroup's limit"},
        {"HELD", "the charge, less the cache that the kernel can drop"},
        {"GROWTH", "of ANON and SWAP, or of HELD; known after six refreshes"},
        {"FULL-IN", "at this pace; only for growth that has lasted"},
        {"ROOM LIMIT", "of a cgroup, an rlimit or the host: whichever comes first"},
        {"KILLS", "processes that the kernel has killed for want of memory"},
    };
    struct area area = {.look = &screen->look, .bottom = height, .width = width};

    screen->selected = NULL;
    if (width < SMALLEST_WIDTH || height < SMALLEST_HEIGHT) {
        area_paragraph(&area, STYLE_PLAIN, "The window is too small. Enlarge it, or q quits.",
                       height);
        return;
    }
    if (screen->helping) {
        area_help(&area, help, ARRAY_SIZE(help), &screen->help);
        return;
    }
    draw_footer(screen, &area);
    draw_title(screen, &area);
    draw_host(screen->shown, &area);
    draw_alert(screen->shown, &area);
    draw_tabs(screen, &area);
    draw_list(screen, &area);
}
