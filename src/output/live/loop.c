#include "loop.h"

#include "curses_wide.h"

#include <poll.h>
#include <sys/eventfd.h>

#define BACKGROUND_TICK_MS 125
#define MOST_KEYS_BETWEEN_FRAMES 64

int loop_open(struct loop *loop, struct look *look, struct error *err)
{
    int rc = loop->wake_fd < 0
                 ? fail(err, -EMFILE, "cannot take the screen: %s", error_text(EMFILE))
                 : terminal_open(loop->wake_fd, &loop->terminal, err);

    if (rc)
        return rc;
    look_init(look);
    look->spots = &loop->spots;
    return 0;
}

void loop_close(struct loop *loop)
{
    if (loop->terminal)
        terminal_close(loop->terminal);
    loop->terminal = NULL;
    vec_free(&loop->spots.list);
}

static void compose(struct loop *loop)
{
    erase();
    loop->spots.list.count = 0;
    loop->draw(loop->screen, COLS, LINES);
}

bool loop_turn(struct loop *loop, int fd, int most_ms)
{
    bool ours = terminal_serve(loop->terminal, loop->callbacks);
    struct pollfd waits[] = {
        {.fd = STDIN_FILENO, .events = ours ? POLLIN : 0},
        {.fd = loop->wake_fd, .events = POLLIN},
        {.fd = fd, .events = POLLIN},
    };

    if (ours) {
        compose(loop);
        refresh();
    } else if (most_ms < 0 || most_ms > BACKGROUND_TICK_MS) {
        most_ms = BACKGROUND_TICK_MS;
    }
    poll(waits, ARRAY_SIZE(waits), most_ms);
    eventfd_read(loop->wake_fd, &(eventfd_t){0});
    if (waits[0].revents & (POLLHUP | POLLERR | POLLNVAL))
        return false;
    for (int count = 0; waits[0].revents && count < MOST_KEYS_BETWEEN_FRAMES; count++) {
        int key = input_take(&loop->spots);

        if (key == NO_KEY || !loop->press(loop->screen, key))
            break;
        compose(loop);
    }
    return true;
}
