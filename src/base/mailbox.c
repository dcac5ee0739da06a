#include "nmtbpf/base/mailbox.h"

#include "nmtbpf/base/error.h"
#include "nmtbpf/base/vec.h"

#include <pthread.h>
#include <sys/eventfd.h>

#define NS_PER_SECOND 1000000000

struct letter {
    message_handler handle;
    void *message;
    bool *handled; /* of a call; otherwise the message is a copy */
};

struct mailbox {
    void *owner;
    timer_handler timer;
    int wake_fd; /* -1 with a thread of its own */
    pthread_t thread;

    pthread_mutex_t lock; /* of what follows */
    pthread_cond_t arrived, answered;
    VEC(struct letter) letters;
    bool closed;
};

struct mailbox *mailbox_create(void *owner, int wake_fd)
{
    struct mailbox *box = mem_alloc(1, sizeof(*box));

    *box = (struct mailbox){.owner = owner,
                            .wake_fd = wake_fd,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .arrived = PTHREAD_COND_INITIALIZER,
                            .answered = PTHREAD_COND_INITIALIZER};
    return box;
}

void mailbox_deliver(struct mailbox *box)
{
    pthread_mutex_lock(&box->lock);

    __typeof__(box->letters) letters = box->letters;

    memset(&box->letters, 0, sizeof(box->letters));
    pthread_mutex_unlock(&box->lock);
    vec_for_each (letter, &letters) {
        if (letter->handle)
            letter->handle(box->owner, letter->message);
        if (!letter->handled) {
            free(letter->message);
            continue;
        }
        pthread_mutex_lock(&box->lock);
        *letter->handled = true;
        pthread_cond_broadcast(&box->answered);
        pthread_mutex_unlock(&box->lock);
    }
    vec_free(&letters);
}

/* False once the box is closed. */
static bool wait_for_work(struct mailbox *box, int64_t due_ns)
{
    struct timespec until = {due_ns / NS_PER_SECOND, due_ns % NS_PER_SECOND};

    pthread_mutex_lock(&box->lock);
    while (!box->letters.count && !box->closed && now_ns() < due_ns)
        pthread_cond_clockwait(&box->arrived, &box->lock, CLOCK_MONOTONIC, &until);

    bool open = !box->closed;

    pthread_mutex_unlock(&box->lock);
    return open;
}

static void *serve(void *argument)
{
    struct mailbox *box = argument;

    for (int64_t due_ns = INT64_MAX; wait_for_work(box, due_ns);) {
        mailbox_deliver(box);
        if (box->timer)
            due_ns = box->timer(box->owner, now_ns());
    }
    mailbox_deliver(box);
    return NULL;
}

struct mailbox *mailbox_start(const char *thread_name, void *owner, timer_handler timer)
{
    struct mailbox *box = mailbox_create(owner, -1);

    box->timer = timer;

    int rc = pthread_create(&box->thread, NULL, serve, box);

    if (rc) {
        log_message("cannot start a thread (%s); raise the limit on processes or on memory",
                    error_text(rc));
        _exit(EXIT_FAILURE);
    }
    pthread_setname_np(box->thread, thread_name);
    return box;
}

void mailbox_close(struct mailbox *box)
{
    pthread_mutex_lock(&box->lock);

    bool was_closed = box->closed;

    box->closed = true;
    pthread_cond_signal(&box->arrived);
    pthread_mutex_unlock(&box->lock);
    if (box->wake_fd >= 0)
        mailbox_deliver(box);
    else if (!was_closed)
        pthread_join(box->thread, NULL);
}

void mailbox_destroy(struct mailbox *box)
{
    if (box)
        mailbox_close(box);
    free(box);
}

static bool add_letter(struct mailbox *box, struct letter letter)
{
    pthread_mutex_lock(&box->lock);

    bool open = !box->closed;

    if (open) {
        vec_push(&box->letters, letter);
        pthread_cond_signal(&box->arrived);
        if (box->wake_fd >= 0)
            eventfd_write(box->wake_fd, 1);
    }
    while (open && letter.handled && !*letter.handled)
        pthread_cond_wait(&box->answered, &box->lock);
    pthread_mutex_unlock(&box->lock);
    return open;
}

void mailbox_send(struct mailbox *box, message_handler handle, const void *message, size_t size)
{
    void *copy = size ? memcpy(mem_alloc(1, size), message, size) : NULL;

    if (!add_letter(box, (struct letter){handle, copy, NULL}))
        free(copy);
}

bool mailbox_call(struct mailbox *box, message_handler handle, void *message)
{
    bool handled = false;

    return add_letter(box, (struct letter){handle, message, &handled});
}
