/* Each allocator's own functions. `leave` answers with the bytes that it left live. */
#include "puppet.h"

#if defined(MIMALLOC)
#include <mimalloc.h>

COMMAND(leave)
{
    mi_heap_t *heap = mi_heap_new();

    keep(mi_malloc(1));
    keep(mi_zalloc(2));
    keep(mi_calloc(2, 2));
    keep(mi_malloc_aligned(8, 64));
    keep(mi_realloc(mi_malloc_small(100), 16));
    keep(mi_recalloc(mi_zalloc_aligned(1000, 128), 4, 8));
    keep(mi_heap_malloc(heap, 64));
    keep(mi_heap_realloc(heap, mi_heap_calloc(heap, 10, 10), 128));
    keep(mi_new(256));
    keep(mi_strdup("seven.."));
    keep(mi_strndup("three of these", 3));
    mi_free_size(mi_mallocn(3, 100), 300);
    mi_free(mi_new_n(3, 100));
    return 511 + 8 + 4;
}
#elif defined(TCMALLOC)
#include <gperftools/tcmalloc.h>

COMMAND(leave)
{
    void *block;

    keep(tc_malloc(1));
    keep(tc_calloc(1, 2));
    keep(tc_realloc(tc_malloc(1000), 4));
    keep(tc_memalign(64, 8));
    REQUIRE(tc_posix_memalign(&block, 64, 16) == 0);
    keep(tc_malloc_skip_new_handler(32));
    tc_free_sized(tc_malloc(300), 300);
    tc_free(tc_valloc(300));
    return 63;
}
#else
#include <jemalloc/jemalloc.h>

COMMAND(leave)
{
    keep(mallocx(1, 0));
    keep(mallocx(2, MALLOCX_ALIGN(64) | MALLOCX_ZERO));
    keep(rallocx(mallocx(1000, 0), 4, 0));
    /* The first fits in its size class; the second cannot grow in place, and stays as it was. */
    REQUIRE(xallocx(mallocx(7, 0), 8, 0, 0) == 8);
    REQUIRE(xallocx(mallocx(16, 0), 5000, 0, 0) == 16);
    dallocx(mallocx(300, 0), 0);
    sdallocx(mallocx(300, 0), 300, 0);
    return 31;
}
#endif

int main(void)
{
    static const struct command commands[] = {{"leave", leave}, {0}};

    return serve(commands);
}
