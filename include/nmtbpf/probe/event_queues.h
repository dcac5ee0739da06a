/* Sorts the ring's events: those of mappings into a queue for each process, and all others into one
 * more. Whoever takes from a queue empties the ring first, so it gets all that has happened. For
 * any thread to call. */
#pragma once

#include "nmtbpf/probe/probes.h"

/* In place of an epoch. */
#define LIFECYCLE_QUEUE 0

struct event_list {
    VEC(struct event) events;
};

struct event_queues;

struct event_queues *event_queues_create(struct probes *probes);
/* After its queues are closed. Accepts NULL. */
void event_queues_destroy(struct event_queues *queues);

/* `remind` is called, on any thread, when the queue should be emptied. It must not wait. */
void event_queues_open(struct event_queues *queues, uint32_t epoch, void (*remind)(void *context),
                       void *context);
void event_queues_close(struct event_queues *queues, uint32_t epoch);
/* Adds to `list`. Returns how many events the queue has had no room for since the last call. */
int64_t event_queues_take(struct event_queues *queues, uint32_t epoch, struct event_list *list);
