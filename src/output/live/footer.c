/* The bottom of the screen: a prompt, a note, or the keys that work here. */
#include "view.h"

#define MOST_NOTE_ROWS 3

static void draw_keys(struct view *view, struct pen *pen)
{
    struct pen last = *pen;

    if (view->helping) {
        pen_key(pen, "Esc", "Close help");
        return;
    }
    pen->end -= (int)strlen(" ? Help  q Quit ");
    last.x = pen->end;
    if (view_lists_parts(view))
        pen_key(pen, "Enter", "Sites");
    if (view->in_stack || view_lists_parts(view) || view_lists_types(view) ||
        (view->tab == TAB_SITES && view->site_category))
        pen_key(pen, "Esc", "Back");
    else if (view->tab <= TAB_FINDINGS || view->tab == TAB_OBJECTS)
        pen_key(pen, "Enter", "Open");
    else if (view->tab == TAB_HEAP && view->shown->heap_count > 1)
        pen_key(pen, "Up/Down", "Other heaps");
    if (view->process && view->tab == TAB_CATEGORIES && view_sheet(view))
        pen_key(pen, "Esc", "Family");
    if (view_sheet(view)) {
        pen_key(pen, "s", "Sort");
        pen_key(pen, "/", "Filter");
        pen_key(pen, "b", "Baseline");
    }
    pen_key(pen, "p", view->paused ? "Resume" : "Pause");
    pen_key(pen, "w", "Save");
    if (view_sheet(view) == &view->categories)
        pen_key(pen, "m",
                !view->measures_malloc          ? "Malloc"
                : report_is_family(view->shown) ? "Pss"
                                                : "Resident");
    pen_key(&last, "?", "Help");
    pen_key(&last, "q", "Quit");
}

static void draw_prompt(struct view *view, struct pen *pen)
{
    const struct sheet *sheet = view_sheet(view);

    if (view->prompt == PROMPT_REPLACE) {
        pen_text(pen, STYLE_WARNING, " Replace the file that is there? (y/n)");
        pen_input(pen, "File", view->path, STYLE_PLAIN);
        return;
    }
    if (view->prompt == PROMPT_SAVE)
        pen_input(pen, "Save as", view->path,
                  view->path_is_suggested ? STYLE_SELECTED : STYLE_STRONG);
    else if (sheet)
        pen_input(pen, "Filter", sheet->filter, STYLE_STRONG);
    pen_text(pen, STYLE_SELECTED, " ");
    pen->x += 2;
    pen_key(pen, "Enter", view->prompt == PROMPT_SAVE ? "Save" : "Keep");
    pen_key(pen, "Esc", "Cancel");
}

void draw_footer(struct view *view, struct area *area)
{
    const struct sheet *sheet = view_sheet(view);

    if (view->note[0] && !view->prompt) {
        struct area note = *area;
        int length = text_columns(&view->look, view->note);

        area->bottom -=
            length <= area->width - 2 ? 1 : MIN(length / area->width + 2, MOST_NOTE_ROWS);
        note.top = area->bottom;
        area_paragraph(&note, view->note_is_bad ? STYLE_ALERT : STYLE_GOOD, view->note,
                       area_height(&note));
    } else {
        struct pen pen = area_take_bottom(area);

        (view->prompt ? draw_prompt : draw_keys)(view, &pen);
    }
    if (sheet && sheet->filter[0] && view->prompt != PROMPT_FILTER) {
        struct pen pen = area_take_bottom(area);

        pen_input(&pen, "Filter", sheet->filter, STYLE_STRONG);
        pen.x += 2;
        pen_key(&pen, "Esc", "Clear");
    }
}
