/* A thread's cache has a bin for each size class, with a stack of blocks that their slabs take for
 * used. A build with statistics links all caches to their arenas. Any other only links the threads.
 * The offsets depend on many options, so they are found by trial. */
#include "jemalloc.h"

#define BIN_BYTES 24
#define BINS_TO_CHECK 8
#define MAX_STACK_BYTES UINT16_MAX
#define MAX_CACHED_CLASS (8 << 20)
#define MAX_CACHED_BLOCKS (1 << 24)
#define MAX_THREADS (1 << 16)
/* These are some three times what any version has. */
#define MAX_RING_IN_ARENA (32 << 10)
#define MAX_OFFSET_IN_THREAD 3072
#define MAX_GAP_AFTER_SMALL_BINS 512

/* Both stacks grow down. */
union stored_bin {
    struct {
        uint64_t head, requests;
        uint16_t low_water, full, empty;
    } thin;
    struct {
        int32_t low_water;
        uint32_t count;
        uint64_t requests, top;
    } wide;
};

struct bin {
    uint64_t top, bytes;
};

static struct bin read_bin(struct jemalloc *heap, uint64_t at)
{
    const union stored_bin *bin = at % WORD_BYTES ? NULL : reader_peek(heap->reader, at, BIN_BYTES);

    if (!bin)
        return (struct bin){0};
    if (!heap->format->has_thin_bins)
        return (struct bin){bin->wide.top, bin->wide.count * WORD_BYTES};

    uint16_t bytes = bin->thin.empty - bin->thin.head;

    return (struct bin){bin->thin.head + bytes, bytes};
}

/* The stacks lie end to end. */
static bool follows(struct bin bin, struct bin previous)
{
    uint64_t room = bin.top - previous.top;

    return previous.top && bin.top % WORD_BYTES == 0 && room && room <= MAX_STACK_BYTES &&
           bin.bytes <= room;
}

static int compare_with_extent(const void *address, const void *element)
{
    const struct extent *extent = element;

    return compare_with_range(address,
                              &(struct heap_range){extent->start, extent->start + extent->size});
}

static bool is_own_memory(const struct jemalloc *heap, uint64_t address)
{
    return bsearch(&address, heap->extents.items, heap->extents.count, sizeof(struct extent),
                   compare_with_extent) ||
           jemalloc_is_metadata(heap, align_down(address, CACHE_LINE), 1);
}

static bool are_bins(struct jemalloc *heap, uint64_t at)
{
    struct bin previous = read_bin(heap, at);

    for (uint64_t i = 1; i < BINS_TO_CHECK; i++) {
        struct bin bin = read_bin(heap, at + i * BIN_BYTES);

        if (!follows(bin, previous))
            return false;
        previous = bin;
    }
    return is_own_memory(heap, previous.top);
}

/* Before 5.3, other fields lie between the small bins and the large. */
static uint64_t find_large_bins(struct jemalloc *heap, uint64_t from, struct bin previous)
{
    for (uint64_t at = from; at < from + MAX_GAP_AFTER_SMALL_BINS; at += WORD_BYTES) {
        if (follows(read_bin(heap, at), previous))
            return at;
    }
    return 0;
}

static void read_cache(struct jemalloc *heap, uint64_t at)
{
    struct bin bins[1 << 7] = {0};
    unsigned count = 0;

    if (!are_bins(heap, at))
        return;
    for (; jemalloc_class_size(heap, count) <= MAX_CACHED_CLASS; count++, at += BIN_BYTES) {
        if (count == jemalloc_small_classes(heap) && !heap->format->has_thin_bins)
            at = find_large_bins(heap, at, bins[count - 1]);
        bins[count] = read_bin(heap, at);
        if (!bins[count].top)
            break;
    }
    if (count)
        vec_push(&heap->stacks, (struct heap_range){bins[0].top, bins[0].top + WORD_BYTES});
    for (unsigned class = 0; class < count; class ++) {
        struct bin bin = bins[class];

        if (bin.bytes > MAX_STACK_BYTES || (bin.top | bin.bytes) % WORD_BYTES ||
            !is_own_memory(heap, bin.top - bin.bytes) ||
            !reader_spend(heap->reader, bin.bytes * CACHE_LINE))
            continue;
        for (; bin.bytes && heap->cached.count < MAX_CACHED_BLOCKS; bin.bytes -= WORD_BYTES)
            vec_push(&heap->cached,
                     (struct cached_block){reader_word(heap->reader, bin.top - bin.bytes), class});
    }
}

static uint64_t bins_of(struct jemalloc *heap, struct cache_ring ring, uint64_t node)
{
    return ring.bins ? node + ring.bins
                     : reader_word(heap->reader, node + ring.link + 2 * WORD_BYTES);
}

/* The node after this one, if that leads back; else 0. */
static uint64_t next_node(struct jemalloc *heap, struct cache_ring ring, uint64_t node)
{
    uint64_t next = node ? reader_word(heap->reader, node + ring.link) : 0;

    return next && reader_word(heap->reader, next + ring.link + WORD_BYTES) == node ? next : 0;
}

static void read_ring(struct jemalloc *heap, struct cache_ring ring, size_t *threads_left)
{
    uint64_t first = reader_word(heap->reader, ring.head), node = first;

    for (; node && *threads_left; --*threads_left) {
        read_cache(heap, bins_of(heap, ring, node));
        node = next_node(heap, ring, node);
        heap->changing |= !node;
        if (node == first)
            return;
    }
}

static bool find_ring_in_arena(struct jemalloc *heap, uint64_t arena)
{
    uint64_t end = arena + MAX_RING_IN_ARENA;

    for (uint64_t at = arena; (at = jemalloc_next_word(heap->reader, at, end)) < end;
         at += WORD_BYTES) {
        const struct cache_ring ring = {.head = at};
        uint64_t node = reader_word(heap->reader, at);

        if (vma_list_find(heap->reader->source->maps, node) && next_node(heap, ring, node) &&
            are_bins(heap, bins_of(heap, ring, node))) {
            heap->copy->caches_in_arena = at - arena;
            return true;
        }
    }
    return false;
}

static bool is_thread(struct jemalloc *heap, uint64_t node, struct cache_ring *ring)
{
    for (ring->bins = WORD_BYTES; !are_bins(heap, node + ring->bins); ring->bins += WORD_BYTES) {
        if (ring->bins == MAX_OFFSET_IN_THREAD || !reader_peek(heap->reader, node, WORD_BYTES))
            return false;
    }
    for (ring->link = 0; ring->link < MAX_OFFSET_IN_THREAD; ring->link += WORD_BYTES) {
        uint64_t next = next_node(heap, *ring, node);

        if (next && are_bins(heap, next + ring->bins))
            return true;
    }
    return false;
}

static bool find_ring_of_threads(struct jemalloc *heap, uint64_t at, uint64_t end)
{
    for (; jemalloc_may_search(heap) && (at = jemalloc_next_word(heap->reader, at, end)) < end;
         at += WORD_BYTES) {
        uint64_t node = reader_word(heap->reader, at);
        const struct vma *vma = vma_list_find(heap->reader->source->maps, node);
        struct cache_ring ring = {.head = at};

        if (vma && !vma->inode && compare_with_range(&node, &heap->variables) &&
            is_thread(heap, node, &ring)) {
            heap->copy->threads = ring;
            return true;
        }
    }
    return false;
}

/* With tcache:false there is nothing to find, so the searches grow rarer. */
static void find_rings(struct jemalloc *heap)
{
    struct copy *copy = heap->copy;

    if (copy->caches_in_arena || copy->threads.head || __builtin_popcount(++copy->searches) > 1)
        return;
    vec_for_each (arena, &heap->arenas) {
        if (jemalloc_may_search(heap) && find_ring_in_arena(heap, *arena))
            return;
    }
    /* A linker mostly keeps jemalloc's variables together, and this one late among them. */
    copy->has_no_caches = !find_ring_of_threads(heap, copy->arenas, heap->variables.end) &&
                          !find_ring_of_threads(heap, heap->variables.start, copy->arenas) &&
                          jemalloc_may_search(heap);
}

void jemalloc_read_caches(struct jemalloc *heap)
{
    const struct copy *copy = heap->copy;
    size_t threads_left = MAX_THREADS;

    find_rings(heap);
    if (copy->threads.head)
        read_ring(heap, copy->threads, &threads_left);
    for (size_t i = 0; copy->caches_in_arena && i < heap->arenas.count; i++)
        read_ring(heap, (struct cache_ring){.head = heap->arenas.items[i] + copy->caches_in_arena},
                  &threads_left);
    vec_sort(&heap->stacks, compare_ranges);
}

/* A block counts only in the bin of its own class, which guards against a bin that is none. */
void jemalloc_free_cached(const struct jemalloc *heap, struct slab_heap *slabs)
{
    vec_for_each (block, &heap->cached) {
        const struct slab *slab = slab_heap_find(slabs, block->address);
        uint64_t size = slab ? slab_layout_of(slab)->block_size : 0;

        if (size <= jemalloc_class_size(heap, block->class) &&
            size > (block->class ? jemalloc_class_size(heap, block->class - 1) : 0))
            slab_heap_free_cached(slabs, block->address);
    }
}
