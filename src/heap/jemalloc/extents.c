/* What the records say: which extents are slabs, large blocks or free. */
#include "jemalloc.h"

#define SLAB_BIT (1 << 12)
#define CLASS_BITS 8
#define SAMPLED_RECORDS 1024

/* The later ones last only while an extent is split, joined or purged. */
enum extent_state {
    EXTENT_ACTIVE,
    EXTENT_DIRTY,
    EXTENT_MUZZY,
    EXTENT_RETAINED,
};

/* The state is followed by the size class, and that by the number of free blocks. */
static const struct record_format formats[] = {
    {.state_shift = 17, .state_bits = 3, .hpa_bit = 1 << 14, .has_thin_bins = true}, /* 5.3 */
    {.state_shift = 16, .state_bits = 2}, /* 5.1 and 5.2 */
};

struct contents {
    enum extent_state state;
    unsigned class;
    bool is_slab;
    uint64_t block_size, count, free_count; /* of a slab */
};

static uint64_t page_bytes(const struct jemalloc *heap)
{
    return 1ULL << heap->copy->shape.lg_page;
}

/* 8 bytes, then four steps of the quantum, then four classes for each doubling. */
uint64_t jemalloc_class_size(const struct jemalloc *heap, unsigned class)
{
    unsigned tiny = heap->lg_quantum - 3, regular = class - tiny;

    if (class < tiny)
        return 8;
    return regular < 4 ? (regular + 1ULL) << heap->lg_quantum
                       : (regular % 4 + 5ULL) << MIN(heap->lg_quantum + regular / 4 - 1, 60);
}

/* Of the classes below 2^lg bytes. */
static unsigned classes_below(const struct jemalloc *heap, unsigned lg)
{
    return heap->lg_quantum - 3 + 4 * (lg - heap->lg_quantum - 1) - 1;
}

unsigned jemalloc_small_classes(const struct jemalloc *heap)
{
    return classes_below(heap, heap->copy->shape.lg_page + 2);
}

/* A free extent has the class after the last. */
static unsigned no_class(const struct jemalloc *heap)
{
    return classes_below(heap, 63);
}

static struct contents contents_of(const struct jemalloc *heap, const struct extent *extent)
{
    const struct record_format *format = heap->format;
    uint64_t bits = extent->record->bits >> format->state_shift;
    struct contents contents = {
        .state = bits % (1 << format->state_bits),
        .class = (bits >> format->state_bits) % (1 << CLASS_BITS),
        .is_slab = extent->record->bits & SLAB_BIT,
    };

    if (contents.class < no_class(heap)) {
        contents.block_size = jemalloc_class_size(heap, contents.class);
        contents.count = extent->size / contents.block_size;
        contents.free_count = (bits >> (format->state_bits + CLASS_BITS)) % (page_bytes(heap) / 4);
    }
    return contents;
}

static bool is_slab(const struct jemalloc *heap, const struct contents *contents)
{
    return contents->is_slab && contents->class < jemalloc_small_classes(heap) && contents->count &&
           contents->count <= page_bytes(heap) / 8;
}

/* It may have a page more than its class. Since 5.3.1 it is only rounded up to pages. */
static bool is_large(const struct jemalloc *heap, const struct extent *extent,
                     const struct contents *contents)
{
    return !contents->is_slab && contents->block_size &&
           contents->class >= jemalloc_small_classes(heap) &&
           extent->size > jemalloc_class_size(heap, contents->class - 1) &&
           extent->size <= contents->block_size + page_bytes(heap);
}

/* The profiler gives a small block that it samples an extent of its own. */
static bool is_sampled(const struct jemalloc *heap, const struct contents *contents)
{
    return !contents->is_slab && contents->class < jemalloc_small_classes(heap);
}

static uint64_t count_bits(const uint64_t *words, uint64_t bits)
{
    uint64_t count = bits % 64 ? __builtin_popcountll(words[bits / 64] << (64 - bits % 64)) : 0;

    for (uint64_t i = 0; i < bits / 64; i++)
        count += words[i] ? __builtin_popcountll(words[i]) : 0;
    return count;
}

/* 0 if the record makes no sense in the present format. Otherwise 2, or 1 for a slab whose blocks
 * do not fill it exactly, which takes the option slab_sizes. */
static int agreement(const struct jemalloc *heap, const struct extent *extent)
{
    struct contents contents = contents_of(heap, extent);

    if (contents.state != EXTENT_ACTIVE)
        return contents.state <= EXTENT_RETAINED && contents.class == no_class(heap) ? 2 : 0;
    if (!is_slab(heap, &contents))
        return is_large(heap, extent, &contents) ? 2 : is_sampled(heap, &contents);
    if (count_bits(extent->record->free_blocks, contents.count) != contents.free_count)
        return 0;
    return extent->size % contents.block_size ? 1 : 2;
}

/* 0 unless three in four of a sample agree. The rest may have been changing. */
static size_t score_format(const struct jemalloc *heap)
{
    size_t tried = 0, agreed = 0, score = 0;

    for (size_t i = 0; i < heap->extents.count; i += heap->extents.count / SAMPLED_RECORDS + 1) {
        const struct extent *extent = &heap->extents.items[i];
        int points = extent->record ? agreement(heap, extent) : 0;

        tried += extent->record != NULL;
        agreed += points > 0;
        score += points;
    }
    return agreed * 4 >= tried * 3 ? score : 0;
}

bool jemalloc_find_format(struct jemalloc *heap)
{
    struct jemalloc trial = *heap;
    size_t best = 0;
    bool is_tied = true;

    for (trial.format = formats; trial.format < formats + ARRAY_SIZE(formats); trial.format++) {
        for (trial.lg_quantum = 3; trial.lg_quantum <= 4; trial.lg_quantum++) {
            size_t score = score_format(&trial);

            is_tied = score == best || (is_tied && score < best);
            if (score > best) {
                best = score;
                *heap = trial;
            }
        }
    }
    return !is_tied;
}

/* Unless it is told not to, jemalloc gives each large block a spare page, and starts it at random
 * within that. No variable that says so can be told from others, but the blocks show it. */
static uint64_t large_padding(const struct jemalloc *heap)
{
    vec_for_each (extent, &heap->extents) {
        if (!extent->record || (extent->record->bits & SLAB_BIT))
            continue;

        struct contents contents = contents_of(heap, extent);

        if (contents.state == EXTENT_ACTIVE && is_large(heap, extent, &contents) &&
            (extent->size > contents.block_size || extent->record->address % page_bytes(heap)))
            return page_bytes(heap);
    }
    return 0;
}

/* Only its resident pages count as `kind`. Pages in swap that the walk wanted have hidden blocks.
 */
static bool add_resident(struct jemalloc *heap, struct slab_heap *slabs, enum piece_kind kind,
                         struct heap_range range)
{
    struct reader *reader = heap->reader;

    for (uint64_t at = range.start, end;
         (at = reader_skip_absent(reader, at, range.end)) < range.end; at = end) {
        enum page_state state = reader_page_state(reader, at);
        bool hides = state == PAGE_SWAPPED && kind == PIECE_OVERHEAD && reader->met_swap;

        for (end = at; end < range.end && reader_page_state(reader, end) == state;)
            end += HEAP_PAGE_BYTES;
        slab_heap_add_piece(slabs, hides ? PIECE_UNWALKED : kind, at, end - at);
    }
    slab_heap_reserve(slabs, range.start, range.end - range.start);
    return true;
}

static bool add_slab(struct jemalloc *heap, struct slab_heap *slabs, const struct extent *extent,
                     const struct contents *contents)
{
    struct slab *slab =
        slab_heap_add(slabs, (struct slab_layout){extent->start, extent->size, extent->start,
                                                  contents->block_size, contents->count});

    if (slab) {
        slab_free_bits(slabs, slab, extent->record->free_blocks);
        heap->changing |= slab_used_count(slab) + contents->free_count != contents->count;
    }
    return slab;
}

static bool holds_stack(const struct jemalloc *heap, struct heap_range range)
{
    size_t low = 0, high = heap->stacks.count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (heap->stacks.items[middle].start < range.start)
            low = middle + 1;
        else
            high = middle;
    }
    return low < heap->stacks.count && heap->stacks.items[low].start < range.end;
}

static bool add_extent(struct jemalloc *heap, struct slab_heap *slabs, const struct extent *extent,
                       uint64_t padding)
{
    struct heap_range range = {extent->start, extent->start + extent->size};
    struct contents contents = contents_of(heap, extent);
    struct slab_layout block = {extent->start, extent->size, extent->record->address,
                                MIN(contents.block_size, extent->size - padding), 1};

    /* It has been purged or was never used, so only a huge page makes it resident. */
    if (contents.state == EXTENT_RETAINED)
        return add_resident(heap, slabs, PIECE_STRANDED, range);
    if (contents.state != EXTENT_ACTIVE || contents.class == no_class(heap))
        return slab_heap_add_piece(slabs, PIECE_RECLAIMABLE, extent->start, extent->size);
    if (align_down(block.first, page_bytes(heap)) != extent->start)
        return false;
    heap->has_hpa |= extent->record->bits & heap->format->hpa_bit;
    if (is_slab(heap, &contents))
        return add_slab(heap, slabs, extent, &contents);
    if (is_large(heap, extent, &contents) && holds_stack(heap, range))
        return add_resident(heap, slabs, PIECE_OVERHEAD, range);
    return (is_large(heap, extent, &contents) || is_sampled(heap, &contents)) &&
           slab_heap_add(slabs, block);
}

/* All by address, which spares the sorting. */
void jemalloc_add_extents(struct jemalloc *heap, struct slab_heap *slabs)
{
    uint64_t padding = large_padding(heap);
    size_t block = 0;

    vec_for_each (extent, &heap->extents) {
        while (block < heap->blocks.count && heap->blocks.items[block].start < extent->start)
            add_resident(heap, slabs, PIECE_OVERHEAD, heap->blocks.items[block++]);
        /* One that is refused twice has been mapped or unmapped during the walk. */
        if (!extent->record || !add_extent(heap, slabs, extent, padding))
            heap->changing |=
                !slab_heap_add_piece(slabs, PIECE_UNWALKED, extent->start, extent->size);
    }
    while (block < heap->blocks.count)
        add_resident(heap, slabs, PIECE_OVERHEAD, heap->blocks.items[block++]);
}
