/* Findings, exceeded limits, losses and warnings, in full. */
#include "../wording.h"
#include "nmtbpf/model/check.h"
#include "view.h"

#include <inttypes.h>

#define BADGE_WIDTH 14

struct item {
    const char *badge, *text;
    enum style style;
    const struct site *site;
};

typedef VEC(struct item) items;

struct size_text finding_badge(const struct finding *finding)
{
    return capitals_text(KIND_NAME(finding_kinds, finding), SIZE_MAX);
}

const struct finding *finding_of_site(const struct report *report, const struct site *site)
{
    vec_for_each (finding, &report->findings) {
        if (finding->site == site - report->sites.items)
            return finding;
        for (size_t i = 0; i < finding->site_count; i++) {
            if (finding->sites[i] == site - report->sites.items)
                return finding;
        }
    }
    return NULL;
}

char *losses_text(const struct report *report)
{
    char *text = mem_strdup("Events were lost, so figures may be wrong");

    vec_for_each (loss, &report->losses) {
        AUTO_FREE char *before = text;

        text = mem_printf("%s%s %s %s", before, loss == report->losses.items ? ":" : ",",
                          count_figure(loss->count, false).text, loss->cause);
    }
    return text;
}

static void add_limits(items *all, const struct check_result *check, struct arena *arena)
{
    for (size_t i = 0; check && i < check->item_count; i++) {
        const struct check_item *limit = &check->items[i];
        struct size_text actual = strcmp(limit->unit, "count") == 0
                                      ? marked_count(limit->actual, limit->estimated, false)
                                      : marked_bytes(limit->actual, limit->estimated);

        if (limit->status == CHECK_PASS)
            continue;
        const char *text = arena_printf(
            arena, "%s %s is %s; the limit is %s. %s", limit->category ? limit->category : "Total",
            limit->key, actual.text, limit->limit, limit->reason ? limit->reason : "");

        vec_push(all, (struct item){limit->status == CHECK_FAIL ? "OVER LIMIT" : "NOT JUDGED", text,
                                    STYLE_ALERT, NULL});
    }
}

static void collect(items *all, const struct report *report, struct arena *arena)
{
    vec_for_each (finding, &report->findings) {
        bool has_site = (uint64_t)finding->site < report->sites.count;
        const char *text =
            arena_printf(arena, "%s%s", finding->text, finding_since_text(report, finding).text);

        if (finding->advice)
            text = arena_printf(arena, "%s%s %s", text,
                                text[0] && strchr(text, 0)[-1] == '.' ? "" : ".", finding->advice);
        vec_push(all,
                 (struct item){arena_strdup(arena, finding_badge(finding).text), text, STYLE_ALERT,
                               has_site ? &report->sites.items[finding->site] : NULL});
    }
    add_limits(all, report->check, arena);
    if (!report->complete) {
        AUTO_FREE char *text = losses_text(report);

        vec_push(all, (struct item){"LOSS", arena_strdup(arena, text), STYLE_WARNING, NULL});
    }
    if (report->estimated)
        vec_push(all, (struct item){"ESTIMATED", arena_strdup(arena, estimate_text(report).text),
                                    STYLE_WARNING, NULL});
    vec_for_each (warning, &report->warnings)
        vec_push(all, (struct item){"WARNING", *warning, STYLE_WARNING, NULL});
    vec_for_each (past, &report->past_findings)
        vec_push(all,
                 (struct item){"PAST",
                               arena_printf(arena, "%s, %s: %s",
                                            capitals_text(KIND_NAME(finding_kinds, past), 1).text,
                                            past_finding_text(report, past).text, past->text),
                               STYLE_FAINT, NULL});
}

/* With the blank one after it. */
static int item_rows(const struct view *view, const struct item *item, int width)
{
    return MAX(text_rows(&view->look, item->text, width - BADGE_WIDTH - 2), 1) + 1;
}

static void draw_item(const struct view *view, const struct item *item, struct area *area,
                      size_t position)
{
    struct pen pen = row_pen(area, &view->findings, position);

    pen_left(&pen, item->style, BADGE_WIDTH, item->badge);
    pen_wrap(&pen, area, STYLE_PLAIN, item->text, INT_MAX,
             KEY_OF_STEP((int)position - (int)view->findings.cursor));
    area_take_top(area);
}

/* Items differ in height, so the window is found by measuring back from the cursor. */
static void settle(struct view *view, const items *all, const struct area *area)
{
    struct scroller *scroller = &view->findings;
    size_t first = scroller->first, fitting = 0;
    int rows = -1;

    scroller_settle(scroller, all->count, all->count);
    for (; fitting <= scroller->cursor; fitting++) {
        rows += item_rows(view, &all->items[scroller->cursor - fitting], area->width);
        if (rows > area_height(area))
            break;
    }
    scroller->first = MIN(MAX(first, scroller->cursor + 1 - fitting), scroller->cursor);
}

void draw_findings(struct view *view, struct area *area)
{
    struct arena arena = {0};
    items all = {0};
    struct pen pen = area_take_top(area);

    pen_text(&pen, STYLE_HEADING, " FINDINGS AND WARNINGS");
    pen_finish(&pen, STYLE_HEADING);
    collect(&all, view->shown, &arena);
    if (all.count) {
        settle(view, &all, area);
        view->selection.site = all.items[view->findings.cursor].site;
    } else {
        area_paragraph(area, STYLE_FAINT,
                       "Nothing so far. A site that keeps growing, or a heap that holds on to free "
                       "memory, will appear here.",
                       3);
    }
    for (size_t i = view->findings.first; i < all.count && area_height(area); i++)
        draw_item(view, &all.items[i], area, i);
    vec_free(&all);
    arena_release(&arena);
}
