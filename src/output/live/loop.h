/* Drawing a screen and handing it its keys, for the live view and `top` alike. */
#pragma once

#include "paint.h"
#include "terminal.h"

struct loop {
    /* The owner's to set, before loop_open. */
    const struct live_view_callbacks *callbacks;
    void *screen;
    void (*draw)(void *screen, int width, int height);
    /* The screen has been drawn since it last changed. False ends the turn. */
    bool (*press)(void *screen, int key);
    int wake_fd; /* an eventfd that ends a wait; -1 if none could be made */

    struct terminal *terminal; /* NULL while it is closed */
    struct spots spots;
};

/* Takes over the terminal, and fits `look` to it. */
int loop_open(struct loop *loop, struct look *look, struct error *err);
/* Gives it back, if it is open. */
void loop_close(struct loop *loop);

/* Draws, and waits for keys, a wake, `fd` or `most_ms`; either may be -1. It may return sooner.
 * False if the terminal has gone. */
bool loop_turn(struct loop *loop, int fd, int most_ms);
