/* Sorts the ring's events to their processes, and does nothing else under its lock. Names must be
 * read while the code is still there, so it looks every few milliseconds. */
#include "jit_hub.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#define EVENT_PERIOD_MS 20
/* After an urgent event, so that a run of them wakes the thread once. Each waking costs the target
 * an interrupt, so the rest grows while the run lasts. */
#define MIN_REST_MS 3
#define MAX_REST_MS 12
#define EVENTS_IN_A_RUN 4
/* Of one process, while its scan keeps it from taking them: as many as the ring can hold. */
#define MAX_WAITING_EVENTS (1 << 17)

struct inbox {
    struct jit_event_list waiting;
    uint64_t dropped;
    int wake_fd;
};

struct jit_hub {
    struct jit_maps *maps;
    pthread_t thread;
    int wake_fd;
    _Atomic bool stopping;
    pthread_mutex_t lock; /* of the ring and the inboxes */
    struct table inboxes; /* by epoch */
};

/* Under the lock. `taker` is about to be emptied, so needs no waking. Returns how many came. */
static size_t sort_events(struct jit_hub *hub, const struct inbox *taker)
{
    const struct jit_event *events;
    size_t count = jit_maps_take_events(hub->maps, &events);

    for (size_t i = 0; i < count; i++) {
        struct inbox *inbox = table_get(&hub->inboxes, events[i].epoch);

        if (!inbox)
            continue;
        if (!inbox->waiting.events.count && inbox != taker)
            eventfd_write(inbox->wake_fd, 1);
        if (inbox->waiting.events.count < MAX_WAITING_EVENTS)
            vec_push(&inbox->waiting.events, events[i]);
        else
            inbox->dropped++;
    }
    return count;
}

static void *run_hub(void *argument)
{
    struct jit_hub *hub = argument;
    struct pollfd fds[] = {{hub->wake_fd, POLLIN, 0}, {jit_maps_event_fd(hub->maps), POLLIN, 0}};
    int rest_ms = MIN_REST_MS;
    eventfd_t ignored;

    while (!hub->stopping) {
        pthread_mutex_lock(&hub->lock);

        size_t count = sort_events(hub, NULL);
        int period_ms = hub->inboxes.count ? EVENT_PERIOD_MS : -1;

        pthread_mutex_unlock(&hub->lock);
        rest_ms = count < EVENTS_IN_A_RUN ? MIN_REST_MS : MIN(rest_ms + MIN_REST_MS, MAX_REST_MS);
        if (fds[1].revents)
            poll(NULL, 0, rest_ms);
        if (poll(fds, ARRAY_SIZE(fds), period_ms) > 0 && fds[0].revents)
            eventfd_read(hub->wake_fd, &ignored);
    }
    return NULL;
}

static void free_hub(struct jit_hub *hub)
{
    if (hub->maps)
        jit_maps_close(hub->maps);
    cleanup_close(&hub->wake_fd);
    table_release(&hub->inboxes);
    pthread_mutex_destroy(&hub->lock);
    free(hub);
}

int jit_hub_create(struct bpf_object *object, struct jit_hub **out, struct error *err)
{
    struct jit_hub *hub = mem_alloc(1, sizeof(*hub));

    pthread_mutex_init(&hub->lock, NULL);
    hub->wake_fd = eventfd(0, EFD_CLOEXEC);

    int rc = hub->wake_fd < 0 ? fail_errno(err, "cannot make an event descriptor")
                              : jit_maps_open(object, &hub->maps, err);

    if (!rc && (errno = pthread_create(&hub->thread, NULL, run_hub, hub)))
        rc = fail_errno(err, "cannot start a thread for JIT events");
    if (rc)
        free_hub(hub);
    else
        *out = hub;
    return rc;
}

void jit_hub_destroy(struct jit_hub *hub)
{
    if (!hub)
        return;
    hub->stopping = true;
    eventfd_write(hub->wake_fd, 1);
    pthread_join(hub->thread, NULL);
    free_hub(hub);
}

struct jit_maps *jit_hub_maps(const struct jit_hub *hub)
{
    return hub->maps;
}

void jit_hub_subscribe(struct jit_hub *hub, uint32_t epoch, int wake_fd)
{
    struct inbox *inbox = mem_alloc(1, sizeof(*inbox));

    inbox->wake_fd = wake_fd;
    pthread_mutex_lock(&hub->lock);
    table_put(&hub->inboxes, epoch, inbox);
    pthread_mutex_unlock(&hub->lock);
    eventfd_write(hub->wake_fd, 1);
}

void jit_hub_unsubscribe(struct jit_hub *hub, uint32_t epoch)
{
    pthread_mutex_lock(&hub->lock);

    struct inbox *inbox = table_remove(&hub->inboxes, epoch);

    pthread_mutex_unlock(&hub->lock);
    jit_maps_forget(hub->maps, epoch);
    vec_free(&inbox->waiting.events);
    free(inbox);
}

struct jit_event_list jit_hub_take_events(struct jit_hub *hub, uint32_t epoch)
{
    pthread_mutex_lock(&hub->lock);

    struct inbox *inbox = table_get(&hub->inboxes, epoch);

    sort_events(hub, inbox);

    struct jit_event_list taken = inbox->waiting;

    inbox->waiting = (struct jit_event_list){0};
    pthread_mutex_unlock(&hub->lock);
    return taken;
}

uint64_t jit_hub_lost_events(struct jit_hub *hub, uint32_t epoch)
{
    pthread_mutex_lock(&hub->lock);

    uint64_t dropped = ((const struct inbox *)table_get(&hub->inboxes, epoch))->dropped;

    pthread_mutex_unlock(&hub->lock);
    return dropped + jit_maps_lost_events(hub->maps, epoch);
}
