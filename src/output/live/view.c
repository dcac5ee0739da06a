#include "view.h"

#include <stdarg.h>

#define NOTE_MS 4000
#define SMALLEST_WIDTH 40
#define SMALLEST_HEIGHT 10

static void release_sheet(struct sheet *sheet)
{
    vec_free(&sheet->list.rows);
}

void view_release(struct view *view)
{
    report_release(view->latest);
    report_release(view->shown);
    report_release(view->baseline);
    report_release(view->objects_baseline);
    report_release(view->grid_report);
    heat_grid_release(&view->grid);
    table_release(&view->baseline_sites);
    free(view->memos);
    vec_for_each (step, &view->steps)
        free(*step);
    vec_free(&view->steps);
    release_sheet(&view->categories);
    release_sheet(&view->sites);
    free(view->site_category);
    free(view->parts_category);
    free((char *)view->objects.holder);
}

void view_receive(struct view *view, struct report *report)
{
    report_release(view->latest);
    view->latest = report;
    view_set_paused(view, view->paused);
    if (!view->baseline)
        view_set_baseline(view);
}

void view_set_paused(struct view *view, bool paused)
{
    view->paused = paused;
    if (paused)
        return;
    report_release(view->shown);
    view->shown = report_retain(view->latest);
    view->selection = (struct selection){0};
    if (!view->objects_baseline && view->shown->objects)
        view->objects_baseline = report_retain(view->shown);
}

void view_set_baseline(struct view *view)
{
    report_release(view->baseline);
    view->baseline = report_retain(view->shown);
    report_release(view->objects_baseline);
    view->objects_baseline = view->shown->objects ? report_retain(view->shown) : NULL;
    table_release(&view->baseline_sites);
    view->baseline_sites = (struct table){0};
    view->memo_count = 0;
}

bool view_has_tab(const struct view *view, enum tab tab)
{
    return (tab != TAB_OUTSIDE || view->shown->outside_rss) &&
           (tab != TAB_OBJECTS || view->shown->objects) && (tab != TAB_JIT || view->shown->jit) &&
           (tab != TAB_CGROUP || view->shown->cgroup);
}

bool view_lists_parts(const struct view *view)
{
    return view->tab == TAB_CATEGORIES && view->parts_category;
}

bool view_lists_types(const struct view *view)
{
    return view->tab == TAB_OBJECTS && view->objects.kind != OBJECTS_HOLDERS;
}

void view_open_objects(struct view *view, struct object_place place)
{
    free((char *)view->objects.holder);
    view->objects =
        (struct object_place){place.kind, place.holder ? mem_strdup(place.holder) : NULL};
    view->types = (struct scroller){0};
    view->tab = TAB_OBJECTS;
}

struct scroller *view_objects_scroller(struct view *view)
{
    return view_lists_types(view) ? &view->types : &view->holders;
}

struct sheet *view_sheet(struct view *view)
{
    if (view->helping || view->in_stack || view_lists_parts(view))
        return NULL;
    return view->tab == TAB_CATEGORIES ? &view->categories
           : view->tab == TAB_SITES    ? &view->sites
                                       : NULL;
}

void view_note(struct view *view, bool bad, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(view->note, sizeof(view->note), format, args);
    va_end(args);
    view->note_is_bad = bad;
    view->note_until_ms = bad ? INT64_MAX : now_ms() + NOTE_MS;
}

void view_draw(struct view *view, int width, int height)
{
    static void (*const tabs[TAB_COUNT])(struct view *, struct area *) = {
        [TAB_CATEGORIES] = draw_categories, [TAB_SITES] = draw_sites,
        [TAB_FINDINGS] = draw_findings,     [TAB_HEAP] = draw_heap,
        [TAB_CGROUP] = draw_cgroup,         [TAB_JIT] = draw_jit,
        [TAB_OUTSIDE] = draw_outside,       [TAB_OBJECTS] = draw_objects,
    };
    struct area area = {.look = &view->look, .bottom = height, .width = width};

    view->selection = (struct selection){0};
    if (now_ms() >= view->note_until_ms)
        view->note[0] = '\0';
    if (width < SMALLEST_WIDTH || height < SMALLEST_HEIGHT) {
        area_paragraph(&area, STYLE_PLAIN, "The window is too small. Enlarge it, or q quits.",
                       height);
        return;
    }
    if (!view->shown) {
        draw_progress(view, &area);
        return;
    }
    if (!view_has_tab(view, view->tab))
        view->tab = TAB_CATEGORIES;
    draw_footer(view, &area);
    if (!view->helping)
        draw_header(view, &area);
    view->page_rows = MAX(area_height(&area) - 2, 1);
    (view->helping            ? draw_help
     : view->in_stack         ? draw_stack
     : view_lists_parts(view) ? draw_row_parts
                              : tabs[view->tab])(view, &area);
}
