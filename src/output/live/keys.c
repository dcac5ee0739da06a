/* What each key does. */
#include "curses_wide.h"
#include "nmtbpf/model/baseline.h"
#include "nmtbpf/model/objects.h"
#include "view.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <time.h>

static void filter_changed(struct view *view, struct sheet *sheet)
{
    sheet->list.scroller = (struct scroller){0};
    view->memo_count = 0;
}

static void press_in_filter(struct view *view, struct sheet *sheet, int key)
{
    if (key_is_enter(key) || key == ESCAPE)
        view->prompt = PROMPT_NONE;
    if (key_is_enter(key))
        return;
    key_edit(key == ESCAPE ? CONTROL('u') : key, sheet->filter);
    filter_changed(view, sheet);
}

static void save(struct view *view)
{
    struct report *report =
        view->process ? report_with_baseline(
                            view->shown, baseline_create(view->baseline, view->objects_baseline))
                      : report_with_baseline(view->whole, view_whole_baseline(view));
    struct error err;

    view->prompt = PROMPT_NONE;
    if (view->callbacks.save(view->callbacks.context, report, view->path, &err) < 0)
        view_note(view, true, "Not saved: %s", err.text);
    else
        view_note(view, false, "Saved %s", view->path);
    report_release(report);
}

static void ask_for_path(struct view *view)
{
    time_t now = time(NULL);
    struct tm local;
    char stamp[16] = "";

    if (localtime_r(&now, &local))
        strftime(stamp, sizeof(stamp), "%H%M%S", &local);
    snprintf(view->path, sizeof(view->path), "nmtbpf-%" PRId64 "-%s.json", view->shown->target.pid,
             stamp);
    view->path_is_suggested = true;
    view->prompt = PROMPT_SAVE;
}

static void press_in_path(struct view *view, int key)
{
    struct stat existing;

    if (key == ESCAPE || (key_is_enter(key) && !view->path[0])) {
        view->prompt = PROMPT_NONE;
    } else if (!key_is_enter(key)) {
        if (view->path_is_suggested && !key_is_backspace(key) && key >= ' ' && key <= UCHAR_MAX)
            view->path[0] = '\0';
        view->path_is_suggested = false;
        key_edit(key, view->path);
    } else if (lstat(view->path, &existing) == 0 && !S_ISDIR(existing.st_mode)) {
        view->prompt = PROMPT_REPLACE;
    } else {
        save(view);
    }
}

static struct scroller *scroller_on_screen(struct view *view)
{
    struct scroller *const tabs[TAB_COUNT] = {
        [TAB_PROCESSES] = &view->processes.list.scroller,
        [TAB_CATEGORIES] = view->parts_category ? &view->parts : &view->categories.list.scroller,
        [TAB_SITES] = &view->sites.list.scroller,
        [TAB_FINDINGS] = &view->findings,
        [TAB_HEAP] = &view->heaps,
        [TAB_CGROUP] = &view->cgroup,
        [TAB_JIT] = &view->jit,
        [TAB_OUTSIDE] = &view->outside,
        [TAB_OBJECTS] = view_objects_scroller(view),
    };

    return view->helping ? &view->help : view->in_stack ? &view->stack : tabs[view->tab];
}

/* `category` is NULL for all sites. */
static void list_sites(struct view *view, const char *category)
{
    if (category || view->site_category) {
        free(view->site_category);
        view->site_category = category ? mem_strdup(category) : NULL;
        view->sites.filter[0] = '\0';
        filter_changed(view, &view->sites);
    }
    view->tab = TAB_SITES;
}

/* `category` is NULL for the list of categories. */
static void list_parts(struct view *view, const char *category)
{
    free(view->parts_category);
    view->parts_category = category ? mem_strdup(category) : NULL;
    view->parts = (struct scroller){0};
}

static void open_selection(struct view *view)
{
    if (view->selection.process) {
        view_open_process(view, view->selection.process);
    } else if (view->selection.objects.kind != OBJECTS_HOLDERS ||
               (view->selection.category &&
                category_opens_into_objects(view->shown, view->selection.category))) {
        view_open_objects(view, view->selection.objects);
    } else if (view->selection.category && !view->parts_category &&
               category_has_parts(view->shown, view->selection.category)) {
        list_parts(view, view->selection.category);
    } else if (view->selection.category) {
        list_sites(view, view->selection.category);
    } else if (view->selection.site) {
        view->stack_site_id = view->selection.site->id;
        view->stack = (struct scroller){0};
        view->in_stack = true;
    }
}

static void go_back(struct view *view, int key)
{
    struct sheet *sheet = view_sheet(view);

    if (view->in_stack)
        view->in_stack = false;
    else if (key == ESCAPE && sheet && sheet->filter[0])
        press_in_filter(view, sheet, ESCAPE);
    else if (view_lists_parts(view))
        list_parts(view, NULL);
    else if (view_lists_types(view))
        view_open_objects(view, (struct object_place){0});
    else if (view->tab == TAB_CATEGORIES && view->process)
        view_open_process(view, 0);
    else if (report_is_family(view->shown) && (view->tab != TAB_SITES || !view->site_category))
        view->tab = TAB_PROCESSES;
    else
        view->tab = TAB_CATEGORIES;
}

static void switch_tab(struct view *view, enum tab tab)
{
    list_parts(view, NULL);
    view->in_stack = false;
    view->tab = tab;
    if (tab == TAB_SITES)
        list_sites(view, NULL);
    else if (tab == TAB_OBJECTS)
        view_open_objects(view, (struct object_place){0});
}

static void choose_tab(struct view *view, int key)
{
    for (enum tab tab = 0; tab < TAB_COUNT; tab++) {
        if (view_has_tab(view, tab) && view_tab_key(view, tab) == key)
            switch_tab(view, tab);
    }
}

static void cycle_tabs(struct view *view, int direction)
{
    enum tab tab = view->tab;

    do
        tab = (enum tab)(((int)tab + TAB_COUNT + direction) % TAB_COUNT);
    while (!view_has_tab(view, tab));
    switch_tab(view, tab);
}

static void press_in_sheet(struct view *view, struct sheet *sheet, int key)
{
    if (key_sort(key, &sheet->order, sheet->sortable))
        sheet->list.scroller = (struct scroller){0};
    else if (key_is_filter(key))
        view->prompt = PROMPT_FILTER;
}

static void press_in_pane(struct view *view, int key)
{
    struct sheet *sheet = view_sheet(view);

    /* A click on the selected row opens it. */
    if (key_is_enter(key) || key == KEY_RIGHT || key == KEY_OF_STEP(0)) {
        open_selection(view);
    } else if (key == ESCAPE || key == KEY_LEFT || key_is_backspace(key)) {
        go_back(view, key);
    } else if (key == '\t' || key == KEY_BTAB) {
        cycle_tabs(view, key == '\t' ? 1 : -1);
    } else if (key >= '1' && key < '1' + TAB_COUNT) {
        choose_tab(view, key);
    } else if (key_is_help(key)) {
        view->helping = true;
    } else if (key == 'p' || key == ' ') {
        view_set_paused(view, !view->paused);
    } else if (key == 'b') {
        view_set_baseline(view);
        view->has_own_baseline = true;
        view_note(view, false, "Baseline set: CHANGE counts from now.");
    } else if (key == 'm') {
        view->measures_malloc = !view->measures_malloc;
        view_note(view, false, "The categories' PEAK, CHANGE and TREND now show %s.",
                  view->measures_malloc           ? "live malloc bytes"
                  : report_is_family(view->shown) ? "Pss"
                                                  : "resident bytes");
    } else if (key == 'w' || key == KEY_F(2)) {
        ask_for_path(view);
    } else if (sheet) {
        press_in_sheet(view, sheet, key);
    }
}

void view_press(struct view *view, int key)
{
    bool quits = key_quits(key, view->prompt || view->helping);
    int64_t step = key_step(key, view->page_rows, view->prompt);

    view->note[0] = '\0';
    view->quitting |= quits;
    if (quits || !view->shown)
        return;
    if (step)
        scroller_on_screen(view)->step += step;
    else if (view->helping)
        view->helping = false;
    else if (view->prompt == PROMPT_FILTER)
        press_in_filter(view, view_sheet(view), key);
    else if (view->prompt == PROMPT_SAVE)
        press_in_path(view, key);
    else if (view->prompt == PROMPT_REPLACE && (key == 'y' || key == 'Y'))
        save(view);
    else if (view->prompt == PROMPT_REPLACE)
        view->prompt = PROMPT_SAVE;
    else
        press_in_pane(view, key);
}
