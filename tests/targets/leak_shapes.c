/* Until its input ends: heavy churn, a cache that fills, and two light leaks. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#define FRAME __attribute__((noinline))
#define TICK_MS 10
#define CACHE_TICKS 60

static void *volatile kept;
static void *volatile buffers[32], *volatile cache[CACHE_TICKS];

FRAME void heavy_churn(void)
{
    for (int i = 0; i < 8; i++) {
        long slot = random() % 32;

        free(buffers[slot]);
        buffers[slot] = malloc(1 + random() % 2000000);
    }
}

FRAME void bounded_cache(long tick)
{
    free(cache[tick % CACHE_TICKS]);
    cache[tick % CACHE_TICKS] = malloc(100000);
}

FRAME void light_leak(void)
{
    kept = malloc(1000);
}

FRAME void mapping_leak(void)
{
    kept = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static long now_in_ticks(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (now.tv_sec * 1000 + now.tv_nsec / 1000000) / TICK_MS;
}

int main(void)
{
    /* It catches up with the clock, so that the rates hold on a busy machine. */
    for (long tick = now_in_ticks(); !poll(&(struct pollfd){0, POLLIN, 0}, 1, TICK_MS);) {
        for (; tick < now_in_ticks(); tick++) {
            heavy_churn();
            bounded_cache(tick);
            light_leak();
            mapping_leak();
        }
    }
    return 0;
}
