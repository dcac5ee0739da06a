/* How threads reach what another thread owns: they send it a function to run, and a message for
 * that function. Messages are handled one at a time, in the order in which they were sent. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct mailbox;

/* With NULL for one, a message only lets the timer run. */
typedef void (*message_handler)(void *owner, void *message);
/* Does what is due by the clock. Returns the now_ns at which more will be, or INT64_MAX. */
typedef int64_t (*timer_handler)(void *owner, int64_t now_ns);

/* With a thread of its own, which runs `timer` after each batch of messages, if that is not NULL.
 * Like a lack of memory, a lack of threads ends nmtbpf. */
struct mailbox *mailbox_start(const char *thread_name, void *owner, timer_handler timer);
/* For a thread that polls: it calls mailbox_deliver once the eventfd `wake_fd` is readable. */
struct mailbox *mailbox_create(void *owner, int wake_fd);
void mailbox_deliver(struct mailbox *box);
/* Delivers what is waiting, and ends the thread. Later messages are dropped. */
void mailbox_close(struct mailbox *box);
/* Closes it too. Accepts NULL. */
void mailbox_destroy(struct mailbox *box);

/* Sends a copy of the message, and does not wait. */
void mailbox_send(struct mailbox *box, message_handler handle, const void *message, size_t size);
#define mailbox_post(box, handle, ...)                                                             \
    mailbox_send(box, handle, &(__VA_ARGS__), sizeof(__VA_ARGS__))
/* Lends the message, and waits until it has been handled. False if the box is closed. */
bool mailbox_call(struct mailbox *box, message_handler handle, void *message);
