/* The list of a family's processes. */
#include "nmtbpf/model/processes.h"
#include "../wording.h"
#include "nmtbpf/model/history.h"
#include "nmtbpf/model/set_summary.h"
#include "view.h"

#include <inttypes.h>

enum {
    PSS,
    PRIVATE,
    RESIDENT,
    PEAK,
    MALLOC,
    CHANGE,
    AGE,
    PID,
};

static const struct column titles[PID] = {
    [PSS] = {"PSS", FIGURE_BYTES, 0},        [PRIVATE] = {"PRIVATE", FIGURE_BYTES, 50},
    [RESIDENT] = {"RSS", FIGURE_BYTES, 66},  [PEAK] = {"PEAK", FIGURE_BYTES, 72},
    [MALLOC] = {"MALLOC", FIGURE_BYTES, 78}, [CHANGE] = {"CHANGE", FIGURE_CHANGE, 58},
    [AGE] = {"AGE", FIGURE_AGE, 96},
};

#define PID_WIDTH 7
#define MOST_DETAIL_ROWS 2
#define TREND_NEEDS_WIDTH 140
#define TREND_WIDTH 16

struct member {
    uint64_t id;
    int64_t figures[PID + 1];
    const char *command;
    const struct report *report; /* NULL if it is not tracked, */
    const char *reason;          /* for this reason */
};

typedef VEC(struct member) member_list;

uint64_t process_id(const struct report *process)
{
    const struct report_target *target = &process->target;

    return hash_text(hash_text((uint64_t)target->pid, target->program), process->started_at) | 1;
}

/* Of a process that is younger than the baseline, the first that is known. */
static int64_t resident_at_baseline(const struct view *view, const struct report *process)
{
    const struct report *old = table_get(&view->baseline_processes, process_id(process));
    const struct history *history = process->history;

    if (old)
        return old->total.resident_bytes;
    return history && history->point_count ? history->resident_bytes[0] : FIGURE_UNKNOWN;
}

static struct member tracked_member(const struct view *view, const struct report *process)
{
    const struct usage *total = &process->total;
    struct member member = {
        .id = process_id(process),
        .figures = {[PSS] = total->pss_bytes,
                    [PRIVATE] = total->private_bytes,
                    [RESIDENT] = total->resident_bytes,
                    [PEAK] = total->peak_resident_bytes,
                    [MALLOC] = total->malloc.live_bytes,
                    [CHANGE] =
                        figure_subtract(total->resident_bytes, resident_at_baseline(view, process)),
                    [AGE] = process->duration_ms,
                    [PID] = process->target.pid},
        .command = process->target.command ?: "",
        .report = process,
    };

    for (int i = 0; process->target.exited && i < AGE; i++)
        member.figures[i] = i == PEAK ? member.figures[i] : FIGURE_UNKNOWN;
    return member;
}

static struct member untracked_member(const struct untracked_process *process)
{
    struct member member = {.id = (uint64_t)process->pid << 1,
                            .command = process->program ?: "",
                            .reason = process->reason ?: ""};

    for (int i = 0; i < PID; i++)
        member.figures[i] = FIGURE_UNKNOWN;
    member.figures[RESIDENT] = process->resident_bytes;
    member.figures[PID] = process->pid;
    return member;
}

static member_list list_members(const struct view *view)
{
    struct process_list processes = report_processes(view->whole);
    const struct set_summary *set = view->whole->set;
    member_list members = {0};

    vec_for_each (process, &processes)
        vec_push(&members, tracked_member(view, *process));
    for (size_t i = 0; set && i < set->listed_count; i++)
        vec_push(&members, untracked_member(&set->untracked[i]));
    vec_free(&processes);
    return members;
}

/* One word on what is special about it, or none. */
static struct size_text badge_of(const struct member *member, enum style *style)
{
    const struct report *process = member->report;

    *style = STYLE_WARNING;
    if (!process)
        return (struct size_text){"UNTRACKED"};
    *style = STYLE_ALERT;
    if (process->target.oom_killed)
        return (struct size_text){"OOM"};
    if (!process->target.exited && process->findings.count)
        return finding_badge(&process->findings.items[0]);
    *style = STYLE_FAINT;
    return process->target.exited ? (struct size_text){"ended"} : (struct size_text){""};
}

static bool matches(const struct member *member, const char *filter)
{
    enum style style;
    char pid[24];

    if (!*filter)
        return true;
    snprintf(pid, sizeof(pid), "%" PRId64, member->figures[PID]);
    return starts_with(pid, filter) || strcasestr(member->command, filter) ||
           strcasestr(badge_of(member, &style).text, filter);
}

/* Among those with no figure, the untracked come first, and then the ended, the youngest first. */
static int64_t key_of(const struct sheet *sheet, const struct member *member, size_t index)
{
    int64_t figure = member->figures[sheet->order.column];

    if (figure == FIGURE_UNKNOWN)
        return FIGURE_UNKNOWN + (int64_t)index;
    return sheet_key(sheet, sheet->order.column == PID ? -figure : figure);
}

const char *short_command(const char *command)
{
    const char *slash = *command == '/' ? memrchr(command, '/', strcspn(command, " ")) : NULL;

    return slash ? slash + 1 : command;
}

static void draw_row(struct pen *pen, const struct columns *columns, const struct member *member)
{
    const struct report *process = member->report;
    bool runs = process && !process->target.exited;
    enum style style;
    struct size_text badge = badge_of(member, &style);

    pen_printf(pen, runs ? STYLE_PLAIN : STYLE_FAINT, "%*" PRId64, PID_WIDTH, member->figures[PID]);
    columns_draw_figures(pen, columns, member->figures, (process && process->estimated) << MALLOC);
    pen_text(pen, STYLE_PLAIN, "  ");
    if (columns->screen_width >= TREND_NEEDS_WIDTH) {
        const struct history *history = runs ? process->history : NULL;
        struct pen trend = *pen;

        /* In the cursor's colours, a rise would look like a fall. */
        trend.only = 0;
        pen_sparkline(&trend, TREND_WIDTH, history ? history->resident_bytes : NULL,
                      history && history->resident_bytes ? history->point_count : 0);
        pen->x = trend.x + 1;
    }
    if (badge.text[0])
        pen_printf(pen, style, "%s ", badge.text);
    pen_text(pen, runs ? STYLE_PLAIN : STYLE_FAINT, short_command(member->command));
}

static void draw_titles(const struct sheet *sheet, struct area *area, const struct columns *columns)
{
    struct pen pen = area_take_top(area);
    bool by_pid = sheet->order.column == PID;
    char title[16];

    snprintf(title, sizeof(title), "%sPID", by_pid ? sort_arrow(&pen, !sheet->order.reversed) : "");
    pen_right(&pen, by_pid ? STYLE_SELECTED : STYLE_HEADING, 1 + PID_WIDTH, title);
    pen_mark(&pen, 0, KEY_OF_COLUMN(PID));
    columns_draw_titles(&pen, columns);
    pen_text(&pen, STYLE_HEADING, "  ");
    if (area->width >= TREND_NEEDS_WIDTH)
        pen_left(&pen, STYLE_HEADING, TREND_WIDTH + 1, "TREND");
    pen_text(&pen, STYLE_HEADING, "COMMAND");
    pen_finish(&pen, STYLE_HEADING);
}

/* What the selected row has no room for, and where it is in the list. */
static void draw_detail(struct area *area, const struct list *list, const struct member *member)
{
    const struct report *process = member->report;
    struct pen pen = area_take_top(area);
    AUTO_FREE char *text =
        !process ? mem_printf("Not tracked: %s", member->reason)
        : process->target.exited
            ? mem_printf("%s: %s", ending_text(&process->target).text, member->command)
            : mem_strdup(member->command);

    pen_printf(&pen, STYLE_LABEL, " %zu/%zu  ", list->scroller.cursor + 1, list->rows.count);
    pen_wrap(&pen, area, process ? STYLE_FAINT : STYLE_WARNING, text, INT_MAX, NO_KEY);
}

void draw_processes(struct view *view, struct area *area)
{
    struct sheet *sheet = &view->processes;
    struct list *list = &sheet->list;
    struct columns columns = sheet_columns(sheet, titles, PID, 0, area->width);
    member_list members = list_members(view);

    sheet->sortable |= 1U << PID;
    list->rows.count = 0;
    for (size_t i = 0; i < members.count; i++) {
        const struct member *member = &members.items[i];

        if (matches(member, sheet->filter))
            vec_push(&list->rows, (struct row){key_of(sheet, member, i), member->id, i});
    }
    draw_titles(sheet, area, &columns);
    struct area detail = area_split_bottom(area, MIN(area_height(area) / 4, MOST_DETAIL_ROWS));
    size_t end = list_arrange(list, (size_t)area_height(area));

    for (size_t i = list->scroller.first; i < MIN(end, members.count); i++) {
        const struct member *member = &members.items[list->rows.items[i].index];
        struct pen pen = row_pen(area, &list->scroller, i);

        draw_row(&pen, &columns, member);
        if (i != list->scroller.cursor)
            continue;
        view->selection.process = member->report ? member->id : 0;
        draw_detail(&detail, list, member);
    }
    if (!end)
        area_paragraph(area, STYLE_FAINT, "No process matches the filter. Esc clears it.", 1);
    vec_free(&members);
}
