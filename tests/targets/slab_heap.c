/* slab_heap THREADS: shapes the heap of any malloc, the same way for the same seed.
 *
 * -DHOOKS='"FILE"' names a header that defines, for one allocator:
 *   static long own_used_bytes(int thread);   its own statistics, summed over the threads
 *   static void apply_remedy(int thread, long which);   0 for reclaimable, 1 for stranded bytes
 * Each thread calls them in turn. Weak declarations serve a preloaded and a linked allocator alike.
 * For a prefixed one, add -Dmalloc=... and likewise for free and malloc_usable_size. */
#include "puppet.h"

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>

#ifndef HOOKS
#define HOOKS "slab_heap_jemalloc.h"
#endif
#include HOOKS

#define MAX_THREADS 8
#define MAX_BLOCKS (1 << 25)

struct worker {
    pthread_t thread;
    sem_t go;
    int index;
    bool retired;
    uint64_t random;
};

typedef long job(struct worker *worker, const long *number);

static struct worker workers[MAX_THREADS];
static int thread_count;
static sem_t done;
static job *current_job;
static long arguments[6], result;
/* Block i was made by thread i % thread_count. */
static void *blocks[MAX_BLOCKS];
static long block_count, first_new;

#define JOB(name)                                                                                  \
    static long name(struct worker *worker, const long *number __attribute__((unused)))
#define EACH_BLOCK(i, thread, from)                                                                \
    for (long(i) = (from) + (thread); (i) < block_count; (i) += thread_count)

static uint64_t below(struct worker *worker, uint64_t limit)
{
    worker->random = worker->random * 6364136223846793005ULL + 1442695040888963407ULL;
    return (worker->random >> 24) % limit;
}

/* As likely in each doubling, from 1 byte to 2^bits. */
static size_t any_size(struct worker *worker, int bits)
{
    uint64_t least = 1ULL << below(worker, bits);

    return least + below(worker, least + 1);
}

static void make(long i, size_t size, size_t touched)
{
    REQUIRE(blocks[i] = malloc(size));
    memset(blocks[i], 0x5a, size < touched ? size : touched);
}

static void drop(long i)
{
    free(blocks[i]);
    blocks[i] = NULL;
}

static void *work(void *argument)
{
    struct worker *worker = argument;

    free(keep(malloc(1)));
    sem_post(&done);
    while (sem_wait(&worker->go) == 0 && !worker->retired) {
        result += current_job(worker, arguments);
        sem_post(&done);
    }
    return NULL;
}

/* One after the other, so that a seed gives one heap. The first is the main thread. */
static long on_each_thread(job *run, const long *number)
{
    memcpy(arguments, number, sizeof(arguments));
    current_job = run;
    result = run(workers, number);
    for (int i = 1; i < thread_count; i++) {
        if (!workers[i].retired)
            REQUIRE(sem_post(&workers[i].go) == 0 && sem_wait(&done) == 0);
    }
    return result;
}

static void add_slots(long count)
{
    first_new = block_count;
    block_count += count - count % thread_count;
    REQUIRE(block_count <= MAX_BLOCKS);
}

JOB(make_mixed)
{
    worker->random = number[1] * MAX_THREADS + worker->index;
    EACH_BLOCK(i, worker->index, first_new)
    {
        int bits = below(worker, 200) == 0 ? 24 : below(worker, 10) == 0 ? 18 : 12;

        make(i, i == first_new ? 70 << 20 : any_size(worker, bits), 1 << 16);
    }
    return 0;
}

JOB(drop_mixed)
{
    for (long i = first_new + 1; i < block_count; i++) {
        if (below(worker, i % thread_count == worker->index ? 3 : 12) == 0)
            drop(i);
    }
    return 0;
}

/* mix COUNT SEED: blocks of all sizes. Each thread frees some of its own and some of the others'.
 */
COMMAND(mix)
{
    add_slots(number[0]);
    on_each_thread(make_mixed, number);
    return on_each_thread(drop_mixed, number);
}

JOB(make_filled)
{
    EACH_BLOCK(i, worker->index, first_new)
    make(i, number[1] + below(worker, number[2] + 1), SIZE_MAX);
    return 0;
}

/* fill MB SIZE [SPREAD]: written blocks of SIZE to SIZE + SPREAD bytes. */
COMMAND(fill)
{
    add_slots((number[0] << 20) / (number[1] + number[2] / 2));
    return on_each_thread(make_filled, number);
}

JOB(drop_runs)
{
    EACH_BLOCK(i, worker->index, 0)
    {
        if (i / thread_count % number[1] >= number[0])
            drop(i);
    }
    return 0;
}

/* thin KEPT EVERY: each thread keeps the first KEPT of EVERY blocks. "1 10" fragments the heap, and
 * "1000 10000" frees in bulk. */
COMMAND(thin)
{
    return on_each_thread(drop_runs, number);
}

/* The last thread exits, and leaves its blocks. */
COMMAND(retire)
{
    struct worker *worker = &workers[thread_count - 1];

    worker->retired = true;
    sem_post(&worker->go);
    return pthread_join(worker->thread, NULL);
}

static void *churn_a_while(void *argument)
{
    struct worker *worker = argument;

    for (int round = 0; round < 50000; round++) {
        void *block = malloc(any_size(worker, below(worker, 500) ? 12 : 23));

        *(char *)block = 1;
        free(__atomic_exchange_n(&blocks[below(worker, block_count)], block, __ATOMIC_ACQ_REL));
    }
    return NULL;
}

static long churned_rounds;

static void *churn_for_ever(void *argument)
{
    for (pthread_t thread;; pthread_join(thread, NULL)) {
        __atomic_add_fetch(&churned_rounds, 1, __ATOMIC_RELAXED);
        REQUIRE(pthread_create(&thread, NULL, churn_a_while, argument) == 0);
        churn_a_while(workers);
    }
    return NULL;
}

/* Replaces the blocks for ever, from a thread that stays and from threads that come and go. */
COMMAND(churn)
{
    static struct worker passing = {.random = 1};

    return pthread_create(&passing.thread, NULL, churn_for_ever, &passing);
}

/* Answers once both of those threads have left the call that they were in. */
COMMAND(move_on)
{
    long round = __atomic_load_n(&churned_rounds, __ATOMIC_RELAXED);

    while (__atomic_load_n(&churned_rounds, __ATOMIC_RELAXED) == round)
        usleep(1000);
    return 0;
}

/* list PATH: writes the address and usable size of each block that is held. Returns their bytes. */
COMMAND(list)
{
    int file = open(text, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    long bytes = 0;

    for (long i = 0; i < block_count; i++) {
        uint64_t block[2] = {(uintptr_t)blocks[i], blocks[i] ? malloc_usable_size(blocks[i]) : 0};

        REQUIRE(!blocks[i] || write(file, block, sizeof(block)) == sizeof(block));
        bytes += block[1];
    }
    close(file);
    return bytes;
}

JOB(ask_allocator)
{
    return own_used_bytes(worker->index);
}

COMMAND(own)
{
    return on_each_thread(ask_allocator, number);
}

JOB(cure)
{
    apply_remedy(worker->index, number[0]);
    return 0;
}

COMMAND(remedy)
{
    return on_each_thread(cure, number);
}

int main(int argc, char **argv)
{
    static const struct command commands[] = {
        {"mix", mix},         {"fill", fill}, {"thin", thin}, {"retire", retire}, {"churn", churn},
        {"move_on", move_on}, {"list", list}, {"own", own},   {"remedy", remedy}, {0},
    };

    thread_count = argc > 1 ? atoi(argv[1]) : 1;
    REQUIRE(thread_count >= 1 && thread_count <= MAX_THREADS);
    sem_init(&done, 0, 0);
    free(keep(malloc(1)));
    for (int i = 1; i < thread_count; i++) {
        workers[i].index = i;
        sem_init(&workers[i].go, 0, 0);
        REQUIRE(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
        sem_wait(&done);
    }
    return serve(commands);
}
