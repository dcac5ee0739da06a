/* The keys, prompts and notes at the foot of the live view and of `top`. Each takes its rows from
 * the bottom of the area. */
#pragma once

#include "paint.h"

#define MOST_HINTS 12

struct hints {
    struct help_entry items[MOST_HINTS];
    size_t count;
};

static inline void hint(struct hints *hints, const char *key, const char *meaning)
{
    hints->items[hints->count++] = (struct help_entry){key, meaning};
}

/* With help and quitting at the right. Keys that find no room get a row of their own, if the
 * screen has one to spare. */
void draw_hints(struct area *area, const struct hints *hints);
/* A line that is being typed. `done` is what Enter does. */
void draw_typing(struct area *area, const char *label, const char *text, enum style style,
                 const char *done);
/* A filter that is in force. Nothing if it is empty. */
void draw_filter(struct area *area, const char *filter);
void draw_note(struct area *area, enum style style, const char *text);
