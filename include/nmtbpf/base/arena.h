/* Memory that is freed all at once and never moves. Zeroed, an arena is empty. */
#pragma once

#include <stddef.h>

struct arena {
    struct arena_block *blocks;
};

/* Zeroed, and aligned for any pointer or 64-bit number. */
__attribute__((returns_nonnull)) void *arena_alloc(struct arena *arena, size_t count, size_t size);
__attribute__((returns_nonnull)) void *arena_copy(struct arena *arena, const void *data,
                                                  size_t size);
/* NULL stays NULL. */
char *arena_strdup(struct arena *arena, const char *text);
__attribute__((returns_nonnull, format(printf, 2, 3))) char *arena_printf(struct arena *arena,
                                                                          const char *format, ...);
void arena_release(struct arena *arena);
