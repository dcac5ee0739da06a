/* ncursesw, without the macros that take plain words such as `move` and `scroll`. */
#pragma once

#define NCURSES_WIDECHAR 1
#define NCURSES_NOMACROS 1
#include <curses.h>
