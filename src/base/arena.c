#include "nmtbpf/base/arena.h"

#include "nmtbpf/base/util.h"

#include <stdarg.h>

#define FIRST_BLOCK_BYTES 4096
#define LARGEST_BLOCK_BYTES (256 * 1024)

struct arena_block {
    struct arena_block *next;
    size_t used, size;
    uint64_t data[];
};

void *arena_alloc(struct arena *arena, size_t count, size_t size)
{
    struct arena_block *block = arena->blocks;
    size_t bytes;

    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        bytes = SIZE_MAX / 2; /* which mem_alloc cannot give */
    bytes = align_up(bytes, sizeof(uint64_t));
    if (!block || block->size - block->used < bytes) {
        size_t usual = block ? MIN(block->size * 2, LARGEST_BLOCK_BYTES) : FIRST_BLOCK_BYTES;

        block = mem_alloc(1, sizeof(*block) + MAX(bytes, usual));
        block->size = MAX(bytes, usual);
        block->next = arena->blocks;
        arena->blocks = block;
    }
    block->used += bytes;
    return (char *)block->data + block->used - bytes;
}

void *arena_copy(struct arena *arena, const void *data, size_t size)
{
    void *copy = arena_alloc(arena, 1, size);

    return size ? memcpy(copy, data, size) : copy;
}

char *arena_strdup(struct arena *arena, const char *text)
{
    return text ? arena_copy(arena, text, strlen(text) + 1) : NULL;
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);

    char *text = arena_alloc(arena, 1, MAX(size, 1));

    va_start(args, format);
    vsnprintf(text, size, format, args);
    va_end(args);
    return text;
}

void arena_release(struct arena *arena)
{
    while (arena->blocks) {
        struct arena_block *next = arena->blocks->next;

        free(arena->blocks);
        arena->blocks = next;
    }
}
