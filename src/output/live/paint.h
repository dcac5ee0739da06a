/* Writing on the screen. All text goes through a pen, which clips it and lets no control character
 * pass. */
#pragma once

#include "../heat/grid.h"
#include "input.h"
#include "list.h"

enum style {
    /* The heats come first. */
    STYLE_PLAIN = HEAT_COUNT,
    STYLE_FAINT,
    STYLE_STRONG,
    STYLE_LABEL,
    STYLE_TITLE,
    STYLE_HEADING,
    STYLE_SELECTED,
    STYLE_GROWTH,
    STYLE_GOOD,
    STYLE_WARNING,
    STYLE_ALERT,
    STYLE_BADGE,
    STYLE_COUNT,
};

/* What the terminal can show. */
struct look {
    bool utf8;
    bool rich; /* 256 colours */
    unsigned attributes[STYLE_COUNT];
    struct spots *spots; /* NULL if clicks are not taken */
};

/* Call it once curses has started. */
void look_init(struct look *look);

/* Rows `top` up to `bottom`, across the whole screen. */
struct area {
    const struct look *look;
    int top, bottom, width;
};

static inline int area_height(const struct area *area)
{
    return MAX(area->bottom - area->top, 0);
}

/* Writes along one row, up to column `end`. */
struct pen {
    const struct look *look;
    int y, x, end;
    enum style only; /* if not 0, it replaces every other style */
};

/* Each takes a row away from the area. If none is left, the pen writes nothing. */
struct pen area_take_top(struct area *area);
struct pen area_take_bottom(struct area *area);

/* Takes up to `rows` away from the area, as one of their own. */
struct area area_split_bottom(struct area *area, int rows);

/* Text that does not fit ends in an ellipsis. */
void pen_text(struct pen *pen, enum style style, const char *text);
__attribute__((format(printf, 3, 4))) void pen_printf(struct pen *pen, enum style style,
                                                      const char *format, ...);
/* A path that does not fit loses its start. */
void pen_path(struct pen *pen, enum style style, const char *path);
/* Each uses exactly `width` columns. */
void pen_left(struct pen *pen, enum style style, int width, const char *text);
void pen_right(struct pen *pen, enum style style, int width, const char *text);
void pen_sparkline(struct pen *pen, int width, const int64_t *figures, size_t count);
/* As long a part of `width`, or of the room that is left, as `part` is of `whole`. */
void pen_bar(struct pen *pen, int width, int64_t part, int64_t whole);
/* Blanks the rest of the row. */
void pen_finish(struct pen *pen, enum style style);
/* Makes a click between column `from` and the pen mean `key`. */
void pen_mark(const struct pen *pen, int from, int key);
/* " s Sort", which can be clicked. It is left out if it does not fit whole. */
void pen_key(struct pen *pen, const char *name, const char *meaning);
/* " Filter: text". Shows the end of text that is too long, since that is where the user types. */
void pen_input(struct pen *pen, const char *label, const char *text, enum style style);

static inline const char *pen_glyph(const struct pen *pen, const char *utf8, const char *ascii)
{
    return pen->look->utf8 ? utf8 : ascii;
}

static inline const char *sort_arrow(const struct pen *pen, bool rising)
{
    return rising ? pen_glyph(pen, "▴", "+") : pen_glyph(pen, "▾", "-");
}

int text_columns(const struct look *look, const char *text);
/* How many bytes of `text` make its first line at that width: at least one, unless it is empty. */
size_t text_line_length(const struct look *look, const char *text, int width);
int text_rows(const struct look *look, const char *text, int width);
/* Writes from the pen on, and then at the same column of rows from the top of the area, in
 * `most_rows` in all. A click on any of it means `key`. */
void pen_wrap(struct pen *pen, struct area *area, enum style style, const char *text, int most_rows,
              int key);
/* Takes as many rows from the top as the text needs, and `most_rows` at most. */
void area_paragraph(struct area *area, enum style style, const char *text, int most_rows);

/* One without a meaning is a heading. */
struct help_entry {
    const char *term, *meaning;
};

/* With the key that closes it. */
void area_help(struct area *area, const struct help_entry *entries, size_t count,
               struct scroller *scroller);
