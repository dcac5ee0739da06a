/* jemalloc's hooks for slab_heap.c. For a prefixed one, add -Dmallctl=... */
#pragma once

__attribute__((weak)) int mallctl(const char *name, void *old, size_t *size, void *new,
                                  size_t length);

static long own_used_bytes(int thread)
{
    uint64_t epoch = 1;
    size_t allocated, internal, size = sizeof(size_t);

    if (thread)
        return 0;
    REQUIRE(mallctl("epoch", NULL, NULL, &epoch, sizeof(epoch)) == 0);
    REQUIRE(mallctl("stats.allocated", &allocated, &size, NULL, 0) == 0);
    REQUIRE(mallctl("stats.arenas.4096.internal", &internal, &size, NULL, 0) == 0);
    return (long)(allocated - internal);
}

static void apply_remedy(int thread, long which)
{
    (void)which;
    REQUIRE(thread || mallctl("arena.4096.purge", NULL, NULL, NULL, 0) == 0);
}
