#include "view.h"

#include "nmtbpf/model/baseline.h"
#include "nmtbpf/model/processes.h"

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
    report_release(view->whole);
    report_release(view->whole_baseline);
    table_release(&view->baseline_processes);
    report_release(view->grid_report);
    heat_grid_release(&view->grid);
    table_release(&view->baseline_sites);
    free(view->memos);
    vec_for_each (step, &view->steps)
        free(*step);
    vec_free(&view->steps);
    release_sheet(&view->processes);
    release_sheet(&view->categories);
    release_sheet(&view->sites);
    free(view->site_category);
    free(view->parts_category);
    free((char *)view->objects.holder);
}

/* The part of `whole` that the user has chosen, with a reference; NULL if it has none such. */
static struct report *chosen_part(const struct view *view, struct report *whole)
{
    if (!view->process)
        return whole->family ? family_overview(whole) : report_retain(whole);

    struct process_list processes = report_processes(whole);
    const struct report *found = NULL;

    vec_for_each (process, &processes)
        found = process_id(*process) == view->process ? *process : found;
    vec_free(&processes);
    return found ? report_retain((struct report *)found) : NULL;
}

/* Takes the reference. */
static void count_changes_from(struct view *view, struct report *baseline)
{
    const struct report *inspected = baseline->objects ? baseline : view->shown;

    report_release(view->baseline);
    view->baseline = baseline;
    report_release(view->objects_baseline);
    view->objects_baseline = inspected->objects ? report_retain((struct report *)inspected) : NULL;
    table_release(&view->baseline_sites);
    view->baseline_sites = (struct table){0};
    view->memo_count = 0;
}

static void show_whole(struct view *view, struct report *whole)
{
    struct report *part = chosen_part(view, whole);

    report_retain(whole);
    view->process_is_gone = !part;
    if (part) {
        report_release(view->shown);
        view->shown = part;
    }
    report_release(view->whole);
    view->whole = whole;
    view->selection = (struct selection){0};
    if (!view->objects_baseline && view->shown->objects)
        view->objects_baseline = report_retain(view->shown);
}

void view_receive(struct view *view, struct report *report)
{
    report_release(view->latest);
    view->latest = report;
    view_set_paused(view, view->paused);
}

void view_set_paused(struct view *view, bool paused)
{
    view->paused = paused;
    if (paused)
        return;
    show_whole(view, view->latest);
    /* A process that gets its first child becomes a family, whose figures are not the same. */
    if (!view->baseline || (view->whole->family && !view->whole_baseline->family)) {
        view_set_baseline(view);
        view->in_stack = false;
    }
}

void view_set_baseline(struct view *view)
{
    struct process_list processes = report_processes(view->whole);

    count_changes_from(view, report_retain(view->shown));
    report_release(view->whole_baseline);
    view->whole_baseline = report_retain(view->whole);
    table_release(&view->baseline_processes);
    view->baseline_processes = (struct table){0};
    vec_for_each (process, &processes)
        table_put(&view->baseline_processes, process_id(*process), (void *)*process);
    vec_free(&processes);
}

struct report *view_whole_baseline(const struct view *view)
{
    return baseline_create(view->whole_baseline,
                           view->whole->family ? view->whole_baseline : view->objects_baseline);
}

static void forget_place(struct sheet *sheet)
{
    sheet->filter[0] = '\0';
    sheet->list.scroller = (struct scroller){0};
}

void view_open_process(struct view *view, uint64_t process)
{
    view->process = process;
    show_whole(view, view->whole);
    count_changes_from(view, chosen_part(view, view->whole_baseline) ?: report_retain(view->shown));
    forget_place(&view->categories);
    forget_place(&view->sites);
    view->findings = view->heaps = view->holders = (struct scroller){0};
    view->tab = process ? TAB_CATEGORIES : TAB_PROCESSES;
}

bool view_has_tab(const struct view *view, enum tab tab)
{
    const struct report *shown = view->shown;

    return tab != (report_is_family(shown) ? TAB_HEAP : TAB_PROCESSES) &&
           (tab != TAB_OUTSIDE || shown->outside_rss) && (tab != TAB_OBJECTS || shown->objects) &&
           (tab != TAB_JIT || shown->jit) && (tab != TAB_CGROUP || shown->cgroup);
}

int view_tab_key(const struct view *view, enum tab tab)
{
    int key = '1';

    for (enum tab before = 0; before < tab; before++)
        key += view_has_tab(view, before);
    return key;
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
    return view->tab == TAB_PROCESSES    ? &view->processes
           : view->tab == TAB_CATEGORIES ? &view->categories
           : view->tab == TAB_SITES      ? &view->sites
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
        [TAB_PROCESSES] = draw_processes,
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
