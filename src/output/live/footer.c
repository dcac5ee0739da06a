/* The bottom of the screen: a prompt, a note, or the keys that work here. */
#include "controls.h"
#include "view.h"

static void draw_keys(struct view *view, struct area *area)
{
    struct hints hints = {0};

    if (view_lists_parts(view))
        hint(&hints, "Enter", "Sites");
    if (view->in_stack || view_lists_parts(view) || view_lists_types(view) ||
        (view->tab == TAB_SITES && view->site_category))
        hint(&hints, "Esc", "Back");
    else if (view->tab <= TAB_FINDINGS || view->tab == TAB_OBJECTS)
        hint(&hints, "Enter", "Open");
    else if (view->tab == TAB_HEAP && view->shown->heap_count > 1)
        hint(&hints, "Up/Down", "Other heaps");
    if (view->process && view->tab == TAB_CATEGORIES && view_sheet(view))
        hint(&hints, "Esc", "Family");
    if (view_sheet(view)) {
        hint(&hints, "s", "Sort");
        hint(&hints, "/", "Filter");
        hint(&hints, "b", "Baseline");
    }
    hint(&hints, "p", view->paused ? "Resume" : "Pause");
    hint(&hints, "w", "Save");
    if (view_sheet(view) == &view->categories)
        hint(&hints, "m",
             !view->measures_malloc          ? "Malloc"
             : report_is_family(view->shown) ? "Pss"
                                             : "RSS");
    draw_hints(area, &hints);
}

void draw_footer(struct view *view, struct area *area)
{
    const struct sheet *sheet = view_sheet(view);

    if (view->prompt == PROMPT_REPLACE) {
        struct pen pen = area_take_bottom(area);

        pen_text(&pen, STYLE_WARNING, " Replace the file that is there? (y/n)");
        pen_input(&pen, "File", view->path, STYLE_PLAIN);
    } else if (view->prompt == PROMPT_SAVE) {
        draw_typing(area, "Save as", view->path,
                    view->path_is_suggested ? STYLE_SELECTED : STYLE_STRONG, "Save");
    } else if (view->prompt && sheet) {
        draw_typing(area, "Filter", sheet->filter, STYLE_STRONG, "Keep");
    } else if (view->note[0]) {
        draw_note(area, view->note_is_bad ? STYLE_ALERT : STYLE_GOOD, view->note);
    } else if (!view->helping) {
        draw_keys(view, area);
    }
    if (sheet && view->prompt != PROMPT_FILTER)
        draw_filter(area, sheet->filter);
}
