#include "../live/curses_wide.h"
#include "../live/terminal.h"
#include "screen.h"

#include <poll.h>
#include <sys/eventfd.h>

#define BACKGROUND_TICK_MS 125
#define MOST_KEYS_BETWEEN_FRAMES 64

struct top_view {
    struct live_view_callbacks callbacks;
    int wake_fd;
    struct terminal *terminal; /* NULL while it is closed */
    struct spots spots;
    struct top_screen screen;
};

struct top_view *top_view_create(void (*suspend)(void *unused))
{
    struct top_view *view = mem_alloc(1, sizeof(*view));

    view->callbacks.suspend = suspend;
    view->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    top_screen_init(&view->screen);
    return view;
}

void top_view_destroy(struct top_view *view)
{
    if (!view)
        return;
    top_view_close(view);
    top_screen_release(&view->screen);
    vec_free(&view->spots.list);
    cleanup_close(&view->wake_fd);
    free(view);
}

int top_view_open(struct top_view *view, struct error *err)
{
    sigset_t signals = terminal_signals();
    int rc = view->wake_fd < 0 ? fail(err, -EMFILE, "cannot start top: %s", error_text(EMFILE))
                               : terminal_open(view->wake_fd, &view->terminal, err);

    if (rc)
        return rc;
    look_init(&view->screen.look);
    view->screen.look.spots = &view->spots;
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    return 0;
}

void top_view_close(struct top_view *view)
{
    if (view->terminal)
        terminal_close(view->terminal);
    view->terminal = NULL;
}

void top_view_show(struct top_view *view, struct host_snapshot *snapshot)
{
    top_screen_show(&view->screen, snapshot);
}

void top_view_complain(struct top_view *view, const char *text)
{
    free(view->screen.complaint);
    view->screen.complaint = mem_strdup(text);
}

static void compose(struct top_view *view)
{
    erase();
    view->spots.list.count = 0;
    top_screen_draw(&view->screen, COLS, LINES);
}

struct top_wish top_view_serve(struct top_view *view, int fd, int most_ms)
{
    bool ours = terminal_serve(view->terminal, &view->callbacks);
    struct pollfd waits[] = {
        {.fd = STDIN_FILENO, .events = ours ? POLLIN : 0},
        {.fd = view->wake_fd, .events = POLLIN},
        {.fd = fd, .events = POLLIN},
    };
    struct top_wish wish = {0};

    if (ours) {
        compose(view);
        refresh();
    }
    poll(waits, ARRAY_SIZE(waits), ours ? most_ms : MIN(most_ms, BACKGROUND_TICK_MS));
    eventfd_read(view->wake_fd, &(eventfd_t){0});
    if (waits[0].revents & (POLLHUP | POLLERR | POLLNVAL))
        return (struct top_wish){.quit = true};
    for (int count = 0, key; waits[0].revents && count < MOST_KEYS_BETWEEN_FRAMES &&
                             (key = input_take(&view->spots)) != NO_KEY;
         count++) {
        wish = top_screen_press(&view->screen, key);
        if (wish.quit || wish.attach)
            break;
        compose(view);
    }
    return wish;
}
