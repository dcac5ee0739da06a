/* For lli to compile and qemu to translate. Each line of input, "spin MILLISECONDS" or "leak
 * BYTES", is answered with "done". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

volatile unsigned long sink;
void *volatile leaked;

__attribute__((noinline)) unsigned long hot_loop(unsigned long seed)
{
    for (int i = 0; i < 1000000; i++)
        seed = seed * 6364136223846793005UL + (seed >> 7);
    return seed;
}

__attribute__((noinline)) void leak_block(size_t size)
{
    leaked = malloc(size);
}

static long now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int main(void)
{
    char line[100];

    while (fgets(line, sizeof(line), stdin)) {
        long count = strtol(line + strlen("spin "), NULL, 10);

        if (line[0] == 'l')
            leak_block(count);
        else
            for (long end = now_ms() + count; now_ms() < end;)
                sink = hot_loop(sink);
        puts("done");
        fflush(stdout);
    }
    return 0;
}
