#include "input.h"

#include "curses_wide.h"

#include <limits.h>

#define DELETE 127
#define FAR INT32_MAX
#define WHEEL_ROWS 3
/* Not the press: if that ended nmtbpf, the release would be typed into the shell. */
#define CLICK (BUTTON1_RELEASED | BUTTON1_CLICKED | BUTTON1_DOUBLE_CLICKED | BUTTON1_TRIPLE_CLICKED)
#define MOST_STEP 0x7fff

int spots_key_at(const struct spots *spots, int y, int x)
{
    int key = NO_KEY;

    vec_for_each (spot, &spots->list) {
        if (spot->y == y && spot->x <= x && x < spot->end)
            key = spot->key;
    }
    return key;
}

/* Events that came in one piece are given as one key, the latest first. */
static int take_mouse(const struct spots *spots)
{
    int clicked = NO_KEY, rows = 0;

    for (MEVENT event; getmouse(&event) == OK;) {
        if (event.bstate & CLICK && clicked == NO_KEY)
            clicked = spots_key_at(spots, event.y, event.x);
        rows += event.bstate & BUTTON4_PRESSED ? -WHEEL_ROWS : 0;
        rows += event.bstate & BUTTON5_PRESSED ? WHEEL_ROWS : 0;
    }
    return clicked == NO_KEY && rows ? KEY_OF_STEP(rows) : clicked;
}

int input_take(const struct spots *spots)
{
    /* Not just one: curses may have read the next already, and poll would not tell of it. */
    for (int key; (key = getch()) != ERR;) {
        if (key == KEY_MOUSE)
            key = take_mouse(spots);
        if (key == CONTROL('l'))
            clearok(curscr, TRUE);
        else if (key != NO_KEY && key != KEY_RESIZE)
            return key;
    }
    return NO_KEY;
}

bool key_is_enter(int key)
{
    return key == '\n' || key == '\r' || key == KEY_ENTER;
}

bool key_is_backspace(int key)
{
    return key == KEY_BACKSPACE || key == DELETE || key == CONTROL('h');
}

int key_column(int key)
{
    return key >= KEY_OF_COLUMN(0) && key < KEY_OF_STEP(-MOST_STEP) ? key - KEY_OF_COLUMN(0) : -1;
}

int64_t key_step(int key, int page_rows, bool typing)
{
    if (key >= KEY_OF_STEP(-MOST_STEP))
        return key - KEY_OF_STEP(0);
    if (typing && key < KEY_MIN)
        return 0;
    switch (key) {
    case KEY_UP:
    case 'k':
        return -1;
    case KEY_DOWN:
    case 'j':
        return 1;
    case KEY_PPAGE:
        return -page_rows;
    case KEY_NPAGE:
        return page_rows;
    case KEY_HOME:
    case 'g':
        return -FAR;
    case KEY_END:
    case 'G':
        return FAR;
    default:
        return 0;
    }
}

bool key_is_help(int key)
{
    return key == '?' || key == 'h' || key == KEY_F(1);
}

bool key_is_filter(int key)
{
    return key == '/' || key == '\\' || key == KEY_F(3) || key == KEY_F(4);
}

bool key_quits(int key, bool is_busy)
{
    return key == KEY_F(10) || (key == 'q' && !is_busy);
}

bool key_sort(int key, struct order *order, unsigned columns)
{
    const int bits = sizeof(columns) * CHAR_BIT;
    int step = key == 's' || key == '>' || key == KEY_F(6) ? 1
               : key == 'S' || key == '<'                  ? bits - 1
                                                           : 0;
    int column = key == 'r' || key == 'I' || step ? order->column : key_column(key);

    if (column < 0 || column >= bits || !(columns >> column & 1))
        return false;
    do
        column = (column + step) % bits;
    while (!(columns >> column & 1));
    *order = (struct order){column, !step && column == order->column && !order->reversed};
    return true;
}

void key_edit(int key, char text[INPUT_SIZE])
{
    size_t length = strlen(text);

    if (key_is_backspace(key)) {
        while (length && (text[--length] & 0xc0) == 0x80)
            continue;
    } else if (key == CONTROL('u')) {
        length = 0;
    } else if (key >= ' ' && key <= UCHAR_MAX && length + 1 < INPUT_SIZE) {
        text[length++] = (char)key;
    }
    text[length] = '\0';
}
