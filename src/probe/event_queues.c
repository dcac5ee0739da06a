#include "nmtbpf/probe/event_queues.h"

#include "nmtbpf/base/table.h"

#include <pthread.h>

#define MAPPING_BATCH 1024
/* Several seconds of the busiest target, in case its scan takes that long. */
#define MAX_QUEUED (1 << 20)

struct queue {
    struct event_list list;
    int64_t dropped;
    void (*remind)(void *context);
    void *context;
};

struct event_queues {
    struct probes *probes;
    pthread_mutex_t lock;
    struct table by_epoch;
};

struct event_queues *event_queues_create(struct probes *probes)
{
    struct event_queues *queues = mem_alloc(1, sizeof(*queues));

    *queues = (struct event_queues){.probes = probes, .lock = PTHREAD_MUTEX_INITIALIZER};
    return queues;
}

void event_queues_destroy(struct event_queues *queues)
{
    if (queues)
        table_release(&queues->by_epoch);
    free(queues);
}

void event_queues_open(struct event_queues *queues, uint32_t epoch, void (*remind)(void *context),
                       void *context)
{
    struct queue *queue = mem_alloc(1, sizeof(*queue));

    *queue = (struct queue){.remind = remind, .context = context};
    pthread_mutex_lock(&queues->lock);
    table_put(&queues->by_epoch, epoch, queue);
    pthread_mutex_unlock(&queues->lock);
}

void event_queues_close(struct event_queues *queues, uint32_t epoch)
{
    pthread_mutex_lock(&queues->lock);

    AUTO_FREE struct queue *queue = table_remove(&queues->by_epoch, epoch);

    pthread_mutex_unlock(&queues->lock);
    vec_free(&queue->list.events);
}

static void sort_event(void *by_epoch, const struct event *event)
{
    bool is_mapping = event->kind <= EVENT_REMAP;
    struct queue *queue = table_get(by_epoch, is_mapping ? event->epoch : LIFECYCLE_QUEUE);

    if (!queue)
        return;
    if (queue->list.events.count < MAX_QUEUED)
        vec_push(&queue->list.events, *event);
    else
        queue->dropped++;
    if (queue->list.events.count == (is_mapping ? MAPPING_BATCH : 1))
        queue->remind(queue->context);
}

int64_t event_queues_take(struct event_queues *queues, uint32_t epoch, struct event_list *list)
{
    pthread_mutex_lock(&queues->lock);
    probes_consume_events(queues->probes, sort_event, &queues->by_epoch);

    struct queue *queue = table_get(&queues->by_epoch, epoch), taken = *queue;

    queue->list = (struct event_list){0};
    queue->dropped = 0;
    pthread_mutex_unlock(&queues->lock);
    vec_for_each (event, &taken.list.events)
        vec_push(&list->events, *event);
    vec_free(&taken.list.events);
    return taken.dropped;
}
