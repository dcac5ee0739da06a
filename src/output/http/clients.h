/* Bounds the number of connections, their age and their answers' memory. evhttp does none of that:
 * it knows only an idle timeout, which a byte now and then defeats. */
#pragma once

#include <event2/bufferevent.h>
#include <event2/event.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_CLIENTS 32

struct client {
    struct bufferevent *stream; /* with a reference of its own */
    int64_t deadline_ms;
    size_t answer_bytes;
};

/* Zeroed, it is empty. */
struct clients {
    struct client items[MAX_CLIENTS]; /* the oldest first */
    size_t count;
};

/* The stream for a new connection. With no room, the oldest one that has yet to send its request is
 * closed, or else the oldest of all: stalled clients must not lock a scraper out. */
struct bufferevent *clients_admit(struct clients *clients, struct event_base *base);
/* Notes that `stream` has its answer, and gives it time to read that. */
void clients_note_answer(struct clients *clients, const struct bufferevent *stream, size_t bytes);
/* Closes the connections that are overdue, and lets go of those that evhttp has finished with. */
void clients_sweep(struct clients *clients);
/* The size of all answers that are still being sent. */
size_t clients_answer_bytes(const struct clients *clients);
