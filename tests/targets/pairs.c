/* For benchmarks: times malloc/free pairs at a stack depth of its caller's choosing. */
#include "puppet.h"

#include <pthread.h>
#include <spawn.h>
#include <sys/wait.h>
#include <time.h>

struct job {
    long pairs, frames;
};

#ifdef __cplusplus
#define PAIR(size) ::operator delete(keep(::operator new(size)))
#else
#define PAIR(size) free(keep(malloc(size)))
#endif

static NOINLINE void descend(const struct job *job, long frames)
{
    char locals[64]; /* so that the frames are of a usual size */

    keep(locals);
    if (frames > 1)
        descend(job, frames - 1);
    for (long i = 0; frames <= 1 && i < job->pairs; i++)
        PAIR(32 + i % 8 * 16);
    keep(locals);
}

static void *work(void *argument)
{
    const struct job *job = (const struct job *)argument;

    descend(job, job->frames - 3); /* this function and libc's two make up the rest */
    return keep(NULL);
}

static long now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* pairs COUNT THREADS FRAMES: answers with the nanoseconds that it took, COUNT on each thread. */
COMMAND(pairs)
{
    struct job job = {number[0], number[2]};
    pthread_t threads[8];
    long began = now_ns();

    for (long i = 0; i < number[1]; i++)
        REQUIRE(pthread_create(&threads[i], NULL, work, &job) == 0);
    for (long i = 0; i < number[1]; i++)
        pthread_join(threads[i], NULL);
    return now_ns() - began;
}

static void *held[1 << 22];
static long held_count, held_size;

/* hold COUNT SIZE */
COMMAND(hold)
{
    held_size = number[1];
    REQUIRE(held_count + number[0] <= (long)(sizeof(held) / sizeof(*held)));
    for (long i = 0; i < number[0]; i++)
        held[held_count++] = malloc(held_size);
    return held_count;
}

/* replace COUNT: frees and allocates again that many held blocks, chosen at random. */
COMMAND(replace)
{
    long began = now_ns();

    for (long i = 0; i < number[0]; i++) {
        void **block = &held[random() % held_count];

        free(*block);
        *block = malloc(held_size);
    }
    return now_ns() - began;
}

COMMAND(system_calls)
{
    long began = now_ns();

    for (long i = 0; i < number[0]; i++)
        getppid();
    return now_ns() - began;
}

/* spawn COUNT: runs that many short processes, one after another. */
COMMAND(spawn)
{
    char name[] = "true", *arguments[] = {name, NULL};
    long began = now_ns();
    pid_t child;

    for (long i = 0; i < number[0]; i++) {
        REQUIRE(posix_spawnp(&child, name, NULL, NULL, arguments, environ) == 0);
        REQUIRE(waitpid(child, NULL, 0) == child);
    }
    return now_ns() - began;
}

int main(void)
{
    static const struct command commands[] = {
        {"pairs", pairs}, {"hold", hold}, {"replace", replace}, {"system_calls", system_calls},
        {"spawn", spawn}, {NULL, NULL},
    };

    return serve(commands);
}
