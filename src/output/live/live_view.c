/* The view's thread. Other threads leave reports in a mailbox and never wait for the terminal. */
#include "loop.h"
#include "view.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#define TICK_MS 125
#define MOST_STEPS 64

struct live_view {
    pthread_t thread;
    int done_fd;
    struct loop loop;
    struct view view;

    pthread_mutex_t lock; /* over the mailbox: */
    struct report *report;
    VEC(char *) steps;
    bool ended, closing;
    struct report *baseline; /* the other way: the user's own, or NULL */
};

static void take_steps(struct live_view *top)
{
    struct view *view = &top->view;

    vec_for_each (step, &top->steps) {
        if (view->steps.count == MOST_STEPS)
            free(view->steps.items[--view->steps.count]);
        vec_push(&view->steps, *step);
    }
    top->steps.count = 0;
}

/* Returns false when the view is to close. */
static bool read_mailbox(struct live_view *top)
{
    pthread_mutex_lock(&top->lock);
    struct report *report = top->report;
    bool closing = top->closing;

    top->report = NULL;
    top->view.ended = top->ended && (report || top->view.latest);
    take_steps(top);
    pthread_mutex_unlock(&top->lock);
    if (report)
        view_receive(&top->view, report);
    return !closing;
}

static void draw(void *view, int width, int height)
{
    view_draw(view, width, height);
}

static bool press(void *context, int key)
{
    struct view *view = context;

    view_press(view, key);
    return !view->quitting;
}

static void publish_baseline(struct live_view *top)
{
    struct report *baseline = view_whole_baseline(&top->view);

    pthread_mutex_lock(&top->lock);
    struct report *old = top->baseline;

    top->baseline = baseline;
    pthread_mutex_unlock(&top->lock);
    report_release(old);
}

/* Keys act on what is on the screen, so they are read before the mailbox. */
static void serve(struct live_view *top)
{
    struct view *view = &top->view;
    const struct report *published[2] = {0}; /* kept alive by what was made of them */

    while (!view->quitting && read_mailbox(top)) {
        bool has_note = view->note[0] && !view->note_is_bad;

        if (!loop_turn(&top->loop, -1, !view->shown ? TICK_MS : has_note ? 4 * TICK_MS : -1))
            view->quitting = true;

        const struct report *inspected =
            view->whole && view->whole->family ? NULL : view->objects_baseline;

        if (view->has_own_baseline &&
            (published[0] != view->whole_baseline || published[1] != inspected)) {
            publish_baseline(top);
            published[0] = view->whole_baseline;
            published[1] = inspected;
        }
    }
}

static void *run(void *argument)
{
    struct live_view *top = argument;
    sigset_t signals = terminal_signals();

    pthread_setname_np(pthread_self(), "live view");
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
    serve(top);
    loop_close(&top->loop);
    if (top->view.quitting)
        top->view.callbacks.quit(top->view.callbacks.context);
    eventfd_write(top->done_fd, 1);
    return NULL;
}

static void release(struct live_view *top)
{
    take_steps(top);
    vec_free(&top->steps);
    report_release(top->baseline);
    report_release(top->report);
    view_release(&top->view);
    cleanup_close(&top->loop.wake_fd);
    cleanup_close(&top->done_fd);
    pthread_mutex_destroy(&top->lock);
    free(top);
}

static int start(struct live_view *top, struct error *err)
{
    if (top->done_fd < 0)
        return fail_errno(err, "cannot start the live view");
    int rc = loop_open(&top->loop, &top->view.look, err);

    if (rc < 0)
        return rc;
    rc = pthread_create(&top->thread, NULL, run, top);
    if (rc) {
        loop_close(&top->loop);
        return fail(err, -rc, "cannot start the live view: %s", strerror(rc));
    }
    return 0;
}

int live_view_create(const struct live_view_callbacks *callbacks, struct live_view **out,
                     struct error *err)
{
    struct live_view *top = mem_alloc(1, sizeof(*top));

    top->loop = (struct loop){.callbacks = &top->view.callbacks,
                              .screen = &top->view,
                              .draw = draw,
                              .press = press,
                              .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    top->done_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    top->view.callbacks = *callbacks;
    top->view.opened_ms = now_ms();
    pthread_mutex_init(&top->lock, NULL);
    int rc = start(top, err);

    if (rc < 0)
        release(top);
    else
        *out = top;
    return rc;
}

static void unlock_and_wake(struct live_view *top)
{
    pthread_mutex_unlock(&top->lock);
    eventfd_write(top->loop.wake_fd, 1);
}

void live_view_destroy(struct live_view *top)
{
    if (!top)
        return;
    pthread_mutex_lock(&top->lock);
    top->closing = true;
    unlock_and_wake(top);
    pthread_join(top->thread, NULL);
    release(top);
}

void live_view_progress(struct live_view *top, const char *step)
{
    pthread_mutex_lock(&top->lock);
    if (top->steps.count < MOST_STEPS)
        vec_push(&top->steps, mem_strdup(step));
    unlock_and_wake(top);
}

static void post(struct live_view *top, struct report *report, bool last)
{
    pthread_mutex_lock(&top->lock);
    struct report *unread = top->report;

    top->report = report_retain(report);
    top->ended |= last;
    unlock_and_wake(top);
    report_release(unread);
}

void live_view_show(struct live_view *top, struct report *report)
{
    post(top, report, false);
}

struct report *live_view_baseline(struct live_view *top)
{
    pthread_mutex_lock(&top->lock);
    struct report *baseline = top->baseline ? report_retain(top->baseline) : NULL;

    pthread_mutex_unlock(&top->lock);
    return baseline;
}

void live_view_linger(struct live_view *top, struct report *last)
{
    struct signalfd_siginfo taken;
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGQUIT);
    AUTO_CLOSE int signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    struct pollfd waits[] = {
        {.fd = top->done_fd, .events = POLLIN},
        {.fd = signal_fd, .events = POLLIN},
    };

    post(top, last, true);
    while (poll(waits, ARRAY_SIZE(waits), -1) < 0 && errno == EINTR)
        continue;
    /* Taken, so that none ends nmtbpf before it has printed its summary. */
    while (read(signal_fd, &taken, sizeof(taken)) > 0)
        continue;
}
