#include "paint.h"

#include "../environment.h"
#include "curses_wide.h"

#include <langinfo.h>
#include <stdarg.h>
#include <unistr.h>
#include <wchar.h>

#define DEFAULT_COLOUR (-1)
#define HELP_TERM_WIDTH 14

static const struct {
    short ink, paper;
    attr_t with_colour, without_colour;
} styles[STYLE_COUNT] = {
    [STYLE_PLAIN] = {DEFAULT_COLOUR, DEFAULT_COLOUR, A_NORMAL, A_NORMAL},
    [STYLE_FAINT] = {DEFAULT_COLOUR, DEFAULT_COLOUR, A_DIM, A_DIM},
    [STYLE_STRONG] = {DEFAULT_COLOUR, DEFAULT_COLOUR, A_BOLD, A_BOLD},
    [STYLE_LABEL] = {COLOR_CYAN, DEFAULT_COLOUR, A_NORMAL, A_NORMAL},
    [STYLE_TITLE] = {COLOR_WHITE, COLOR_BLUE, A_BOLD, A_REVERSE},
    [STYLE_HEADING] = {COLOR_BLACK, COLOR_GREEN, A_NORMAL, A_UNDERLINE},
    [STYLE_SELECTED] = {COLOR_BLACK, COLOR_CYAN, A_NORMAL, A_REVERSE},
    [STYLE_GROWTH] = {COLOR_RED, DEFAULT_COLOUR, A_NORMAL, A_NORMAL},
    [STYLE_GOOD] = {COLOR_GREEN, DEFAULT_COLOUR, A_NORMAL, A_NORMAL},
    [STYLE_WARNING] = {COLOR_YELLOW, DEFAULT_COLOUR, A_NORMAL, A_BOLD},
    [STYLE_ALERT] = {COLOR_RED, DEFAULT_COLOUR, A_BOLD, A_BOLD},
    [STYLE_BADGE] = {COLOR_BLACK, COLOR_YELLOW, A_NORMAL, A_BOLD},
};

void look_init(struct look *look)
{
    bool colour = environment_allows_colour() && has_colors() && start_color() == OK &&
                  use_default_colors() == OK;

    *look = (struct look){
        .utf8 = strcmp(nl_langinfo(CODESET), "UTF-8") == 0,
        .rich = colour && COLORS == 256,
    };
    for (int style = 0; style < STYLE_COUNT; style++) {
        short pair = (short)(style + 1);

        if (style < HEAT_COUNT) {
            if (look->rich && init_pair(pair, heat_looks[style].xterm, DEFAULT_COLOUR) == OK)
                look->attributes[style] = COLOR_PAIR(pair);
        } else if (colour && init_pair(pair, styles[style].ink, styles[style].paper) == OK) {
            look->attributes[style] = COLOR_PAIR(pair) | styles[style].with_colour;
        } else {
            look->attributes[style] = styles[style].without_colour;
        }
    }
}

struct pen area_take_top(struct area *area)
{
    if (!area_height(area))
        return (struct pen){.look = area->look};
    return (struct pen){.look = area->look, .y = area->top++, .end = area->width};
}

struct pen area_take_bottom(struct area *area)
{
    if (!area_height(area))
        return (struct pen){.look = area->look};
    return (struct pen){.look = area->look, .y = --area->bottom, .end = area->width};
}

struct area area_split_bottom(struct area *area, int rows)
{
    struct area part = *area;

    part.top = area->bottom -= MIN(rows, area_height(area));
    return part;
}

struct glyph {
    wchar_t code;
    int columns;
    size_t length; /* in the text */
};

/* Whatever the terminal might not show as one or two columns becomes '?'. */
static struct glyph next_glyph(const struct look *look, const char *text)
{
    ucs4_t code;
    int length = u8_strmbtouc(&code, (const uint8_t *)text);
    int columns = length == 1 || (length > 1 && look->utf8) ? wcwidth((wchar_t)code) : 0;

    return (struct glyph){columns > 0 ? (wchar_t)code : '?', MAX(columns, 1), MAX(length, 1)};
}

/* How many bytes fit in `width`, and how many columns they take. */
static size_t fit(const struct look *look, const char *text, int width, int *columns)
{
    size_t length = 0;

    for (*columns = 0; text[length];) {
        struct glyph glyph = next_glyph(look, text + length);

        if (glyph.columns > width - *columns)
            break;
        *columns += glyph.columns;
        length += glyph.length;
    }
    return length;
}

int text_columns(const struct look *look, const char *text)
{
    int columns;

    fit(look, text, INT_MAX, &columns);
    return columns;
}

size_t text_line_length(const struct look *look, const char *text, int width)
{
    int columns;
    size_t length = fit(look, text, MAX(width, 2), &columns);
    const char *space = text[length] ? memrchr(text, ' ', length + 1) : NULL;

    return space && space > text + length / 2 ? (size_t)(space - text) : length;
}

int text_rows(const struct look *look, const char *text, int width)
{
    int rows = 0;

    for (size_t length; *text; rows++, text += length + (text[length] == ' '))
        length = text_line_length(look, text, width);
    return rows;
}

static void put(struct pen *pen, enum style style, const char *text, size_t length)
{
    attrset((int)pen->look->attributes[pen->only ? pen->only : style]);
    for (size_t at = 0; at < length;) {
        struct glyph glyph = next_glyph(pen->look, text + at);

        mvaddnwstr(pen->y, pen->x, &glyph.code, 1);
        pen->x += glyph.columns;
        at += glyph.length;
    }
}

void pen_text(struct pen *pen, enum style style, const char *text)
{
    int room = pen->end - pen->x, columns;
    size_t length = fit(pen->look, text, room, &columns);

    if (!text[length]) {
        put(pen, style, text, length);
    } else if (room > 0) {
        const char *ellipsis = pen_glyph(pen, "…", "~");

        put(pen, style, text, fit(pen->look, text, room - 1, &columns));
        put(pen, style, ellipsis, strlen(ellipsis));
    }
}

void pen_printf(struct pen *pen, enum style style, const char *format, ...)
{
    char text[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    pen_text(pen, style, text);
}

void pen_path(struct pen *pen, enum style style, const char *path)
{
    if (text_columns(pen->look, path) > pen->end - pen->x) {
        pen_text(pen, STYLE_FAINT, pen_glyph(pen, "…", "..."));
        /* No character has more than four bytes, and measuring them all again is slow. */
        path += strlen(path) - MIN(strlen(path), 4 * (size_t)MAX(pen->end - pen->x, 0));
        while (*path &&
               ((*path & 0xc0) == 0x80 || text_columns(pen->look, path) > pen->end - pen->x))
            path++;
    }
    pen_text(pen, style, path);
}

static void pad(struct pen *pen, enum style style, int end)
{
    while (pen->x < MIN(end, pen->end))
        put(pen, style, " ", 1);
}

void pen_finish(struct pen *pen, enum style style)
{
    pad(pen, style, pen->end);
}

void pen_left(struct pen *pen, enum style style, int width, const char *text)
{
    struct pen field = *pen;

    field.end = MIN(pen->end, pen->x + width);
    pen_text(&field, style, text);
    pen_finish(&field, style);
    pen->x = field.x;
}

void pen_right(struct pen *pen, enum style style, int width, const char *text)
{
    int end = pen->x + width;

    pad(pen, style, end - text_columns(pen->look, text));
    pen_left(pen, style, end - pen->x, text);
}

void pen_mark(const struct pen *pen, int from, int key)
{
    if (pen->look->spots && from < pen->x)
        vec_push(&pen->look->spots->list, (struct spot){pen->y, from, pen->x, key});
}

void pen_key(struct pen *pen, const char *name, const char *meaning)
{
    int from = pen->x;

    if (pen->x + (int)(strlen(name) + strlen(meaning)) + 2 > pen->end)
        return;
    pen_printf(pen, STYLE_STRONG, " %s ", name);
    pen_text(pen, STYLE_LABEL, meaning);
    pen_mark(pen, from,
             !name[1]                 ? name[0]
             : !strcmp(name, "Enter") ? KEY_ENTER
             : !strcmp(name, "Esc")   ? ESCAPE
                                      : NO_KEY);
    pen->x++;
}

void pen_input(struct pen *pen, const char *label, const char *text, enum style style)
{
    pen_printf(pen, STYLE_LABEL, " %s: ", label);
    while (*text && ((*text & 0xc0) == 0x80 || text_columns(pen->look, text) >= pen->end - pen->x))
        text++;
    pen_text(pen, style, text);
}

void pen_sparkline(struct pen *pen, int width, const int64_t *figures, size_t count)
{
    /* No full block, which would run into the row above. */
    static const char *const bars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇"};
    static const char *const marks[] = {"_", ".", "-", "~", "=", "*", "#"};
    size_t shown = MIN(count, (size_t)MAX(width, 0));
    int end = pen->x + width;
    double low = (double)INT64_MAX, high = 0;

    for (size_t i = count - shown; i < count; i++) {
        if (figures[i] != FIGURE_UNKNOWN) {
            low = MIN(low, (double)figures[i]);
            high = MAX(high, (double)figures[i]);
        }
    }
    /* A wobble of a few pages must not look like a cliff. */
    double range = MAX(high - low, high / 50 + 1);

    for (size_t i = count - shown; i < count; i++) {
        if (figures[i] == FIGURE_UNKNOWN) {
            pen_text(pen, STYLE_PLAIN, " ");
            continue;
        }
        size_t level = (size_t)(((double)figures[i] - low) / range * 6 + 0.5);

        pen_text(pen, high > low ? STYLE_LABEL : STYLE_FAINT,
                 pen_glyph(pen, bars[level], marks[level]));
    }
    pad(pen, STYLE_PLAIN, end);
}

void pen_bar(struct pen *pen, int width, int64_t part, int64_t whole)
{
    double share = part > 0 && whole > 0 ? MIN((double)part / (double)whole, 1) : 0;

    for (int cells = (int)(share * MIN(pen->end - pen->x, width) + 0.5); cells > 0; cells--)
        pen_text(pen, STYLE_LABEL, pen_glyph(pen, "■", "#"));
}

void pen_wrap(struct pen *pen, struct area *area, enum style style, const char *text, int most_rows,
              int key)
{
    int margin = pen->x;

    for (int row = 1;; row++) {
        bool is_last = row >= most_rows || !area_height(area);
        size_t length =
            is_last ? strlen(text) : text_line_length(pen->look, text, pen->end - margin - 1);

        pen_printf(pen, style, "%.*s", (int)length, text);
        pen_mark(pen, 0, key);
        text += length + (text[length] == ' ');
        if (!*text)
            return;
        *pen = area_take_top(area);
        pen->x = margin;
    }
}

void area_paragraph(struct area *area, enum style style, const char *text, int most_rows)
{
    if (!*text || most_rows < 1)
        return;

    struct pen pen = area_take_top(area);

    pen.x++;
    pen_wrap(&pen, area, style, text, most_rows, NO_KEY);
}

void area_help(struct area *area, const struct help_entry *entries, size_t count,
               struct scroller *scroller)
{
    struct pen foot = area_take_bottom(area);
    size_t hidden = count - MIN(count, (size_t)area_height(area));

    pen_key(&foot, "Esc", "Close help");
    if (hidden)
        pen_key(&foot, "Up/Down", "More");
    /* There is nothing to select, so the cursor is the first row shown. */
    scroller_settle(scroller, hidden + 1, 1);
    for (size_t i = scroller->cursor; i < count; i++) {
        struct pen pen = area_take_top(area);

        if (entries[i].meaning) {
            pen_text(&pen, STYLE_PLAIN, " ");
            pen_left(&pen, STYLE_LABEL, HELP_TERM_WIDTH, entries[i].term);
            pen_text(&pen, STYLE_PLAIN, entries[i].meaning);
        } else {
            pen_printf(&pen, STYLE_HEADING, " %s", entries[i].term);
            pen_finish(&pen, STYLE_HEADING);
        }
    }
}
