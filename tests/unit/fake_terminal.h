/* A terminal for curses that is a file. */
#pragma once

#include "unit.h"

#include "../../src/output/live/curses_wide.h"

#include <locale.h>

/* It has 24 lines of 80 columns. */
static inline SCREEN *terminal_open(const char *locale, FILE *output)
{
    assert_non_null(setlocale(LC_CTYPE, locale));

    SCREEN *screen = newterm("xterm-256color", output, output);

    assert_non_null(screen);
    resize_term(24, 80);
    return screen;
}

static inline void terminal_resize_at_random(uint64_t *seed)
{
    int lines = 1 + (int)random_below(seed, 50);

    resize_term(lines, 20 + (int)random_below(seed, 160));
}

static inline void terminal_close(SCREEN *screen)
{
    endwin();
    delscreen(screen);
}
