/* For each line of input, allocates and frees a block from each of 4,096 stacks. */
#include <stdio.h>
#include <stdlib.h>

#define APART __attribute__((noipa)) static void

static void *volatile block;
static volatile int turns;

APART leaf(void)
{
    block = malloc(16);
    free(block);
    turns++;
}

APART left(int depth);
APART right(int depth);

#define BRANCH(name)                                                                               \
    APART name(int depth)                                                                          \
    {                                                                                              \
        if (depth) {                                                                               \
            left(depth - 1);                                                                       \
            right(depth - 1);                                                                      \
        } else {                                                                                   \
            leaf();                                                                                \
        }                                                                                          \
        turns++;                                                                                   \
    }

BRANCH(left)
BRANCH(right)

int main(void)
{
    for (char line[16]; fgets(line, sizeof(line), stdin); fflush(stdout)) {
        left(12);
        puts("done");
    }
    return 0;
}
