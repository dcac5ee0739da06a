/* A service of any shape: some churn, and at most one leak, which is in a function named LEAK_*.
 * Commands describe it, and `start` sets it going. Each thread does an equal part. */
#include "puppet.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <time.h>

#define MAX_CHURNS 6
#define MAX_THREADS 8
#define TICK_NS 1000000L
#define GUST_PART 5
#define PATH_BITS 10

enum shape {
    NONE,
    BLOCKS,
    SHARED,
    REALLOC,
    DOUBLING,
    MAPPINGS,
    SAW,
    SPREAD
};

struct flow {
    long least, most; /* sizes */
    long per_1000_s, life_ms, at_random;
};

struct ring {
    void **blocks;
    long size, next;
    double due;
};

struct worker {
    long index;
    uint64_t random;
    struct ring rings[MAX_CHURNS], leak;
    char *buffer;
    size_t filled, room;
};

static struct flow churns[MAX_CHURNS], leak;
static long churn_count, threads, shape, paths, gust_ms, all_gust;
static _Atomic long leaked_bytes, ready;

static long draw(struct worker *worker, long bound)
{
    worker->random = worker->random * 6364136223846793005U + 1442695040888963407U;
    return (long)(worker->random >> 33) % bound;
}

static size_t draw_size(struct worker *worker, const struct flow *flow)
{
    return flow->least + draw(worker, flow->most - flow->least + 1);
}

static inline __attribute__((always_inline)) void *touched(char *block, size_t size)
{
    for (size_t at = 0; at < size; at += 4096)
        block[at] = 1;
    return keep(block);
}

#define SITE(name)                                                                                 \
    static __attribute__((noipa)) void *name(size_t size)                                          \
    {                                                                                              \
        return touched(malloc(size), size);                                                        \
    }
// clang-format off
#define EIGHT(each, name) \
    each(name##0) each(name##1) each(name##2) each(name##3) \
    each(name##4) each(name##5) each(name##6) each(name##7)
#define SIXTY_FOUR(each, name) \
    EIGHT(each, name##0) EIGHT(each, name##1) EIGHT(each, name##2) EIGHT(each, name##3) \
    EIGHT(each, name##4) EIGHT(each, name##5) EIGHT(each, name##6) EIGHT(each, name##7)
// clang-format on
#define LISTED(name) name,

EIGHT(SITE, churn_)
SIXTY_FOUR(SITE, LEAK_handler_)
SITE(LEAK_block)
SITE(batch_item)

static void *(*const churn_sites[])(size_t) = {EIGHT(LISTED, churn_)};
static void *(*const handlers[])(size_t) = {SIXTY_FOUR(LISTED, LEAK_handler_)};

static __attribute__((noipa)) void *route(int depth, long path, size_t size)
{
    if (!depth)
        return keep(LEAK_block(size));
    if (path & 1)
        return keep(route(depth - 1, path >> 1, size));
    return (char *)keep((char *)route(depth - 1, path >> 1, size) + 1) - 1;
}

static __attribute__((noipa)) void LEAK_append(struct worker *worker, size_t size)
{
    if (worker->filled + size > worker->room) {
        char *old = worker->buffer;

        worker->room = (worker->filled + size) * (shape == DOUBLING ? 2 : 1);
        worker->buffer = shape == DOUBLING ? malloc(worker->room) : realloc(old, worker->room);
        if (shape == DOUBLING && old) {
            memcpy(worker->buffer, old, worker->filled);
            free(old);
        }
    }
    memset(worker->buffer + worker->filled, 1, size);
    worker->filled += size;
}

static __attribute__((noipa)) void LEAK_map(size_t size)
{
    touched(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size);
}

static __attribute__((noipa)) void dispatch(struct worker *worker, size_t size)
{
    keep(handlers[draw(worker, 64)](size));
}

/* A batch is given back whole once it is full. */
static void add_to_batch(struct ring *batch, size_t size)
{
    if (batch->next == batch->size) {
        while (batch->next)
            free(batch->blocks[--batch->next]);
    }
    batch->blocks[batch->next++] = batch_item(size);
}

static void leak_once(struct worker *worker)
{
    size_t size = draw_size(worker, &leak);

    if (shape == REALLOC || shape == DOUBLING)
        LEAK_append(worker, size);
    else if (shape == MAPPINGS)
        LEAK_map(size);
    else if (shape == SAW)
        add_to_batch(&worker->leak, size);
    else if (shape == SPREAD)
        dispatch(worker, size);
    /* Where the site is shared, all but its last block are freed. */
    for (long left = shape == SHARED ? 10 : shape == BLOCKS; left > 0; left--) {
        void *block = route(paths > 1 ? PATH_BITS : 0, draw(worker, paths), size);

        free(left > 1 ? block : NULL);
    }
    leaked_bytes += shape == SAW ? 0 : (long)size;
}

static void churn_once(struct worker *worker, long which)
{
    struct ring *ring = &worker->rings[which];
    long slot = churns[which].at_random ? draw(worker, ring->size) : ring->next++ % ring->size;

    free(ring->blocks[slot]);
    ring->blocks[slot] = churn_sites[which](draw_size(worker, &churns[which]));
}

static void make_ring(struct ring *ring, const struct flow *flow, long sharers)
{
    ring->size = 1 + flow->per_1000_s * flow->life_ms / 1000000 / sharers;
    ring->blocks = keep(calloc(ring->size, sizeof(*ring->blocks)));
}

static long calls_due(struct ring *ring, const struct flow *flow, long sharers, long pace)
{
    ring->due += (double)(flow->per_1000_s * pace) / 1e6 / (double)sharers;

    long calls = (long)ring->due;

    ring->due -= (double)calls;
    return calls;
}

static void tick(struct worker *worker, long ms)
{
    long gust = !gust_ms ? 1 : ms % gust_ms < gust_ms / GUST_PART ? GUST_PART : 0;
    bool has_buffer = shape == REALLOC || shape == DOUBLING;

    for (long which = 0; which < churn_count; which++) {
        for (long n =
                 calls_due(&worker->rings[which], &churns[which], threads, all_gust ? gust : 1);
             n > 0; n--)
            churn_once(worker, which);
    }
    if (shape == NONE || (has_buffer && worker->index))
        return;
    for (long n = calls_due(&worker->leak, &leak, has_buffer ? 1 : threads, gust); n > 0; n--)
        leak_once(worker);
}

static void *work(void *context)
{
    struct worker *worker = context;
    struct timespec due;

    for (long which = 0; which < churn_count; which++) {
        struct ring *ring = &worker->rings[which];

        make_ring(ring, &churns[which], threads);
        for (long i = 0; i < ring->size; i++)
            ring->blocks[i] = churn_sites[which](draw_size(worker, &churns[which]));
    }
    make_ring(&worker->leak, &leak, threads);
    worker->leak.due = (double)worker->index / (double)threads;
    ready++;
    clock_gettime(CLOCK_MONOTONIC, &due);
    for (long ms = 0;; ms++) {
        tick(worker, ms);
        due.tv_sec += (due.tv_nsec + TICK_NS) / 1000000000;
        due.tv_nsec = (due.tv_nsec + TICK_NS) % 1000000000;
        if (ms % 2)
            clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
    }
    return NULL;
}

/* churn LEAST MOST CALLS_IN_1000_S LIFE_MS AT_RANDOM */
COMMAND(add_churn)
{
    REQUIRE(churn_count < MAX_CHURNS);
    churns[churn_count++] = (struct flow){number[0], number[1], number[2], number[3], number[4]};
    return 0;
}

/* leak SHAPE LEAST MOST CALLS_IN_1000_S PATHS LIFE_MS; the last is the period of a saw. */
COMMAND(set_leak)
{
    shape = number[0];
    leak = (struct flow){number[1], number[2], number[3], .life_ms = number[5]};
    paths = number[4];
    return 0;
}

/* start THREADS GUST_MS CHURN_GUSTS_TOO */
COMMAND(start)
{
    static struct worker workers[MAX_THREADS];
    pthread_t thread;

    threads = number[0];
    gust_ms = number[1];
    all_gust = number[2];
    REQUIRE(threads <= MAX_THREADS);
    for (long i = 0; i < threads; i++) {
        workers[i] = (struct worker){i, .random = i + 1};
        REQUIRE(pthread_create(&thread, NULL, work, &workers[i]) == 0);
    }
    while (ready < threads)
        usleep(1000);
    return 0;
}

COMMAND(count_leaked)
{
    return leaked_bytes;
}

int main(void)
{
    static const struct command commands[] = {
        {"churn", add_churn}, {"leak", set_leak}, {"start", start}, {"leaked", count_leaked}, {0}};

    _exit(serve(commands));
}
