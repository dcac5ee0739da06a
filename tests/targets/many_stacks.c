/* For each number N on stdin, keeps one block from each of N different stacks, and answers "ok". */
#include <stdio.h>
#include <stdlib.h>

#define NOINLINE __attribute__((noinline, noclone, no_icf))
#define LEVELS 17

/* The bits of `path` choose between the two functions at each level. */
static void *turn_left(long path, int levels);
static void *turn_right(long path, int levels);

static inline __attribute__((always_inline)) void *descend(long path, int levels)
{
    void *block = !levels    ? malloc(16 + (size_t)rand() % 256)
                  : path & 1 ? turn_left(path >> 1, levels - 1)
                             : turn_right(path >> 1, levels - 1);

    __asm__ volatile("" : : "r"(block) : "memory");
    return block;
}

static NOINLINE void *turn_left(long path, int levels)
{
    return descend(path, levels);
}

static NOINLINE void *turn_right(long path, int levels)
{
    return descend(path, levels);
}

int main(void)
{
    char line[32];

    setvbuf(stdout, NULL, _IONBF, 0);
    while (fgets(line, sizeof(line), stdin)) {
        for (long path = strtol(line, NULL, 10); path > 0; path--)
            descend(path, LEVELS);
        puts("ok");
    }
    return 0;
}
