/* Leaks memory through a malloc of its own, which a stripped build shows no trace of; or, as the
 * innocent twin, maps plain buffers. Usage: hidden_malloc STYLE BLOCK_BYTES TOTAL_BYTES [wait] */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CHUNK_BYTES (1UL << 20)
#define RESERVED_BYTES (1UL << 30)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static char *volatile cursor, *volatile buffers[3];
static void *volatile last;

static char *map(size_t bytes)
{
    return mmap(NULL, bytes, PROT_READ | PROT_WRITE, PRIVATE, -1, 0);
}

static void *from_break(size_t bytes)
{
    return sbrk((intptr_t)bytes);
}

/* It keeps offsets, and no pointer into a chunk. */
static void *from_chunks(size_t bytes)
{
    static char *chunk;
    static size_t used;

    if (!chunk || used + bytes > CHUNK_BYTES) {
        chunk = map(CHUNK_BYTES);
        used = 0;
    }
    used += bytes;
    return chunk + used - bytes;
}

static void *from_reserve(size_t bytes)
{
    cursor = (cursor ?: map(RESERVED_BYTES)) + bytes;
    return cursor - bytes;
}

static void *from_system_call(size_t bytes)
{
    if (!cursor)
        cursor =
            (char *)syscall(SYS_mmap, 0, RESERVED_BYTES, PROT_READ | PROT_WRITE, PRIVATE, -1, 0);
    return from_reserve(bytes);
}

static void leak(void *(*allocate)(size_t), size_t bytes, size_t total)
{
    for (size_t done = 0; done < total; done += bytes) {
        last = memset(allocate(bytes), 1, bytes);
        last = NULL;
    }
}

/* A full arena, whose blocks are in a list. */
static void fill_list(size_t bytes, size_t total)
{
    char *arena = map(total);

    for (size_t at = bytes; at + bytes <= total; at += bytes)
        *(void **)(arena + at) = arena + at - bytes;
}

/* One block, behind a header that leads to the allocator's state. */
static void fill_with_header(size_t total)
{
    char *volatile **chunk = memset(map(total), 1, total);

    *chunk = &cursor;
}

static void use_briefly(size_t total)
{
    char *chunks[64];

    for (size_t i = 0; i < 64; i++)
        last = chunks[i] = memset(map(total / 64), 1, total / 64);
    for (size_t i = 0; i < 64; i++)
        munmap(chunks[i], total / 64);
}

static void fill_buffers(const char *style, size_t total)
{
    size_t count = strcmp(style, "buffers") == 0 ? 3 : 1;

    for (size_t i = 0; i < count; i++)
        buffers[i] = memset(map(strcmp(style, "sparse_buffer") ? total : RESERVED_BYTES), 1, total);
    if (strcmp(style, "brief_buffer") == 0)
        munmap(buffers[0], total);
}

int main(int argc, char **argv)
{
    const char *style = argv[1];
    size_t bytes = strtoul(argv[2], NULL, 10), total = strtoul(argv[3], NULL, 10);

    if (argc > 4 && (!from_reserve(0) || write(1, "ready\n", 6) < 0 || getchar() == EOF))
        return 1;
#ifdef WITH_MALLOC
    leak(malloc, bytes, strcmp(style, "malloc") == 0 ? total : bytes);
#endif
    if (strcmp(style, "header") == 0)
        fill_with_header(total);
    else if (strcmp(style, "break") == 0)
        leak(from_break, bytes, total);
    else if (strcmp(style, "chunks") == 0)
        leak(from_chunks, bytes, total);
    else if (strcmp(style, "reserve") == 0)
        leak(from_reserve, bytes, total);
    else if (strcmp(style, "system_call") == 0)
        leak(from_system_call, bytes, total);
    else if (strcmp(style, "list") == 0)
        fill_list(bytes, total);
    else if (strcmp(style, "brief_chunks") == 0)
        use_briefly(total);
    else if (strstr(style, "buffer"))
        fill_buffers(style, total);
    if (argc > 4 && write(1, "done\n", 5) > 0)
        pause();
    return 0;
}
