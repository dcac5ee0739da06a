/* What BPF reports through its ring. */
#include "internal.h"

#include <poll.h>
#include <sys/eventfd.h>

/* Most children exec at once, and so need no cleaning; and one cleaning serves them all. */
#define CLEAN_DELAY_MS 20
#define CLEAN_SPACING_MS 250

static struct process *process_of(const struct tracker *tracker, const struct event *event)
{
    vec_for_each (process, &tracker->processes) {
        if ((*process)->bpf.epoch == event->epoch)
            return *process;
    }
    return NULL;
}

static void receive(void *context, const struct event *event)
{
    struct tracker *tracker = context;
    struct process *process = process_of(tracker, event);

    if (!process)
        return;
    if (event->kind <= EVENT_REMAP) {
        mapping_table_apply(process->mappings, event);
    } else {
        vec_push(&tracker->queue, *event);
        eventfd_write(tracker->wake_fd, 1);
    }
}

void events_drain(struct tracker *tracker)
{
    probes_consume_events(tracker->probes, receive, tracker);
}

static void *pump(void *context)
{
    struct tracker *tracker = context;
    struct pollfd sources[] = {{.fd = tracker->pump_stop_fd, .events = POLLIN},
                               {.fd = probes_event_fd(tracker->probes), .events = POLLIN}};

    while (poll(sources, ARRAY_SIZE(sources), -1) < 0 || !sources[0].revents) {
        pthread_mutex_lock(&tracker->lock);
        events_drain(tracker);
        pthread_mutex_unlock(&tracker->lock);
    }
    return NULL;
}

int events_start_pump(struct tracker *tracker, struct error *err)
{
    errno = pthread_create(&tracker->pump, NULL, pump, tracker);
    if (errno)
        return fail_errno(err, "cannot start a thread");
    tracker->pump_running = true;
    return 0;
}

void events_stop_pump(struct tracker *tracker)
{
    if (!tracker->pump_running)
        return;
    eventfd_write(tracker->pump_stop_fd, 1);
    pthread_join(tracker->pump, NULL);
    tracker->pump_running = false;
}

static void on_fork(struct process *process, const struct event *event)
{
    struct tracker *tracker = process->tracker;
    bool shares_memory = event->value;

    if (tracker->options.follow) {
        if (!shares_memory)
            vec_push(&tracker->launch.forked, (pid_t)event->tid);
        return;
    }
    pthread_mutex_lock(&tracker->lock);
    process->untracked_children++;
    pthread_mutex_unlock(&tracker->lock);
    if (!shares_memory && !tracker->clean_due_ms)
        tracker->clean_due_ms =
            MAX(now_ms() + CLEAN_DELAY_MS, tracker->cleaned_ms + CLEAN_SPACING_MS);
}

int64_t events_clean_children(struct tracker *tracker)
{
    const struct process *root = tracker_root(tracker);

    if (!tracker->clean_due_ms || now_ms() < tracker->clean_due_ms)
        return tracker->clean_due_ms ? tracker->clean_due_ms : INT64_MAX;
    tracker->clean_due_ms = 0;
    tracker->cleaned_ms = now_ms();
    if (root)
        attachment_clean_children(root);
    return INT64_MAX;
}

/* Nothing holds an attached process, so the new program has a head start. */
static void on_unheld_exec(struct process *process, bool links_lost)
{
    struct tracker *tracker = process->tracker;
    struct error err;

    if (process_restart(process, links_lost, &err) || !tracker_root(tracker))
        return;
    process_add_loss(tracker_root(tracker), "exec_gap");
    process_warn(tracker_root(tracker),
                 "the process ran another program (exec), so the figures start again from there");
}

static void on_exit_of(struct process *process, const struct event *event)
{
    pthread_mutex_lock(&process->tracker->lock);
    process->exited = true;
    process->wait_status = (int)event->value;
    process->out_of_memory = event->flags & EVENT_OOM;
    process->kernel_peak_bytes =
        MAX(process->kernel_peak_bytes, (int64_t)(event->length * page_size()));
    pthread_mutex_unlock(&process->tracker->lock);
}

static void handle(struct tracker *tracker, const struct event *event)
{
    struct process *process = process_of(tracker, event);
    struct error err; /* the process's warnings have it too */

    if (event->kind == EVENT_HELD)
        vec_push(&tracker->launch.held, (struct held_thread){(pid_t)event->tid, (int)event->value});
    if (!process || tracker->final)
        return;
    if (event->kind == EVENT_CODE_CHANGED || event->kind == EVENT_HELD)
        image_update(process, event->kind == EVENT_HELD, &err);
    else if (event->kind == EVENT_FORK)
        on_fork(process, event);
    else if (event->kind == EVENT_EXEC && !process->from_start)
        on_unheld_exec(process, event->value);
    else if (event->kind == EVENT_ANCHOR_EXIT)
        attachment_move_anchor(process);
    else if (event->kind == EVENT_EXIT)
        on_exit_of(process, event);
}

void events_handle(struct tracker *tracker)
{
    pthread_mutex_lock(&tracker->lock);
    events_drain(tracker);

    __typeof__(tracker->queue) events = tracker->queue;

    memset(&tracker->queue, 0, sizeof(tracker->queue));
    pthread_mutex_unlock(&tracker->lock);
    for (size_t i = 0; i < events.count; i++) {
        const struct event *event = &events.items[i];

        /* One look at the libraries serves a whole run of loads. */
        if (event->kind != EVENT_CODE_CHANGED || i + 1 == events.count ||
            event[1].kind != event->kind || event[1].epoch != event->epoch)
            handle(tracker, event);
    }
    vec_free(&events);
}
