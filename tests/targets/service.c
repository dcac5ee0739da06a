/* A busy service. One thread serves requests of 100 allocations each, whose blocks live for a set
 * number of later allocations; some of them may leak. */
#include "puppet.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>
#include <time.h>

#define REQUEST_BLOCKS 100
#define LEAK_BYTES 72
#define SLOWEST_US 100000
#define NS_PER_SECOND 1000000000L

static _Atomic long pace;       /* allocations a second; 0 is flat out */
static _Atomic long work;       /* steps of computing for each allocation */
static _Atomic long leak_every; /* one allocation in this many leaks; 0 is none */
static _Atomic long map_every;  /* one in this many maps a page and unmaps it */
static _Atomic long allocations, leaked_bytes;
static _Atomic unsigned requests_by_us[SLOWEST_US + 1];
static void **ring;
static long ring_size;

static long clock_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

static uint64_t next_random(uint64_t state)
{
    return state * 6364136223846793005U + 1442695040888963407U;
}

static uint64_t compute(uint64_t state, long steps)
{
    for (long i = 0; i < steps; i++)
        state = next_random(state);
    return state;
}

static NOINLINE void *parse_request(uint64_t random)
{
    return keep(malloc(16 + (random >> 40) % 80));
}

static NOINLINE void *build_reply(uint64_t random)
{
    return keep(malloc(64 + (random >> 40) % 160));
}

static NOINLINE void remember_session(void)
{
    *(char *)keep(malloc(LEAK_BYTES)) = 1;
    leaked_bytes += LEAK_BYTES;
}

static NOINLINE uint64_t serve_request(uint64_t random)
{
    static long slot;
    long steps = work, leaks = leak_every, maps = map_every;

    for (int i = 0; i < REQUEST_BLOCKS; i++) {
        random = compute(random, steps + 1);
        if (maps && (long)(random >> 20) % maps == 0)
            munmap(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
        if (leaks && (long)(random >> 20) % leaks == 0) {
            remember_session();
            continue;
        }
        free(ring[slot]);
        ring[slot] = random >> 63 ? parse_request(random) : build_reply(random);
        *(char *)ring[slot] = 1;
        slot = slot + 1 == ring_size ? 0 : slot + 1;
    }
    allocations += REQUEST_BLOCKS;
    return random;
}

/* It catches up after a delay, as a service with a queue does, but by one second at most. */
static void wait_for_turn(long *due_ns)
{
    long now = clock_ns(), rate = pace;

    if (!rate || now - *due_ns > NS_PER_SECOND)
        *due_ns = now - (rate ? NS_PER_SECOND : 0);
    if (rate)
        *due_ns += REQUEST_BLOCKS * NS_PER_SECOND / rate;
    while (rate && pace == rate && *due_ns - clock_ns() > 500000)
        usleep(1000);
}

static void *run_service(void *unused)
{
    uint64_t random = clock_ns();

    while (allocations < 2 * ring_size)
        random = serve_request(random);
    for (long due_ns = clock_ns();; wait_for_turn(&due_ns)) {
        long began = clock_ns();

        random = serve_request(random);

        long took_us = (clock_ns() - began) / 1000;

        requests_by_us[took_us < SLOWEST_US ? took_us : SLOWEST_US]++;
    }
    return unused;
}

/* start BLOCKS: keeps that many alive. Answers once it has them all. */
COMMAND(start)
{
    pthread_t thread;

    ring_size = number[0];
    ring = keep(calloc(ring_size, sizeof(*ring)));
    REQUIRE(pthread_create(&thread, NULL, run_service, NULL) == 0);
    while (allocations < 2 * ring_size)
        usleep(1000);
    return 0;
}

#define SETTER(variable)                                                                           \
    COMMAND(set_##variable)                                                                        \
    {                                                                                              \
        return atomic_exchange(&(variable), number[0]);                                            \
    }

SETTER(pace)
SETTER(work)
SETTER(leak_every)
SETTER(map_every)

COMMAND(swell)
{
    return memset(keep(malloc(number[0])), 1, number[0]) == NULL;
}

COMMAND(count_allocations)
{
    return allocations;
}

COMMAND(count_leaked)
{
    return leaked_bytes;
}

/* The 99th percentile of the requests since it was last asked, in microseconds. */
COMMAND(p99)
{
    long total = 0, slower = 0, found = 0;

    for (long us = 0; us <= SLOWEST_US; us++)
        total += requests_by_us[us];
    for (long us = SLOWEST_US; us >= 0; us--) {
        slower += atomic_exchange(&requests_by_us[us], 0);
        if (!found && slower > total / 100)
            found = us;
    }
    return found;
}

int main(void)
{
    static const struct command commands[] = {{"start", start},
                                              {"pace", set_pace},
                                              {"work", set_work},
                                              {"leak_every", set_leak_every},
                                              {"map_every", set_map_every},
                                              {"swell", swell},
                                              {"allocations", count_allocations},
                                              {"leaked", count_leaked},
                                              {"p99", p99},
                                              {0}};

    _exit(serve(commands));
}
