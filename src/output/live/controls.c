#include "controls.h"

#define MOST_NOTE_ROWS 4
#define SPARE_ROW_NEEDS_HEIGHT 20

void draw_hints(struct area *area, const struct hints *hints)
{
    struct pen pen = area_take_bottom(area), last = pen;
    int needed = 0;

    last.x = pen.end -= (int)strlen(" ? Help  q Quit ");
    pen_key(&last, "?", "Help");
    pen_key(&last, "q", "Quit");
    for (size_t i = 0; i < hints->count; i++)
        needed += (int)(strlen(hints->items[i].term) + strlen(hints->items[i].meaning)) + 3;

    bool is_tight = needed - 1 > pen.end;

    if (needed - (int)hints->count > pen.end && area_height(area) >= SPARE_ROW_NEEDS_HEIGHT) {
        pen = area_take_bottom(area);
        is_tight = needed - 1 > pen.end;
    }
    for (size_t i = 0; i < hints->count; i++) {
        int from = pen.x;

        pen_key(&pen, hints->items[i].term, hints->items[i].meaning);
        pen.x -= is_tight && pen.x > from;
    }
}

void draw_typing(struct area *area, const char *label, const char *text, enum style style,
                 const char *done)
{
    struct pen pen = area_take_bottom(area);

    pen_input(&pen, label, text, style);
    pen_text(&pen, STYLE_SELECTED, " ");
    pen.x += 2;
    pen_key(&pen, "Enter", done);
    pen_key(&pen, "Esc", "Cancel");
}

void draw_filter(struct area *area, const char *filter)
{
    if (!*filter)
        return;

    struct pen pen = area_take_bottom(area);

    pen_input(&pen, "Filter", filter, STYLE_STRONG);
    pen.x += 2;
    pen_key(&pen, "Esc", "Clear");
}

void draw_note(struct area *area, enum style style, const char *text)
{
    struct area note =
        area_split_bottom(area, MIN(text_rows(area->look, text, area->width - 2), MOST_NOTE_ROWS));

    area_paragraph(&note, style, text, area_height(&note));
}
