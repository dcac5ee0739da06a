/* What stands above every pane: the target, its trends, whatever needs attention, and the tabs. */
#include "nmtbpf/check.h"
#include "nmtbpf/history.h"
#include "nmtbpf/jit_summary.h"
#include "view.h"

#include <inttypes.h>

#define TREND_WINDOW_MS 10000
#define RATE_WINDOW_MS 2000
#define LONGEST_TREND 60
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
    AUTO_FREE char *facts = mem_printf(
        "  %s%s%s%s%s  %s ", target->runtime ? target->runtime : "", target->runtime ? "  " : "",
        target->allocator ? target->allocator : "", target->allocator ? "  " : "", report->mode,
        clock_text(report->duration_ms).text);

    pen_printf(&pen, STYLE_TITLE, " nmtbpf  %" PRId64 "  ", target->pid);
    pen_left(&pen, STYLE_TITLE, MAX(pen.end - pen.x - text_columns(pen.look, facts), 0),
             target->command);
    pen_text(&pen, STYLE_TITLE, facts);
}

static int64_t rate_of(const struct history *history, const int64_t *figures, int64_t window_ms)
{
    return figures ? history_rate(history, figures, window_ms) : FIGURE_UNKNOWN;
}

/* Leaves the pen where the row's other figures go. */
static struct pen draw_gauge(const struct view *view, struct area *area, const char *name,
                             int64_t bytes, const int64_t *trend)
{
    const struct history *history = view->shown->history;
    int64_t rate = rate_of(history, trend, TREND_WINDOW_MS);
    int trend_width = MIN(MAX(area->width - 62, 8), LONGEST_TREND);
    struct pen pen = area_take_top(area);
    char text[32] = "";

    pen_left(&pen, STYLE_LABEL, 7, name);
    pen_right(&pen, STYLE_STRONG, 10, bytes_figure(bytes, false).text);
    pen.x++;
    pen_sparkline(&pen, trend_width, trend, trend && history ? history->point_count : 0);
    if (rate != FIGURE_UNKNOWN && !view->shown->target.exited)
        snprintf(text, sizeof(text), rate ? "%s/s" : "steady", change_figure(rate, false).text);
    pen_right(&pen, rate > 0 ? STYLE_GROWTH : rate ? STYLE_GOOD : STYLE_FAINT, 13, text);
    pen.x += 2;
    return pen;
}

static void draw_gauges(const struct view *view, struct area *area)
{
    static const struct history none;
    const struct report *report = view->shown;
    const struct history *history = report->history ? report->history : &none;
    int64_t calls = rate_of(history, history->allocated_count, RATE_WINDOW_MS);
    int64_t bytes = rate_of(history, history->allocated_bytes, RATE_WINDOW_MS);
    struct pen pen =
        draw_gauge(view, area, " RSS", report->total.resident_bytes, history->resident_bytes);

    pen_text(&pen, STYLE_LABEL, "peak ");
    pen_text(&pen, STYLE_PLAIN, bytes_figure(report->total.peak_resident_bytes, false).text);
    pen = draw_gauge(view, area, " malloc", report->total.malloc.live_bytes,
                     history->malloc_live_bytes);
    if (report->total.malloc.live_bytes == FIGURE_UNKNOWN) {
        pen_text(&pen, STYLE_FAINT, "calls are not traced");
    } else if (calls != FIGURE_UNKNOWN && !report->target.exited) {
        pen_text(&pen, STYLE_PLAIN, count_figure(calls, true).text);
        pen_text(&pen, STYLE_LABEL, " allocs/s  ");
        pen_printf(&pen, STYLE_PLAIN, "%s/s", bytes > 0 ? size_text(bytes).text : "0 B");
    }
    if (!report->jit)
        return;
    pen = area_take_top(area);
    pen_left(&pen, STYLE_LABEL, 7, " JIT");
    pen_right(&pen, STYLE_STRONG, 10, bytes_figure(report->jit->code_bytes, false).text);
    pen_printf(&pen, STYLE_PLAIN, " of %s code in %s entries", report->jit->runtime,
               count_figure(report->jit->entries, false).text);
}

static void draw_alert(struct area *area, enum style style, const char *badge, const char *text)
{
    struct pen pen = area_take_top(area);

    pen_printf(&pen, style, " %s ", badge);
    pen_text(&pen, STYLE_PLAIN, text);
}

static void draw_ending(const struct view *view, struct area *area)
{
    const struct report_target *target = &view->latest->target;
    struct pen pen = area_take_top(area);

    if (!target->exited)
        pen_text(&pen, STYLE_BADGE, " Detached.");
    else if (target->signal != FIGURE_UNKNOWN)
        pen_printf(&pen, STYLE_BADGE, " The target was killed by signal %" PRId64 ".",
                   target->signal);
    else if (target->exit_code != FIGURE_UNKNOWN)
        pen_printf(&pen, STYLE_BADGE, " The target exited with code %" PRId64 ".",
                   target->exit_code);
    else
        pen_text(&pen, STYLE_BADGE, " The target exited.");
    pen_text(&pen, STYLE_BADGE,
             view->paused ? " p shows its last moment." : " This was its last moment. q quits.");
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

        draw_alert(&alerts, STYLE_WARNING, "LOSS", text);
    }
    if (is_over_limit(report))
        draw_alert(&alerts, STYLE_ALERT, "OVER LIMIT", "Findings has the details.");
    int kept_for_warning = report->warnings.count && area_height(&alerts) > 1;
    unsigned kinds_shown = 0;

    vec_for_each (finding, &report->findings) {
        if (!(kinds_shown & 1U << finding->kind) && area_height(&alerts) > kept_for_warning)
            draw_alert(&alerts, STYLE_ALERT, finding_badge(finding), finding->text);
        kinds_shown |= 1U << finding->kind;
    }
    for (size_t i = 0; i < MIN(report->warnings.count, 2); i++)
        draw_alert(&alerts, STYLE_WARNING, "WARNING", report->warnings.items[i]);
    area->top = alerts.top;
}

/* At the right end of the row, over the tabs if it must not be missed. */
static void draw_state(const struct view *view, struct pen *pen)
{
    char state[80];

    if (view->paused || view->shown->estimated) {
        pen->x = pen->end - snprintf(state, sizeof(state), "%s%s ", view->paused ? " PAUSED" : "",
                                     view->shown->estimated ? " ESTIMATED" : "");
        pen_text(pen, STYLE_BADGE, state);
        return;
    }
    bool of_malloc = view->measures_malloc && view->tab == TAB_CATEGORIES;
    int length = snprintf(state, sizeof(state), "%s since %s ", of_malloc ? "malloc" : "change",
                          clock_text(view->baseline->duration_ms).text);

    if (view->tab <= TAB_SITES && pen->end - pen->x >= length)
        pen_right(pen, of_malloc ? STYLE_WARNING : STYLE_FAINT, pen->end - pen->x, state);
}

static void draw_tabs(const struct view *view, struct area *area)
{
    static const char *const names[TAB_COUNT] = {"Categories", "Sites", "Findings", "Heap", "JIT"};
    const struct report *report = view->shown;
    size_t news = report->findings.count + report->warnings.count + !report->complete;
    struct pen pen = area_take_top(area);

    for (enum tab tab = 0; tab < TAB_COUNT; tab++) {
        bool noisy = tab == TAB_FINDINGS && news;
        enum style style = tab == view->tab ? STYLE_TITLE : noisy ? STYLE_WARNING : STYLE_PLAIN;

        if (!view_has_tab(view, tab))
            continue;
        pen_printf(&pen, tab == view->tab ? style : STYLE_FAINT, " %d ", tab + 1);
        pen_printf(&pen, style, noisy ? "%s (%zu) " : "%s ", names[tab], news);
    }
    draw_state(view, &pen);
}

void draw_header(const struct view *view, struct area *area)
{
    draw_title(view, area);
    draw_gauges(view, area);
    if (view->ended)
        draw_ending(view, area);
    draw_alerts(view, area);
    draw_tabs(view, area);
}
