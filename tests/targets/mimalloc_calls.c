/* mimalloc 3's own functions, declared here since no one release has them all. Each command answers
 * with the bytes that it left live. */
#include "puppet.h"

#include <wchar.h>

#define WEAK __attribute__((weak))
void *mi_malloc(size_t size), *mi_malloc_small(size_t size), *mi_theap_get_default(void);
void *mi_theap_malloc(void *heap, size_t size), *mi_theap_malloc_small(void *heap, size_t size);
void *mi_theap_zalloc(void *heap, size_t size), *mi_theap_calloc(void *heap, size_t n, size_t size);
void *mi_theap_malloc_aligned(void *heap, size_t size, size_t alignment);
void *mi_theap_realloc(void *heap, void *old, size_t size);
void *mi_umalloc(size_t size, size_t *got), *mi_ucalloc(size_t n, size_t size, size_t *got);
void *mi_urealloc(void *old, size_t size, size_t *had, size_t *got);
void *mi_new_realloc(void *old, size_t size), *mi_expand(void *old, size_t size);
void *mi_mbsdup(const char *text), *mi_wcsdup(const wchar_t *text);
void mi_free(void *block), mi_ufree(void *block, size_t *had);
WEAK void mi_free_small(void *block), mi_free_small_nonnull(void *block);
WEAK void mi_free_small_local(void *block), mi_free_small_local_nonnull(void *block);

COMMAND(hold)
{
    void *heap = mi_theap_get_default();
    size_t size;

    for (int i = 0; i < 2000; i++)
        keep(mi_theap_malloc(heap, 1000));
    keep(mi_theap_malloc_small(heap, 1));
    keep(mi_theap_zalloc(heap, 2));
    keep(mi_theap_calloc(heap, 2, 2));
    keep(mi_theap_malloc_aligned(heap, 8, 256));
    keep(mi_theap_realloc(heap, mi_malloc(5000), 16));
    keep(mi_umalloc(32, &size));
    keep(mi_ucalloc(8, 8, &size));
    keep(mi_urealloc(mi_malloc(5000), 128, &size, &size));
    keep(mi_new_realloc(mi_malloc(5000), 256));
    keep(mi_expand(mi_malloc(500), 512));
    keep(mi_mbsdup("seven.."));
    return 2000 * 1000 + 1023 + 8;
}

COMMAND(churn)
{
    void (*const frees[])(void *) = {mi_free_small, mi_free_small_nonnull, mi_free_small_local,
                                     mi_free_small_local_nonnull};
    void *blocks[2000];
    size_t size;

    for (int i = 0; i < 2000; i++)
        blocks[i] = mi_malloc_small(512);
    for (int i = 0; i < 2000; i++)
        (frees[i % 4] ?: mi_free)(blocks[i]);
    mi_ufree(mi_malloc(100), &size);
    mi_free(mi_wcsdup(L"two"));
    return 0;
}

int main(void)
{
    static const struct command commands[] = {{"hold", hold}, {"churn", churn}, {0}};

    return serve(commands);
}
