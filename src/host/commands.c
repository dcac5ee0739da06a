#include "commands.h"

#include "nmtbpf/base/shared.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/base/vec.h"
#include "nmtbpf/target/glance.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>

/* Each process that holds its lock keeps one. */
#define MOST_READERS 16
#define PATIENCE_MS 50

struct commands {
    struct shared shared;
    int proc_fd;
    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t finished;
    VEC(struct command_line) asked, answered;
    int readers;
    int64_t stirred_ms; /* when a reader last began anything */
};

static void destroy(void *self)
{
    struct commands *commands = self;

    vec_for_each (line, &commands->answered)
        free(line->text);
    vec_free(&commands->answered);
    vec_free(&commands->asked);
    cleanup_close(&commands->proc_fd);
    free(commands);
}

struct commands *commands_create(int proc_fd)
{
    struct commands *commands = mem_alloc(1, sizeof(*commands));

    *commands = (struct commands){.shared = SHARED(destroy),
                                  .proc_fd = fcntl(proc_fd, F_DUPFD_CLOEXEC, 0),
                                  .lock = PTHREAD_MUTEX_INITIALIZER,
                                  .finished = PTHREAD_COND_INITIALIZER};
    return commands;
}

void commands_destroy(struct commands *commands)
{
    pthread_mutex_lock(&commands->lock);
    commands->asked.count = 0;
    pthread_mutex_unlock(&commands->lock);
    shared_release(commands);
}

void commands_ask(struct commands *commands, pid_t pid, uint64_t id)
{
    pthread_mutex_lock(&commands->lock);
    vec_push(&commands->asked, (struct command_line){.pid = pid, .id = id});
    pthread_mutex_unlock(&commands->lock);
}

static void *read_all(void *self)
{
    struct commands *commands = self;

    pthread_setname_np(pthread_self(), "commands");
    pthread_mutex_lock(&commands->lock);
    while (commands->asked.count) {
        struct command_line line = commands->asked.items[--commands->asked.count];

        commands->stirred_ms = now_ms();
        pthread_mutex_unlock(&commands->lock);
        line.text = glance_command(commands->proc_fd, line.pid);
        pthread_mutex_lock(&commands->lock);
        vec_push(&commands->answered, line);
    }
    commands->readers--;
    pthread_cond_signal(&commands->finished);
    pthread_mutex_unlock(&commands->lock);
    shared_release(commands);
    return NULL;
}

static void add_reader_if_needed(struct commands *commands)
{
    sigset_t all, before;
    pthread_t thread;

    if (!commands->asked.count || commands->readers == MOST_READERS ||
        (commands->readers && now_ms() - commands->stirred_ms < PATIENCE_MS))
        return;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    if (pthread_create(&thread, NULL, read_all, shared_retain(commands)) == 0) {
        pthread_detach(thread);
        commands->readers++;
        commands->stirred_ms = now_ms();
    } else {
        commands->shared.references--;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void commands_run(struct commands *commands, int most_ms)
{
    int64_t end_ms = now_ms() + most_ms;

    pthread_mutex_lock(&commands->lock);
    add_reader_if_needed(commands);
    while (commands->readers && now_ms() < end_ms) {
        int64_t until_ms = MIN(now_ms() + PATIENCE_MS, end_ms);
        struct timespec until = {until_ms / 1000, until_ms % 1000 * 1000000};

        pthread_cond_clockwait(&commands->finished, &commands->lock, CLOCK_MONOTONIC, &until);
        add_reader_if_needed(commands);
    }
    pthread_mutex_unlock(&commands->lock);
}

bool commands_take(struct commands *commands, struct command_line *line)
{
    pthread_mutex_lock(&commands->lock);

    bool has_one = commands->answered.count;

    if (has_one)
        *line = commands->answered.items[--commands->answered.count];
    pthread_mutex_unlock(&commands->lock);
    return has_one;
}
