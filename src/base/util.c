#include "nmtbpf/base/util.h"

#include "nmtbpf/base/vec.h"

#include <stdarg.h>
#include <time.h>

static void *checked(void *block)
{
    static const char message[] =
        "nmtbpf: out of memory; raise its limit (ulimit -v), or free some\n";

    /* Not stdio or exit, which may wait for another thread's locks. */
    if (!block) {
        (void)!write(STDERR_FILENO, message, sizeof(message) - 1);
        quick_exit(EXIT_FAILURE);
    }
    return block;
}

void *mem_alloc(size_t count, size_t size)
{
    return checked(calloc(MAX(count, 1), MAX(size, 1)));
}

void *mem_resize(void *block, size_t count, size_t size)
{
    return checked(reallocarray(block, MAX(count, 1), MAX(size, 1)));
}

void *mem_buffer(size_t size)
{
    return checked(aligned_alloc(CACHE_LINE_BYTES, align_up(MAX(size, 1), CACHE_LINE_BYTES)));
}

char *mem_strdup(const char *text)
{
    return checked(strdup(text));
}

char *mem_printf(const char *format, ...)
{
    va_list args;
    char *text;

    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return checked(length < 0 ? NULL : text);
}

static ssize_t append_to_text(void *cookie, const char *bytes, size_t size)
{
    mem_text *text = cookie;

    vec_reserve(text, text->count + size + 1);
    memcpy(text->items + text->count, bytes, size);
    text->items[text->count += size] = '\0';
    return (ssize_t)size;
}

FILE *mem_text_open(mem_text *text)
{
    append_to_text(text, "", 0);
    return checked(fopencookie(text, "w", (cookie_io_functions_t){.write = append_to_text}));
}

void *vec_grow(void *items, size_t *capacity, size_t needed, size_t item_size)
{
    if (items && needed <= *capacity)
        return items;
    *capacity = MAX(needed, MAX(*capacity * 2, 8));
    return mem_resize(items, *capacity, item_size);
}

void cleanup_free(void *block_variable)
{
    free(*(void **)block_variable);
}

void cleanup_close(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

void cleanup_fclose(FILE **file)
{
    if (*file)
        fclose(*file);
}

static int64_t read_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t now_ns(void)
{
    return read_ns(CLOCK_MONOTONIC);
}

int64_t now_ms(void)
{
    return now_ns() / 1000000;
}

int64_t thread_cpu_ns(void)
{
    return read_ns(CLOCK_THREAD_CPUTIME_ID);
}

int64_t process_cpu_ns(void)
{
    return read_ns(CLOCK_PROCESS_CPUTIME_ID);
}

uint64_t page_size(void)
{
    return (uint64_t)getpagesize();
}
