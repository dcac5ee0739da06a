/* Fills pages with blocks of one size, keeps one block a page, and lists those in a file. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK 256
#define PER_PAGE (4096 / BLOCK)
#define PAGES 1000

static void *blocks[PAGES * PER_PAGE];

static __attribute__((noipa)) void *make_survivor(void)
{
    return memset(malloc(BLOCK), 1, BLOCK);
}

int main(int argc, char **argv)
{
    FILE *list = argc == 2 ? fopen(argv[1], "w") : NULL;

    if (!list)
        return 2;
    for (int i = 0; i < PAGES * PER_PAGE; i++)
        blocks[i] = i % PER_PAGE ? malloc(BLOCK) : make_survivor();
    for (int i = 0; i < PAGES * PER_PAGE; i++) {
        if (i % PER_PAGE)
            free(blocks[i]);
        else
            fprintf(list, "%p\n", blocks[i]);
    }
    return fclose(list) != 0;
}
