/* The heap's only free chunk has the size given when a thread first calls malloc, and so becomes
 * its cache, as in an arena that an earlier thread has left. Prints how much that cache holds. */
#include "puppet.h"

#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>

#define BINS 64
#define CACHED_PER_BIN 7
#define UNCACHED_CHUNK 2048

static sem_t hole_is_ready;

static void *fill_cache(void *unused)
{
    void *blocks[BINS * CACHED_PER_BIN];
    long cached = 0;

    sem_wait(&hole_is_ready);
    free(keep(malloc(1032)));
    for (int i = 0; i < BINS * CACHED_PER_BIN; i++) {
        blocks[i] = keep(malloc(24 + 16 * (i % BINS)));
        cached += (long)malloc_usable_size(blocks[i]) + 8;
    }
    for (int i = 0; i < BINS * CACHED_PER_BIN; i++)
        free(blocks[i]);
    answer(cached);
    pause();
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t thread;

    REQUIRE(argc == 2 && mallopt(M_ARENA_MAX, 1) && !sem_init(&hole_is_ready, 0, 0));
    pthread_create(&thread, NULL, fill_cache, NULL);

    void *larger = keep(malloc(UNCACHED_CHUNK + atol(argv[1]) - 8));

    keep(malloc(UNCACHED_CHUNK));
    free(larger);
    keep(malloc(UNCACHED_CHUNK - 8));
    sem_post(&hole_is_ready);
    return pthread_join(thread, NULL);
}
