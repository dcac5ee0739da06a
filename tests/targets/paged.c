/* A cache whose blocks have a header, as SQLite's do, so that all its pointers lead inside them.
 * A buffer that is nearer to its global has an old pointer to one of the pages. */
#include <stdlib.h>
#include <unistd.h>

#define PAGES 500
#define PAGE_BYTES 4368
#define HEADER_BYTES 8

void **volatile buffer, **volatile cache;

static void **allocate(size_t bytes)
{
    char *block = calloc(1, HEADER_BYTES + bytes);

    return (void **)(block + HEADER_BYTES);
}

__attribute__((noinline)) static void fill(void)
{
    void **table = allocate(PAGES * sizeof(*table));

    for (int i = 0; i < PAGES; i++)
        table[i] = allocate(PAGE_BYTES);
    for (int i = 0; i < PAGES; i++)
        *(void **)table[i] = table[(i + 1) % PAGES];
    buffer = calloc(1, 6000);
    buffer[600] = table[7];
    cache = allocate(64);
    *cache = allocate(128);
    *(void **)*cache = table;
}

int main(void)
{
    char byte;

    fill();
    return write(STDOUT_FILENO, "0\n", 2) != 2 || read(STDIN_FILENO, &byte, 1) < 0;
}
