#include "../live/loop.h"
#include "screen.h"

#include <sys/eventfd.h>

struct top_view {
    struct live_view_callbacks callbacks;
    struct loop loop;
    struct top_screen screen;
    struct top_wish wish; /* of this turn */
};

static void draw(void *context, int width, int height)
{
    struct top_view *view = context;

    top_screen_draw(&view->screen, width, height);
}

static bool press(void *context, int key)
{
    struct top_view *view = context;

    view->wish = top_screen_press(&view->screen, key);
    return !view->wish.quit && !view->wish.attach;
}

struct top_view *top_view_create(void (*suspend)(void *unused))
{
    struct top_view *view = mem_alloc(1, sizeof(*view));

    view->callbacks.suspend = suspend;
    view->loop = (struct loop){.callbacks = &view->callbacks,
                               .screen = view,
                               .draw = draw,
                               .press = press,
                               .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    top_screen_init(&view->screen);
    return view;
}

void top_view_destroy(struct top_view *view)
{
    if (!view)
        return;
    loop_close(&view->loop);
    top_screen_release(&view->screen);
    cleanup_close(&view->loop.wake_fd);
    free(view);
}

int top_view_open(struct top_view *view, struct error *err)
{
    sigset_t signals = terminal_signals();
    int rc = loop_open(&view->loop, &view->screen.look, err);

    if (!rc)
        pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    return rc;
}

void top_view_close(struct top_view *view)
{
    loop_close(&view->loop);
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

struct top_wish top_view_serve(struct top_view *view, int fd, int most_ms)
{
    view->wish = (struct top_wish){0};
    if (!loop_turn(&view->loop, fd, most_ms))
        view->wish.quit = true;
    return view->wish;
}
