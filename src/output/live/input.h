/* Keys and the mouse, as the live view and `top` take them alike. A click arrives as the key that
 * stands for it, so a view needs no second set of handlers. */
#pragma once

#include "nmtbpf/base/vec.h"

#define ESCAPE 27
#define CONTROL(letter) ((letter)&0x1f)
#define INPUT_SIZE 256
#define NO_KEY (-1)

/* Keys that only the mouse has. */
#define KEY_OF_COLUMN(index) (0x10000 + (index)) /* its title was clicked */
#define KEY_OF_STEP(rows) (0x20000 + (rows))     /* the cursor is to move so far, or not at all */

struct spot {
    int y, x, end, key;
};

/* Where a click means a key. Drawing fills it anew, by pen_mark. */
struct spots {
    VEC(struct spot) list;
};

/* The next byte or KEY_ code of curses, or NO_KEY. It takes care of Ctrl-L itself. */
int input_take(const struct spots *spots);
/* The key of the last spot that covers the place, or NO_KEY. */
int spots_key_at(const struct spots *spots, int y, int x);

bool key_is_enter(int key);
bool key_is_backspace(int key);
/* -1 for any other key. */
int key_column(int key);
/* How far the key moves a cursor. Letters are text while one is `typing`. */
int64_t key_step(int key, int page_rows, bool typing);
bool key_is_help(int key);
bool key_is_filter(int key);
/* 'q' is text, or closes the help, while one `is_busy`. */
bool key_quits(int key, bool is_busy);

/* How a list is sorted. */
struct order {
    int column;
    bool reversed;
};

/* True if the key is one that sorts. `columns` has a bit for each that can be sorted by. */
bool key_sort(int key, struct order *order, unsigned columns);
/* What the key does to a line of text. */
void key_edit(int key, char text[INPUT_SIZE]);
