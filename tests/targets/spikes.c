/* Peaks that no refresh sees.
 *
 *   spikes once        one spike among churn that allocates more in all
 *   spikes threads N   N threads each build a list of their own and free it, over and over
 *   spikes together N  the same, but all have built theirs before any frees, so the peak is fixed
 *   spikes busy        churns without end; for each line "MEGABYTES MS", makes a spike that long */
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define APART __attribute__((noipa))
#define MEGABYTE (1 << 20)
#define MOST_BLOCKS 400
#define MOST_THREADS 16

static void *volatile sink;
static pthread_barrier_t barrier, *together;

APART static void churn(size_t size)
{
    void *block = malloc(size);

    sink = block;
    free(block);
}

APART static void nightly_report(int megabytes, int ms)
{
    static void *volatile blocks[MOST_BLOCKS];

    for (int i = 0; i < megabytes; i++) {
        blocks[i] = malloc(MEGABYTE);
        memset(blocks[i], 1, MEGABYTE);
    }
    usleep(ms * 1000);
    for (int i = 0; i < megabytes; i++)
        free(blocks[i]);
}

APART static void keep_settings(void)
{
    sink = malloc(5000);
}

APART static void once(void)
{
    for (int i = 0; i < 200; i++) {
        if (i == 100) {
            keep_settings();
            usleep(300 * 1000);
            nightly_report(300, 0);
            usleep(300 * 1000);
        }
        churn(4 * MEGABYTE);
    }
}

/* Their sizes are primes, so that what a site holds must be a multiple of its own. */
APART static void *small_node(void)
{
    void *volatile node = malloc(1009);

    return node;
}

APART static void *large_node(void)
{
    void *volatile node = malloc(5003);

    return node;
}

static void wait_for_others(void)
{
    if (together)
        pthread_barrier_wait(together);
}

/* The lists get longer, so that new peaks race with other threads' frees all along. */
static void *build_lists(void *seed)
{
    unsigned state = (size_t)seed;

    for (int round = 1; round < MOST_BLOCKS; round += together ? 20 : 1) {
        void *nodes[MOST_BLOCKS];
        int count = rand_r(&state) % round;

        for (int i = 0; i < count; i++)
            nodes[i] = rand_r(&state) % 2 ? small_node() : large_node();
        wait_for_others();
        for (int i = 0; i < count; i++)
            free(nodes[i]);
        wait_for_others();
    }
    return NULL;
}

static void *churn_for_ever(void *unused)
{
    for (;;)
        churn(64);
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t threads[MOST_THREADS];
    char line[64], *rest;

    if (argc == 3) {
        size_t count = strtoul(argv[2], NULL, 10);

        pthread_barrier_init(&barrier, NULL, count);
        together = strcmp(argv[1], "together") == 0 ? &barrier : NULL;
        for (size_t i = 0; i < count; i++)
            pthread_create(&threads[i], NULL, build_lists, (void *)i);
        for (size_t i = 0; i < count; i++)
            pthread_join(threads[i], NULL);
    } else if (strcmp(argv[1], "once") == 0) {
        once();
    } else {
        mallopt(M_MMAP_THRESHOLD, MEGABYTE / 2);
        pthread_create(threads, NULL, churn_for_ever, NULL);
        while (fgets(line, sizeof(line), stdin)) {
            int megabytes = (int)strtol(line, &rest, 10);

            nightly_report(megabytes, (int)strtol(rest, NULL, 10));
            puts("done");
            fflush(stdout);
        }
    }
    return 0;
}
