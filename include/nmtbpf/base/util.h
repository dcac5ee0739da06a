/* Allocation that cannot fail, scope cleanup, clocks and small arithmetic. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h> /* MIN, MAX */
#include <unistd.h>

#define CACHE_LINE_BYTES 64
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

/* -1, 0 or 1, for qsort. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* These end nmtbpf with status 1 when memory runs out, which never harms a target. A size that
 * comes from a target or a file is bounded before it gets here. mem_alloc zeroes. */
__attribute__((returns_nonnull)) void *mem_alloc(size_t count, size_t size);
__attribute__((returns_nonnull)) void *mem_resize(void *block, size_t count, size_t size);
__attribute__((returns_nonnull)) char *mem_strdup(const char *text);
__attribute__((returns_nonnull, format(printf, 1, 2))) char *mem_printf(const char *format, ...);
/* For the kernel to copy whole pages into; not zeroed. malloc starts a large block 16 bytes into a
 * page, where that is several times slower on AMD's processors. */
__attribute__((returns_nonnull)) void *mem_buffer(size_t size);

void cleanup_free(void *block_variable);
void cleanup_close(const int *fd);
void cleanup_fclose(FILE **file);

#define AUTO_FREE __attribute__((cleanup(cleanup_free)))
#define AUTO_CLOSE __attribute__((cleanup(cleanup_close)))
#define AUTO_FCLOSE __attribute__((cleanup(cleanup_fclose)))

/* CLOCK_MONOTONIC, which is also BPF's clock. */
int64_t now_ns(void);
int64_t now_ms(void);
int64_t thread_cpu_ns(void);
int64_t process_cpu_ns(void);

uint64_t page_size(void);

/* `alignment` is a power of two. */
static inline uint64_t align_down(uint64_t value, uint64_t alignment)
{
    return value & ~(alignment - 1);
}

static inline uint64_t align_up(uint64_t value, uint64_t alignment)
{
    return align_down(value + alignment - 1, alignment);
}

static inline bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}
