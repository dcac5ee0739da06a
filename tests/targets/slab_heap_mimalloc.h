/* mimalloc's hooks for slab_heap.c, for every version. */
#pragma once

struct area {
    void *blocks;
    size_t reserved, committed, used, block_size;
};

typedef bool visitor(const void *heap, const struct area *area, void *block, size_t size,
                     void *sum);

#define WEAK __attribute__((weak))
WEAK void *mi_heap_get_default(void);
WEAK void *mi_heap_main(void);
WEAK bool mi_heap_visit_blocks(const void *heap, bool all_blocks, visitor *visit, void *sum);
WEAK void mi_collect(bool force);

static bool add_block(const void *heap, const struct area *area, void *block, size_t size,
                      void *sum)
{
    (void)heap, (void)area;
    *(long *)sum += block ? size : 0;
    return true;
}

/* Since 3.2 one heap serves all threads. */
static long own_used_bytes(int thread)
{
    long sum = 0;

    /* Until then, blocks that other threads freed may count as used. */
    mi_collect(false);
    if (!mi_heap_main || thread == 0)
        mi_heap_visit_blocks((mi_heap_main ?: mi_heap_get_default)(), true, add_block, &sum);
    return sum;
}

static void apply_remedy(int thread, long which)
{
    (void)thread, (void)which;
    mi_collect(true);
}
