/* A service with three ways to grow. Each command takes a number of megabytes. */
#include "puppet.h"

#include <sys/mman.h>

#define MEGABYTE (1 << 20)

static void *kept;

static inline __attribute__((always_inline)) void hold(void *block, size_t size)
{
    REQUIRE(block && block != MAP_FAILED);
    memset(block, 1, size);
    *(void **)block = kept;
    kept = keep(block);
}

COMMAND(open_sessions)
{
    for (long i = 0; i < number[0] * 64; i++)
        hold(malloc(MEGABYTE / 64), MEGABYTE / 64);
    return 0;
}

COMMAND(map_tiles)
{
    for (long i = 0; i < number[0]; i++)
        hold(mmap(NULL, MEGABYTE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
             MEGABYTE);
    return 0;
}

COMMAND(queue_uploads)
{
    for (long i = 0; i < number[0] * 16; i++)
        hold(malloc(MEGABYTE / 16), MEGABYTE / 16);
    return 0;
}

int main(void)
{
    return serve((const struct command[]){{"open_sessions", open_sessions},
                                          {"map_tiles", map_tiles},
                                          {"queue_uploads", queue_uploads},
                                          {0}});
}
