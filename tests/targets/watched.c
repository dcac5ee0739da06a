/* Allocates as it is told on stdin, for a test to watch. It answers each line with "ok".
 *
 *   big N, small N   keep N blocks of 32 KiB, or of 100 bytes
 *   hold N           hold N blocks of 1 MiB in all, in the array `held`
 *   drip             start a thread that leaks for ever
 *   scatter N        allocate N blocks of 1,000 bytes, then free all but every 64th
 *   trim             malloc_trim
 *   exit N
 */
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline, noclone))
#define MOST_SCATTERED 100000

static void *touched(void *block, size_t size)
{
    memset(block, 1, size);
    __asm__ volatile("" : : "r"(block) : "memory");
    return block;
}

NOINLINE void keep_big(long count)
{
    while (count-- > 0)
        touched(malloc(32768), 32768);
}

NOINLINE void keep_small(long count)
{
    while (count-- > 0)
        touched(malloc(100), 100);
}

void *held[1024];

NOINLINE void hold(size_t count)
{
    for (size_t i = 0; i < sizeof(held) / sizeof(*held); i++) {
        if (i >= count)
            free(held[i]);
        held[i] = i >= count ? NULL : held[i] ?: touched(malloc(1 << 20), 1 << 20);
    }
    malloc_trim(0);
}

NOINLINE void *drip(void *unused)
{
    while (usleep(10000) == 0)
        touched(malloc(20000), 20000);
    return unused;
}

NOINLINE void scatter(long count)
{
    static void *blocks[MOST_SCATTERED];

    count = count < MOST_SCATTERED ? count : MOST_SCATTERED;
    for (long i = 0; i < count; i++)
        blocks[i] = touched(malloc(1000), 1000);
    for (long i = 0; i < count; i++) {
        if (i % 64 != 63)
            free(blocks[i]);
    }
}

int main(void)
{
    char line[64];
    pthread_t thread;

    setvbuf(stdout, NULL, _IONBF, 0);
    while (fgets(line, sizeof(line), stdin)) {
        size_t length = strcspn(line, " \n");
        long number = strtol(line + length, NULL, 10);

        line[length] = '\0';
        if (strcmp(line, "big") == 0)
            keep_big(number);
        else if (strcmp(line, "small") == 0)
            keep_small(number);
        else if (strcmp(line, "hold") == 0)
            hold(number);
        else if (strcmp(line, "drip") == 0)
            pthread_create(&thread, NULL, drip, NULL);
        else if (strcmp(line, "scatter") == 0)
            scatter(number);
        else if (strcmp(line, "trim") == 0)
            malloc_trim(0);
        else if (strcmp(line, "exit") == 0)
            return puts("ok") < 0 ? 1 : (int)number;
        puts("ok");
    }
    return 0;
}
