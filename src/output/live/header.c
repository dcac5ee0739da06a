/* What stands above every pane: the target, its trends, whatever needs attention, and the tabs. */
#include "../wording.h"
#include "nmtbpf/base/clock.h"
#include "nmtbpf/model/check.h"
#include "nmtbpf/model/history.h"
#include "nmtbpf/model/jit_summary.h"
#include "nmtbpf/model/set_summary.h"
#include "view.h"

#include <inttypes.h>

#define TREND_WINDOW_MS 10000
#define RATE_WINDOW_MS 2000
#define LONGEST_TREND 60
#define LONGEST_KEPT_NAME 20
#define NEAR_LIMIT_MS (10 * 60 * 1000)
#define SPINNER_STEP_MS 125

void draw_progress(const struct view *view, struct area *area)
{
    static const char *const turns[] = {"|", "/", "-", "\\"};
    int64_t elapsed = now_ms() - view->opened_ms;
    struct pen pen = area_take_top(area);

    pen_printf(&pen, STYLE_TITLE, " nmtbpf  Attaching, %" PRId64 "s", elapsed / 1000);
    pen_finish(&pen, STYLE_TITLE);
    pen = area_take_bottom(area);
    pen_text(&pen, STYLE_STRONG, " q");
    pen_text(&pen, STYLE_LABEL, " Cancel");
    area_take_top(area);
    size_t count = view->steps.count, shown = MIN(count, (size_t)area_height(area));

    for (size_t i = count - shown; i < count; i++) {
        bool done = i + 1 < count;

        pen = area_take_top(area);
        pen_printf(&pen, done ? STYLE_GOOD : STYLE_WARNING, "  %s ",
                   done ? pen_glyph(&pen, "✓", "+") : turns[elapsed / SPINNER_STEP_MS % 4]);
        pen_text(&pen, done ? STYLE_FAINT : STYLE_PLAIN, view->steps.items[i]);
    }
}

static struct size_text clock_text(int64_t ms)
{
    struct size_text out;
    int64_t seconds = MAX(ms, 0) / 1000;

    snprintf(out.text, sizeof(out.text), "%" PRId64 ":%02d:%02d", seconds / 3600,
             (int)(seconds / 60 % 60), (int)(seconds % 60));
    return out;
}

static void draw_title(const struct view *view, struct area *area)
{
    const struct report *report = view->shown;
    const struct report_target *target = &report->target;
    struct pen pen = area_take_top(area);
    const char *level = report_is_family(report) ? "family of " : view->process ? "family > " : "";
    const char *command = target->command ?: "";
    AUTO_FREE char *overhead =
        report->overhead_ppm < 0
            ? NULL
            : mem_printf("overhead %s", overhead_text(report->overhead_ppm).text);
    struct size_text clock = clock_text(report->duration_ms);
    AUTO_FREE char *taken =
        view->whole->taken_at
            ? mem_printf("at %s", time_text(view->whole->taken_at, TIME_OF_DAY).text)
            : NULL;
    const char *facts[] = {taken,        target->runtime, target->allocator,
                           report->mode, overhead,        clock.text};
    static const size_t least_needed[] = {0, 2, 1, 4};
    int width = 1;

    pen_printf(&pen, STYLE_TITLE, " nmtbpf  %s%" PRId64 "  ", level, target->pid);
    for (size_t i = 0; i < ARRAY_SIZE(facts); i++)
        width += facts[i] ? 2 + text_columns(pen.look, facts[i]) : 0;
    if (*level || text_columns(pen.look, command) > pen.end - pen.x - width)
        command = short_command(command);

    /* The program's name comes before those. */
    int name_width = (int)MIN(strcspn(command, " ") + 2, LONGEST_KEPT_NAME);

    for (size_t i = 0; i < ARRAY_SIZE(least_needed) && pen.x + name_width + width > pen.end; i++) {
        width -= facts[least_needed[i]] ? 2 + text_columns(pen.look, facts[least_needed[i]]) : 0;
        facts[least_needed[i]] = NULL;
    }
    pen_left(&pen, STYLE_TITLE, MAX(pen.end - pen.x - width, 0), command);
    for (size_t i = 0; i < ARRAY_SIZE(facts); i++) {
        if (facts[i])
            pen_printf(&pen, STYLE_TITLE, "  %s", facts[i]);
    }
    pen_finish(&pen, STYLE_TITLE);
}

static int64_t rate_of(const struct history *history, const int64_t *figures, int64_t window_ms)
{
    return figures ? history_rate(history, figures, window_ms) : FIGURE_UNKNOWN;
}

static int trend_width(const struct area *area)
{
    return MIN(MAX(area->width - 62, 8), LONGEST_TREND);
}

static void draw_rate(struct pen *pen, int64_t rate, bool estimated)
{
    struct size_text change =
        estimated ? bytes_estimate(rate, true, false) : change_figure(rate, false);
    char text[32] = "";

    if (rate != FIGURE_UNKNOWN)
        snprintf(text, sizeof(text), rate ? "%s/s" : "steady", change.text);
    pen_right(pen, rate > 0 ? STYLE_GROWTH : rate ? STYLE_GOOD : STYLE_FAINT, 13, text);
    pen->x += 2;
}

/* Leaves the pen where the row's other figures go. */
static struct pen draw_gauge(const struct view *view, struct area *area, const char *name,
                             int64_t bytes, const int64_t *trend, bool estimated)
{
    const struct history *history = view->shown->history;
    struct pen pen = area_take_top(area);

    pen_left(&pen, STYLE_LABEL, 7, name);
    pen_right(&pen, STYLE_STRONG, 10, marked_bytes(bytes, estimated).text);
    pen.x++;
    pen_sparkline(&pen, trend_width(area), trend, trend && history ? history->point_count : 0);
    draw_rate(&pen,
              view->shown->target.exited ? FIGURE_UNKNOWN
                                         : rate_of(history, trend, TREND_WINDOW_MS),
              estimated);
    return pen;
}

static void draw_resident(const struct view *view, struct area *area, const struct history *history)
{
    const struct usage *total = &view->shown->total;
    struct pen pen = draw_gauge(view, area, report_is_family(view->shown) ? " Pss" : " RSS",
                                total->resident_bytes, history->resident_bytes, false);
    const struct {
        const char *label;
        int64_t bytes;
    } others[] = {{"swap", total->swap_bytes},
                  {"hugetlb", view->shown->hugetlb_bytes},
                  {"huge pages", total->huge_page_bytes}};

    pen_text(&pen, STYLE_LABEL, "peak ");
    pen_text(&pen, STYLE_PLAIN, bytes_figure(total->peak_resident_bytes, false).text);
    for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
        struct size_text size = bytes_figure(others[i].bytes, false);

        if (others[i].bytes > 0 &&
            pen.x + (int)(strlen(others[i].label) + strlen(size.text)) + 3 <= pen.end) {
            pen_printf(&pen, STYLE_LABEL, "  %s ", others[i].label);
            pen_text(&pen, STYLE_PLAIN, size.text);
        }
    }
}

static void draw_members(const struct view *view, struct area *area)
{
    const struct family_members *members = &view->shown->members;
    const struct set_summary *set = view->whole->set;
    struct pen pen = area_take_top(area);

    pen_left(&pen, STYLE_LABEL, 8, " private");
    pen_right(&pen, STYLE_STRONG, 9, bytes_figure(view->shown->total.private_bytes, false).text);
    pen_printf(&pen, STYLE_PLAIN, " in %s process%s",
               count_figure(members->process_count, false).text,
               members->process_count == 1 ? "" : "es");
    if (set && set->untracked_count > 0)
        pen_printf(&pen, STYLE_WARNING, "  +%s untracked",
                   count_figure(set->untracked_count, false).text);
    if (members->ended_count > 0)
        pen_printf(&pen, STYLE_FAINT, "  +%s ended",
                   count_figure(members->ended_count, false).text);
}

static void draw_malloc(const struct view *view, struct area *area, const struct history *history)
{
    const struct report *report = view->shown;
    const struct malloc_usage *total = &report->total.malloc;
    int64_t calls = rate_of(history, history->allocated_count, RATE_WINDOW_MS);
    int64_t bytes = rate_of(history, history->allocated_bytes, RATE_WINDOW_MS);
    struct pen pen = draw_gauge(view, area, " malloc", total->live_bytes,
                                history->malloc_live_bytes, report->estimated);

    if (total->live_bytes == FIGURE_UNKNOWN) {
        pen_text(&pen, STYLE_FAINT, report->estimated ? "no estimate yet" : "calls are not traced");
        return;
    }
    if (total->live_margin_bytes > 0)
        pen_printf(&pen, STYLE_PLAIN, "+/-%s  ", size_text(total->live_margin_bytes).text);
    if (calls < 0 || report->target.exited)
        return;
    pen_text(&pen, STYLE_PLAIN, marked_count(calls, report->estimated, true).text);
    pen_text(&pen, STYLE_LABEL, " allocs/s");
    if (!report->estimated)
        pen_printf(&pen, STYLE_PLAIN, "  %s/s", bytes > 0 ? size_text(bytes).text : "0 B");
}

/* A meter of the charge against the limit. */
static void draw_charge(const struct cgroup_charge *cgroup, struct area *area)
{
    bool is_near = cgroup->time_to_limit_ms >= 0 && cgroup->time_to_limit_ms < NEAR_LIMIT_MS;
    struct pen pen = area_take_top(area);

    pen_left(&pen, STYLE_LABEL, 7, " cgroup");
    pen_right(&pen, STYLE_STRONG, 10, bytes_figure(cgroup->charged_bytes, false).text);
    pen.x++;
    int end = pen.x + trend_width(area);

    pen_bar(&pen, trend_width(area), cgroup->charged_bytes, cgroup->limit_bytes);
    while (pen.x < MIN(end, pen.end))
        pen_text(&pen, STYLE_FAINT, pen_glyph(&pen, "·", "."));
    draw_rate(&pen, cgroup->bytes_per_second, false);
    pen_text(&pen, STYLE_LABEL, "limit ");
    pen_text(&pen, STYLE_PLAIN, bytes_figure(cgroup->limit_bytes, false).text);
    if (cgroup->time_to_limit_ms >= 0)
        pen_printf(&pen, is_near ? STYLE_ALERT : STYLE_PLAIN, " in %s",
                   duration_text(cgroup->time_to_limit_ms).text);
}

static void draw_gauges(const struct view *view, struct area *area)
{
    static const struct history none;
    const struct report *report = view->shown;

    draw_resident(view, area, report->history ? report->history : &none);
    if (report_is_family(report))
        draw_members(view, area);
    draw_malloc(view, area, report->history ? report->history : &none);
    if (report->cgroup && report->cgroup->limit_bytes > 0)
        draw_charge(report->cgroup, area);
    draw_headroom(report, area);
    if (!report->jit)
        return;
    struct pen pen = area_take_top(area);

    pen_left(&pen, STYLE_LABEL, 7, " JIT");
    pen_right(&pen, STYLE_STRONG, 10, bytes_figure(report->jit->code_bytes, false).text);
    pen_printf(&pen, STYLE_PLAIN, " of %s code in %s entries", report->jit->runtime,
               count_figure(report->jit->entries, false).text);
}

/* A click leads to the Findings tab. */
static void draw_alert(const struct view *view, struct area *area, enum style style,
                       const char *badge, const char *text, int most_rows)
{
    struct pen pen = area_take_top(area);

    pen_printf(&pen, style, " %s ", badge);
    pen_wrap(&pen, area, STYLE_PLAIN, text, most_rows,
             view->prompt ? NO_KEY : view_tab_key(view, TAB_FINDINGS));
}

static void draw_ending(const struct view *view, struct area *area)
{
    const struct report_target *target = &view->latest->target;
    const struct report *family = view->latest->family;
    struct sentence ending = ending_text(target);
    struct pen pen = area_take_top(area);

    if (family && family->target.exited) {
        pen_text(&pen, STYLE_BADGE, " All processes have ended. Each has its last moment.");
        pen_finish(&pen, STYLE_BADGE);
        return;
    }
    if (target->exited && !family)
        pen_printf(&pen, STYLE_BADGE, " The target %s%s.",
                   starts_with(ending.text, "killed") ? "was " : "", ending.text);
    else
        pen_text(&pen, STYLE_BADGE, " Detached.");
    pen_text(&pen, STYLE_BADGE,
             view->paused ? " p shows its last moment." : " Its last moment is shown.");
    pen_finish(&pen, STYLE_BADGE);
}

/* Of a process that was stepped down to. */
static void draw_departure(const struct view *view, struct area *area)
{
    struct sentence ending = ending_text(&view->shown->target);
    struct pen pen = area_take_top(area);

    pen_printf(&pen, STYLE_BADGE, " This process %s%s. Its last moment is shown.",
               starts_with(ending.text, "killed") ? "was " : "",
               ending.text[0] ? ending.text : "is no longer tracked");
    pen_finish(&pen, STYLE_BADGE);
}

static bool is_over_limit(const struct report *report)
{
    return report->check && report->check->status == CHECK_FAIL;
}

/* The Findings tab has them all; here is the largest of each kind, as far as there is room. */
static void draw_alerts(const struct view *view, struct area *area)
{
    const struct report *report = view->shown;
    struct area alerts = *area;

    alerts.bottom = alerts.top + MIN(MAX(area_height(area) / 5, 1), 6);
    if (!report->complete) {
        AUTO_FREE char *text = losses_text(report);

        draw_alert(view, &alerts, STYLE_WARNING, "LOSS", text, 1);
    }
    if (is_over_limit(report))
        draw_alert(view, &alerts, STYLE_ALERT, "OVER LIMIT", "Findings has the details.", 1);
    int kept_for_warning = report->warnings.count && area_height(&alerts) > 1;
    unsigned kinds_shown = 0;

    vec_for_each (finding, &report->findings) {
        if (!(kinds_shown & 1U << finding->kind) && area_height(&alerts) > kept_for_warning)
            draw_alert(view, &alerts, STYLE_ALERT, finding_badge(finding).text, finding->text,
                       kinds_shown ? 1 : MIN(area_height(&alerts) - kept_for_warning, 2));
        kinds_shown |= 1U << finding->kind;
    }
    for (size_t i = 0; i < MIN(report->warnings.count, 2); i++)
        draw_alert(view, &alerts, STYLE_WARNING, "WARNING", report->warnings.items[i],
                   report->warnings.count == 1 ? 2 : 1);
    area->top = alerts.top;
}

/* What stands at the right end of the tabs' row. */
static struct size_text state_text(const struct view *view, bool briefly, enum style *style)
{
    bool of_malloc = view->measures_malloc && view->tab == TAB_CATEGORIES;
    struct size_text state = {""};

    *style = of_malloc ? STYLE_WARNING : STYLE_FAINT;
    if (view->paused || view->shown->estimated) {
        *style = STYLE_BADGE;
        snprintf(state.text, sizeof(state.text), "%s%s ", view->paused ? " PAUSED" : "",
                 view->shown->estimated ? " ESTIMATED" : "");
    } else if (of_malloc && briefly) {
        state = (struct size_text){" malloc "};
    } else if (view->tab <= TAB_SITES) {
        struct size_text clock = clock_text(view->baseline->duration_ms);

        snprintf(state.text, sizeof(state.text), "%ssince %.9s%s",
                 briefly     ? " "
                 : of_malloc ? "malloc "
                             : "change ",
                 clock.text + (briefly && starts_with(clock.text, "0:") ? 2 : 0),
                 briefly ? "" : " ");
    }
    return state;
}

static struct size_text tab_label(enum tab tab, size_t news, bool briefly)
{
    static const char *const names[TAB_COUNT][2] = {{"Processes", "Procs"},
                                                    {"Categories", "Cat"},
                                                    {"Sites"},
                                                    {"Findings", "Find"},
                                                    {"Heap"},
                                                    {"Cgroup", "Cgrp"},
                                                    {"JIT"},
                                                    {"Outside", "Out"},
                                                    {"Objects", "Obj"}};
    struct size_text label;

    snprintf(label.text, sizeof(label.text), tab == TAB_FINDINGS && news ? "%s (%zu)" : "%s",
             names[tab][briefly] ?: names[tab][0], news);
    return label;
}

static void draw_tabs(const struct view *view, struct area *area)
{
    /* Each is tried in turn, until the tabs leave room for the state. */
    static const struct {
        enum tab first_brief;
        int gap;
    } layouts[] = {{TAB_COUNT, 1}, {TAB_HEAP, 1}, {TAB_HEAP, 0}, {TAB_PROCESSES, 0}};
    const struct report *report = view->shown;
    size_t news =
        report->findings.count + report->warnings.count + !report->complete + report->estimated;
    struct pen pen = area_take_top(area);
    enum style state_style;
    struct size_text state = state_text(view, true, &state_style);
    size_t chosen = 0;

    for (; chosen + 1 < ARRAY_SIZE(layouts); chosen++) {
        size_t width = MAX(strlen(state.text), strlen(" since 00:00"));

        for (enum tab tab = 0; tab < TAB_COUNT; tab++) {
            if (view_has_tab(view, tab))
                width += strlen(" 1 ") +
                         strlen(tab_label(tab, news, tab >= layouts[chosen].first_brief).text) +
                         layouts[chosen].gap;
        }
        if (width <= (size_t)area->width)
            break;
    }
    for (enum tab tab = 0; tab < TAB_COUNT; tab++) {
        bool noisy = tab == TAB_FINDINGS && news;
        enum style style = tab == view->tab ? STYLE_TITLE : noisy ? STYLE_WARNING : STYLE_PLAIN;
        int from = pen.x, key = view_tab_key(view, tab);

        if (!view_has_tab(view, tab))
            continue;
        pen_printf(&pen, tab == view->tab ? style : STYLE_FAINT, " %c ", key);
        pen_printf(
            &pen, style, "%s%*s",
            tab_label(tab, news,
                      tab >= layouts[chosen].first_brief && (tab != view->tab || *state.text))
                .text,
            layouts[chosen].gap, "");
        pen_mark(&pen, from, view->prompt ? NO_KEY : key);
    }

    struct size_text whole = state_text(view, false, &state_style);

    state = pen.x + (int)strlen(whole.text) < pen.end ? whole : state;
    /* A badge must not be missed, so it goes over the tabs if need be. */
    if (state_style == STYLE_BADGE || pen.x + (int)strlen(state.text) <= pen.end) {
        pen.x = pen.end - (int)strlen(state.text);
        pen_text(&pen, state_style, state.text);
    }
}

void draw_header(const struct view *view, struct area *area)
{
    draw_title(view, area);
    draw_gauges(view, area);
    if (view->process && (view->process_is_gone || view->shown->target.exited))
        draw_departure(view, area);
    else if (view->ended)
        draw_ending(view, area);
    if (view->tab != TAB_FINDINGS || view->in_stack)
        draw_alerts(view, area);
    draw_tabs(view, area);
}
