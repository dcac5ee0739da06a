/* The malloc family, under every kind of pressure that could upset a count. */
#include "puppet.h"

#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/prctl.h>

#define THREADS 8
#define MAX_BLOCKS 400000

static void *blocks[MAX_BLOCKS];
static long block_count;
static pthread_barrier_t barrier;
/* Volatile, so that the compiler cannot see that these calls fail. */
static volatile size_t huge = SIZE_MAX / 2;

static void hold_block(void *block)
{
    REQUIRE(block && block_count < MAX_BLOCKS);
    blocks[block_count++] = keep(block);
}

/* hold COUNT SIZE [TOUCH] */
COMMAND(hold)
{
    for (long i = 0; i < number[0]; i++) {
        hold_block(malloc(number[1]));
        if (number[2])
            memset(blocks[block_count - 1], 1, number[1]);
    }
    return block_count;
}

/* chain COUNT: blocks of the smallest size, for good. */
COMMAND(chain)
{
    static void *last;

    for (long i = 0; i < number[0]; i++) {
        void **link = malloc(sizeof(*link));

        REQUIRE(link);
        *link = last;
        last = keep(link);
    }
    return 0;
}

COMMAND(release)
{
    while (block_count)
        free(blocks[--block_count]);
    return 0;
}

/* Leaves 10 blocks of 1 + 2 + ... + 512 bytes, after 13 allocations of 1,023 + 6,000. */
COMMAND(family)
{
    void *aligned = NULL;

    hold_block(malloc(1));
    hold_block(calloc(2, 1));
    hold_block(realloc(keep(NULL), 4));
    hold_block(realloc(keep(malloc(1000)), 8));
    hold_block(reallocarray(keep(malloc(2000)), 4, 4));
    hold_block(memalign(16, 32));
    hold_block(aligned_alloc(64, 64));
    REQUIRE(posix_memalign(&aligned, 4096, 128) == 0);
    hold_block(aligned);
    hold_block(valloc(256));
    hold_block(memalign(256, 512));
    free(realloc(keep(malloc(3000)), 0));
    free(keep(NULL));
    return 0;
}

/* Every call fails, the resizes on the last block that is held. */
COMMAND(fail)
{
    void *block = keep(&barrier);

    REQUIRE(!keep(malloc(huge)) && !keep(calloc(huge, 4)) && !keep(memalign(64, huge)));
    REQUIRE(posix_memalign(&block, 64, huge) == ENOMEM && posix_memalign(&block, 3, 8) == EINVAL);
    REQUIRE(!realloc(keep(blocks[block_count - 1]), huge));
    /* The product wraps to exactly 0. */
    REQUIRE(!reallocarray(keep(blocks[block_count - 1]), huge + 1, 2));
    return 0;
}

static void run_threads(void *(*body)(void *), long rounds)
{
    pthread_t threads[THREADS];

    pthread_barrier_init(&barrier, NULL, THREADS);
    for (long i = 0; i < THREADS; i++)
        REQUIRE(pthread_create(&threads[i], NULL, body, (void *)(rounds * THREADS + i)) == 0);
    for (long i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

/* Thread i allocates blocks of 100 + i bytes, then frees every other one of its neighbour's. */
static NOINLINE void *allocate_then_free_others(void *argument)
{
    long me = (long)argument % THREADS, count = (long)argument / THREADS;

    pthread_barrier_wait(&barrier);
    for (long i = 0; i < count; i++)
        blocks[me * count + i] = keep(malloc(100 + me));
    pthread_barrier_wait(&barrier);
    for (long i = 0; i < count; i += 2)
        free(blocks[(me + 1) % THREADS * count + i]);
    return NULL;
}

COMMAND(threads)
{
    run_threads(allocate_then_free_others, number[0]);
    return THREADS;
}

/* With one arena and no caches, the address that one thread's realloc frees is the next that
 * another thread gets, often before that realloc has returned. */
static NOINLINE void *resize_and_free(void *argument)
{
    for (long i = 0; i < (long)argument / THREADS; i++) {
        void *block = keep(malloc(2000)), *blocker = keep(malloc(2000));

        free(keep(realloc(block, 9000)));
        free(blocker);
    }
    return NULL;
}

COMMAND(race)
{
#ifdef M_ARENA_MAX
    mallopt(M_ARENA_MAX, 1);
#endif
    run_threads(resize_and_free, number[0]);
    return THREADS;
}

/* plugin PATH */
COMMAND(plugin)
{
    REQUIRE(dlopen(text, RTLD_NOW | RTLD_GLOBAL));
    return 0;
}

COMMAND(plugin_hold)
{
    void *(*allocate)(size_t) = (void *(*)(size_t))dlsym(RTLD_DEFAULT, "plugin_allocate");

    REQUIRE(allocate);
    hold_block(allocate(number[0]));
    return 0;
}

static NOINLINE void *lex_word(void)
{
    return keep(malloc(10));
}

static inline __attribute__((always_inline)) void *parse_inlined(void)
{
    return keep(malloc(1000));
}

static NOINLINE void parse_line(void)
{
    hold_block(malloc(100));
    hold_block(lex_word());
}

static NOINLINE void descend(long depth, void (*bottom)(void))
{
    if (depth)
        descend(depth - 1, bottom);
    else
        bottom();
    keep(NULL);
}

static void hold_deep(void)
{
    hold_block(malloc(10000));
}

static NOINLINE void parse_nested(void)
{
    descend(100, hold_deep);
    keep(NULL);
}

COMMAND(parse)
{
    parse_line();
    hold_block(parse_inlined());
    parse_nested();
    return 0;
}

COMMAND(name)
{
    return prctl(PR_SET_NAME, text);
}

int main(void)
{
    static const struct command commands[] = {
        {"hold", hold},     {"chain", chain},   {"release", release},
        {"family", family}, {"fail", fail},     {"threads", threads},
        {"race", race},     {"plugin", plugin}, {"plugin_hold", plugin_hold},
        {"parse", parse},   {"name", name},     {0}};

    return serve(commands);
}
