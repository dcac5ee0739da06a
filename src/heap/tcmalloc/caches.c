/* Frees the blocks in the threads' caches, and in the batches that wait to pass between threads. */
#include "../variables.h"
#include "tcmalloc.h"

#define MAX_CACHES (1 << 17)
/* The links between the caches are among these, at a place that differs by version. */
#define TRAILING_WORDS 10

struct cached_list {
    uint64_t head;
    uint32_t length, low_water, max_length, overages, block_size;
};

struct thread_cache {
    struct cached_list lists[MAX_SIZE_CLASSES];
    uint64_t trailer[TRAILING_WORDS];
};

/* A block that has left the list holds the program's data, which may point to another block. */
static void free_list(struct tcmalloc_heap *heap, uint64_t at, uint64_t length, unsigned size_class,
                      bool is_threads)
{
    struct heap_summary *summary = slab_heap_summary(heap->slabs);
    uint64_t block_size = heap->map.sizes[size_class];

    if (heap->walk->options->roughly) {
        length = MIN(length, heap->rough.used[size_class] - heap->rough.cached[size_class]);
        heap->rough.cached[size_class] += length;
        summary->thread_cache_bytes += is_threads ? (int64_t)(length * block_size) : 0;
        return;
    }
    for (; length && at; length--) {
        struct slab *slab = slab_heap_find(heap->slabs, at);

        if (!slab || slab_layout_of(slab)->block_size != block_size ||
            !(is_threads ? slab_heap_free_cached(heap->slabs, at)
                         : slab_free_block(heap->slabs, slab, at)))
            break;
        at = length > 1 ? reader_word(&heap->walk->reader, at) : 0;
    }
    summary->changing |= length && !heap->walk->reader.met_swap;
}

static void free_batches(struct tcmalloc_heap *heap)
{
    struct central_list list;

    for (unsigned i = 1; i < heap->class_count; i++) {
        if (!reader_copy(&heap->walk->reader, heap->roots->central_lists + i * sizeof(list), &list,
                         sizeof(list)))
            continue;
        for (size_t j = 0; j < MIN(list.batch_count, TRANSFER_SLOTS); j++)
            free_list(heap, list.batches[j].head, heap->map.batch_lengths[i], i, false);
    }
}

static bool read_cache(struct tcmalloc_heap *heap, uint64_t address, struct thread_cache *cache)
{
    struct reader *reader = &heap->walk->reader;
    bool fits = points_outside(reader, heap->roots->data, address) &&
                (uint32_t)fresh_word(
                    reader, address + offsetof(struct thread_cache, lists[1].block_size)) ==
                    heap->map.sizes[1] &&
                reader_copy(reader, address, cache, sizeof(*cache));

    for (unsigned i = 1; fits && i < heap->class_count; i++)
        fits = cache->lists[i].block_size == heap->map.sizes[i];
    return fits;
}

/* Takes every cache that can be reached from the slots. That of a thread which has ended is empty,
 * so if any has a block, the list of the live ones has been found. */
static bool free_thread_caches(struct tcmalloc_heap *heap)
{
    VEC(uint64_t) pending = {0};
    struct table seen = {0};
    struct thread_cache cache;
    bool any_blocks = false;

    for (size_t i = 0; i < CACHE_SLOTS && heap->roots->cache_slots[i]; i++)
        vec_push(&pending, fresh_word(&heap->walk->reader, heap->roots->cache_slots[i]));
    while (pending.count && seen.count < MAX_CACHES) {
        uint64_t address = pending.items[--pending.count];

        if (table_get(&seen, address) || !read_cache(heap, address, &cache))
            continue;
        table_put(&seen, address, heap);
        vec_push(&heap->metadata, (struct heap_range){address, address + sizeof(cache.lists)});
        for (unsigned i = 1; i < heap->class_count; i++) {
            any_blocks |= cache.lists[i].length > 0;
            free_list(heap, cache.lists[i].head, cache.lists[i].length, i, true);
        }
        for (size_t i = 0; i < TRAILING_WORDS; i++)
            vec_push(&pending, cache.trailer[i]);
    }
    vec_free(&pending);
    table_release(&seen);
    return any_blocks;
}

static void find_cache_slots(struct tcmalloc_heap *heap)
{
    struct tcmalloc_roots *roots = heap->roots;
    struct thread_cache cache;
    size_t count = 0;

    memset(roots->cache_slots, 0, sizeof(roots->cache_slots));
    for_each_variable (slot, value, &heap->walk->reader, roots->data) {
        if (count < CACHE_SLOTS && !slab_heap_find(heap->slabs, value) &&
            read_cache(heap, value, &cache))
            roots->cache_slots[count++] = slot;
    }
}

/* Each span gives its share, or more so that few are needed, but too little to look sparse. */
static void share_out_cached(struct tcmalloc_heap *heap)
{
    vec_for_each (span, &heap->rough.spans) {
        uint64_t *used = &heap->rough.used[span->size_class];
        uint64_t *cached = &heap->rough.cached[span->size_class];
        uint64_t share = MAX(*cached * span->used / *used, MIN(*cached, span->used / 8));
        struct slab *slab = share ? slab_heap_find(heap->slabs, span->start) : NULL;

        for (uint64_t i = 0; slab && i < share; i++)
            slab_free_block(heap->slabs, slab, span->start + i * heap->map.sizes[span->size_class]);
        *used -= span->used;
        *cached -= share;
    }
}

void tcmalloc_free_cached(struct tcmalloc_heap *heap)
{
    free_batches(heap);
    if (!free_thread_caches(heap)) {
        find_cache_slots(heap);
        free_thread_caches(heap);
    }
    share_out_cached(heap);
}
