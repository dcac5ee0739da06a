#include "slabs.h"

/* Whatever a header claims, these keep a walk within a few gigabytes. They allow for 128 GB in the
 * smallest slabs that any allocator has. */
#define MAX_PIECES (1 << 25)
#define MAX_BLOCKS (1ULL << 33)
#define MAX_LISTED_BLOCKS (1ULL << 28)
#define MAX_CLASSES 256
/* Large blocks may each have a size of their own. */
#define MAX_BLOCK_SIZES 4096
#define PIECE_WORK 512
#define NO_BITS SIZE_MAX

struct slab {
    struct slab_layout layout;
    uint64_t used;
    size_t bits; /* where the heap has a bit for each block, set if it is free; or NO_BITS */
    uint32_t order;
    uint8_t kind;
    bool only_counted;
};

struct slab_heap {
    struct walk *walk;
    struct heap_draft draft;
    VEC(struct slab) pieces;
    size_t sorted; /* so many of the first are known to be in order */
    VEC(uint64_t) bits;
    range_list reserved;
    struct heap_range mapped; /* the last that was seen to be */
    uint64_t bytes, blocks;
    struct table classes; /* of struct heap_slab_class, by the size of its blocks */
    struct table sizes;   /* a set: of all blocks */
    struct arena arena;
};

struct slab_heap *slab_heap_create(struct walk *walk, const struct heap_kind *kind,
                                   const char *name)
{
    struct slab_heap *heap = mem_alloc(1, sizeof(*heap));

    heap->walk = walk;
    draft_init(&heap->draft, kind, arena_strdup(&heap->arena, name), walk->options);
    return heap;
}

void slab_heap_destroy(struct slab_heap *heap)
{
    draft_release(&heap->draft);
    vec_free(&heap->pieces);
    vec_free(&heap->bits);
    vec_free(&heap->reserved);
    table_release(&heap->classes);
    table_release(&heap->sizes);
    arena_release(&heap->arena);
    free(heap);
}

struct heap_summary *slab_heap_summary(struct slab_heap *heap)
{
    return &heap->draft.summary;
}

static bool is_mapped(struct slab_heap *heap, uint64_t start, uint64_t size)
{
    const struct vma_list *maps = heap->walk->source->maps;
    struct heap_range *run = &heap->mapped;

    if (start < run->start || start >= run->end || size > run->end - start) {
        const struct vma *vma = vma_list_find(maps, start);

        if (!vma)
            return false;
        run->start = vma->start;
        while (vma->end - start < size && vma < vec_last(&maps->vmas) && vma[1].start == vma->end)
            vma++;
        run->end = vma->end;
    }
    return size && size <= run->end - start;
}

static uint64_t end_of(const struct slab *piece)
{
    return piece->layout.start + piece->layout.size;
}

static struct slab *add(struct slab_heap *heap, enum piece_kind kind, struct slab_layout layout)
{
    uint64_t most_blocks = heap->draft.lists_blocks ? MAX_LISTED_BLOCKS : MAX_BLOCKS;

    if ((layout.start | layout.size) % UNIT_BYTES || !is_mapped(heap, layout.start, layout.size) ||
        layout.size > heap->walk->bytes_left - heap->bytes || heap->pieces.count >= MAX_PIECES ||
        layout.count > most_blocks - heap->blocks || !reader_spend(&heap->walk->reader, PIECE_WORK))
        return NULL;
    if (heap->sorted == heap->pieces.count &&
        (!heap->sorted || end_of(vec_last(&heap->pieces)) <= layout.start))
        heap->sorted++;
    heap->bytes += layout.size;
    heap->blocks += layout.count;
    vec_push(&heap->pieces,
             (struct slab){layout, layout.count, NO_BITS, heap->pieces.count, .kind = kind});
    return vec_last(&heap->pieces);
}

struct slab *slab_heap_add(struct slab_heap *heap, struct slab_layout layout)
{
    uint64_t skipped = layout.first - layout.start;

    if (!layout.count || !layout.block_size || (layout.first | layout.block_size) % UNIT_BYTES ||
        skipped > layout.size || layout.count > (layout.size - skipped) / layout.block_size)
        return NULL;
    return add(heap, PIECE_SLAB, layout);
}

struct slab *slab_heap_add_counted(struct slab_heap *heap, struct slab_layout layout, uint64_t used)
{
    struct slab *slab = used <= layout.count ? slab_heap_add(heap, layout) : NULL;

    if (slab) {
        slab->used = used;
        slab->only_counted = true;
    }
    return slab;
}

bool slab_heap_add_piece(struct slab_heap *heap, enum piece_kind kind, uint64_t start,
                         uint64_t size)
{
    return kind != PIECE_SLAB &&
           add(heap, kind, (struct slab_layout){.start = start, .size = size});
}

void slab_heap_reserve(struct slab_heap *heap, uint64_t start, uint64_t size)
{
    if (heap->reserved.count < MAX_PIECES && is_mapped(heap, start, size))
        vec_push(&heap->reserved, (struct heap_range){start, start + size});
}

static int by_start_and_order(const void *left, const void *right)
{
    const struct slab *a = left, *b = right;

    return COMPARE(a->layout.start, b->layout.start) ?: COMPARE(a->order, b->order);
}

static void put_in_order(struct slab_heap *heap)
{
    size_t kept = 0;

    if (heap->sorted == heap->pieces.count)
        return;
    reader_spend(&heap->walk->reader, heap->pieces.count * PIECE_WORK);
    vec_sort(&heap->pieces, by_start_and_order);
    vec_for_each (piece, &heap->pieces) {
        if (kept && piece->layout.start < end_of(&heap->pieces.items[kept - 1])) {
            heap->draft.summary.changing = true;
            continue;
        }
        piece->order = kept;
        heap->pieces.items[kept++] = *piece;
    }
    heap->sorted = heap->pieces.count = kept;
}

static int compare_with_piece(const void *key, const void *element)
{
    uint64_t address = *(const uint64_t *)key;
    const struct slab *piece = element;

    return address < piece->layout.start ? -1 : address >= end_of(piece);
}

struct slab *slab_heap_find(struct slab_heap *heap, uint64_t address)
{
    put_in_order(heap);

    struct slab *piece = heap->pieces.count
                             ? bsearch(&address, heap->pieces.items, heap->pieces.count,
                                       sizeof(*piece), compare_with_piece)
                             : NULL;

    return piece && piece->kind == PIECE_SLAB ? piece : NULL;
}

const struct slab_layout *slab_layout_of(const struct slab *slab)
{
    return &slab->layout;
}

uint64_t slab_used_count(const struct slab *slab)
{
    return slab->used;
}

static size_t word_count(const struct slab *slab)
{
    return (slab->layout.count + 63) / 64;
}

/* Frees the blocks of one word's bits, and tells whether any had been used. */
static bool free_in_word(struct slab_heap *heap, struct slab *slab, size_t word, uint64_t bits)
{
    uint64_t after = slab->layout.count - word * 64;

    bits &= after < 64 ? (1ULL << after) - 1 : ~0ULL;
    if (!bits)
        return false;
    if (!slab->only_counted && slab->bits == NO_BITS) {
        slab->bits = heap->bits.count;
        heap->bits.count += word_count(slab);
        vec_reserve(&heap->bits, heap->bits.count);
        memset(heap->bits.items + slab->bits, 0, word_count(slab) * sizeof(uint64_t));
    }
    if (!slab->only_counted) {
        bits &= ~heap->bits.items[slab->bits + word];
        heap->bits.items[slab->bits + word] |= bits;
    }

    uint64_t freed = MIN((uint64_t)__builtin_popcountll(bits), slab->used);

    slab->used -= freed;
    return freed;
}

bool slab_free_block(struct slab_heap *heap, struct slab *slab, uint64_t address)
{
    uint64_t offset = address - slab->layout.first, index = offset / slab->layout.block_size;

    return index < slab->layout.count && offset % slab->layout.block_size == 0 &&
           free_in_word(heap, slab, index / 64, 1ULL << index % 64);
}

bool slab_heap_free_cached(struct slab_heap *heap, uint64_t address)
{
    struct slab *slab = slab_heap_find(heap, address);

    if (!slab || !slab_free_block(heap, slab, address))
        return false;
    heap->draft.summary.thread_cache_bytes += (int64_t)slab->layout.block_size;
    return true;
}

void slab_free_from(struct slab_heap *heap, struct slab *slab, uint64_t index)
{
    for (size_t word = index / 64; word < word_count(slab); word++)
        free_in_word(heap, slab, word, word == index / 64 ? ~0ULL << index % 64 : ~0ULL);
}

void slab_free_bits(struct slab_heap *heap, struct slab *slab, const uint64_t *bits)
{
    for (size_t word = 0; word < word_count(slab); word++)
        free_in_word(heap, slab, word, bits[word]);
}

/* Counting */

/* The first block from `index` on that is free, or that is used; else the count. */
static uint64_t next_block(const struct slab_heap *heap, const struct slab *slab, uint64_t index,
                           bool is_free)
{
    if (slab->bits == NO_BITS)
        return is_free ? slab->layout.count : index;
    for (; index < slab->layout.count; index = align_down(index, 64) + 64) {
        uint64_t word = heap->bits.items[slab->bits + index / 64];
        uint64_t wanted = (is_free ? word : ~word) >> index % 64;

        if (wanted)
            return MIN(index + __builtin_ctzll(wanted), slab->layout.count);
    }
    return slab->layout.count;
}

static void cover_used_blocks(struct slab_heap *heap, struct tally *tally, const struct slab *slab)
{
    uint64_t first = slab->layout.first, size = slab->layout.block_size;
    bool is_free = false;

    for (uint64_t index = 0, stop; index < slab->layout.count; index = stop, is_free = !is_free) {
        stop = next_block(heap, slab, index, !is_free);
        if (!is_free)
            tally_cover(tally, first + index * size, first + stop * size);
        for (; heap->draft.lists_blocks && index < stop; index++)
            draft_list(&heap->draft, tally, first + index * size, size, is_free);
    }
}

static void cover_evenly(struct tally *tally, const struct slab *slab, uint64_t end)
{
    for (uint64_t at = slab->layout.first, stop; at < end; at = stop) {
        stop = MIN(end, align_down(at, HEAP_PAGE_BYTES) + HEAP_PAGE_BYTES);

        uint64_t share = (stop - at) * slab->used / slab->layout.count;

        tally_cover(tally, at, at + align_down(share + UNIT_BYTES / 2, UNIT_BYTES));
    }
}

/* Keeps the piece's free pages from counting as reclaimable, and gives its resident free bytes. */
static int64_t hold_pages(struct slab_heap *heap, struct tally *tally, const struct slab *piece)
{
    struct reader *reader = &heap->walk->reader;
    uint64_t end = end_of(piece);
    int64_t unused = 0;

    for (uint64_t at = reader_skip_absent(reader, piece->layout.start, end); at < end;
         at = reader_skip_absent(reader, align_down(at, HEAP_PAGE_BYTES) + HEAP_PAGE_BYTES, end)) {
        unsigned units = cell_at(tally, at)->units;

        if (units < PAGE_UNITS && reader_page_state(reader, at) == PAGE_RESIDENT)
            unused += (PAGE_UNITS - units) * UNIT_BYTES;
        tally_hold(tally, at, at + 1);
    }
    return unused;
}

static struct heap_slab_class *class_for(struct slab_heap *heap, uint64_t block_size)
{
    struct heap_slab_class *class = table_get(&heap->classes, block_size);

    if (!class && heap->classes.count < MAX_CLASSES) {
        class = arena_alloc(&heap->arena, 1, sizeof(*class));
        class->block_bytes = (int64_t)block_size;
        table_put(&heap->classes, block_size, class);
    }
    return class;
}

static void count_overhead(struct slab_heap *heap, struct tally *tally, uint64_t start,
                           uint64_t end)
{
    struct reader *reader = &heap->walk->reader;
    struct heap_summary *summary = &heap->draft.summary;

    tally_cover(tally, start, end);
    summary->overhead_bytes += (int64_t)(end - start);
    summary->absent_overhead_bytes += (int64_t)(end - start);
    for (uint64_t at = start; (at = reader_skip_absent(reader, at, end)) < end;) {
        uint64_t stop = MIN(align_down(at, HEAP_PAGE_BYTES) + HEAP_PAGE_BYTES, end);

        if (reader_page_state(reader, at) == PAGE_RESIDENT)
            summary->absent_overhead_bytes -= (int64_t)(stop - at);
        at = stop;
    }
}

/* Pages after the last block that have never been touched are no part of the heap yet. */
static void count_tail(struct slab_heap *heap, struct tally *tally, uint64_t start, uint64_t end)
{
    struct heap_summary *summary = &heap->draft.summary;

    count_overhead(heap, tally, start, end);
    for (uint64_t at = align_up(start, HEAP_PAGE_BYTES);
         at + HEAP_PAGE_BYTES <= end && !heap->walk->reader.failure; at += HEAP_PAGE_BYTES) {
        if (reader_page_state(&heap->walk->reader, at) == PAGE_ABSENT) {
            summary->overhead_bytes -= HEAP_PAGE_BYTES;
            summary->absent_overhead_bytes -= HEAP_PAGE_BYTES;
        }
    }
}

/* A slab goes back only when all its blocks are free, so it is slabs that are pinned, not pages. */
static void count_slab(struct slab_heap *heap, struct tally *tally, const struct slab *slab)
{
    const struct slab_layout *layout = &slab->layout;
    struct heap_summary *summary = &heap->draft.summary;
    uint64_t end = layout->first + layout->count * layout->block_size;
    uint64_t free_count = layout->count - slab->used;

    count_overhead(heap, tally, layout->start, layout->first);
    count_tail(heap, tally, end, end_of(slab));
    if (slab->only_counted)
        cover_evenly(tally, slab, end);
    else
        cover_used_blocks(heap, tally, slab);
    draft_count_many(&heap->draft, layout->block_size, slab->used, free_count);

    int64_t unused = free_count ? hold_pages(heap, tally, slab) : 0;
    bool pins = slab->used && slab->used <= free_count && unused;
    struct heap_slab_class *class = layout->count > 1 ? class_for(heap, layout->block_size) : NULL;

    if (heap->sizes.count < MAX_BLOCK_SIZES)
        table_put(&heap->sizes, layout->block_size, heap);
    if (pins) {
        summary->pinned_bytes += unused;
        summary->pinning_count += (int64_t)slab->used;
    }
    if (class) {
        class->used_count += (int64_t)slab->used;
        class->free_count += (int64_t)free_count;
        class->resident_free_bytes += unused;
        class->pinned_bytes += pins ? unused : 0;
    }
}

static void count_piece(struct slab_heap *heap, struct tally *tally, const struct slab *piece)
{
    struct heap_summary *summary = &heap->draft.summary;

    reader_spend(&heap->walk->reader, PIECE_WORK + piece->layout.size / 256 + piece->layout.count);
    if (piece->kind == PIECE_SLAB) {
        count_slab(heap, tally, piece);
    } else if (piece->kind == PIECE_RECLAIMABLE || piece->kind == PIECE_STRANDED) {
        draft_add_free(&heap->draft, tally, piece->layout.start, piece->layout.size);
        if (piece->kind == PIECE_STRANDED)
            summary->stranded_bytes += hold_pages(heap, tally, piece);
    } else if (piece->kind == PIECE_OVERHEAD) {
        count_overhead(heap, tally, piece->layout.start, end_of(piece));
    } else {
        tally_cover(tally, piece->layout.start, end_of(piece));
        summary->unwalked_bytes += (int64_t)piece->layout.size;
    }
}

/* Joins the regions with what is reserved, of which the rest is spare. */
static void claim_ranges(struct slab_heap *heap)
{
    struct heap_set *set = heap->walk->set;
    int64_t spare = -heap_size(&heap->draft.summary);

    vec_for_each (tally, &heap->draft.tallies)
        vec_push(&heap->reserved, (struct heap_range){tally->start, tally->end});
    vec_sort(&heap->reserved, compare_ranges);
    vec_for_each (next, &heap->reserved) {
        struct heap_range range = *next;

        while (next < vec_last(&heap->reserved) && next[1].start <= range.end) {
            next++;
            range.end = MAX(range.end, next->end);
        }
        spare += (int64_t)(range.end - range.start);
        vec_push(&heap->walk->arenas, range);
        if (heap->draft.summary.kind->allocator)
            vec_push(&set->malloc_ranges, range);
    }
    set->spare_bytes += heap->draft.summary.kind->allocator ? MAX(spare, 0) : 0;
}

/* Makes one region of the pieces that touch from `first` on, and returns the next. */
static const struct slab *count_run(struct slab_heap *heap, const struct slab *first)
{
    const struct slab *last = first;
    struct tally tally;

    while (last < vec_last(&heap->pieces) &&
           align_down(last[1].layout.start, HEAP_PAGE_BYTES) <= end_of(last))
        last++;
    tally_init(&tally, first->layout.start, end_of(last), "slabs");
    for (const struct slab *piece = first; piece <= last && !heap->walk->reader.failure; piece++) {
        if (piece < last)
            tally_cover(&tally, end_of(piece), piece[1].layout.start);
        count_piece(heap, &tally, piece);
    }
    vec_push(&heap->draft.tallies, tally);
    return last + 1;
}

static int smallest_first(const void *left, const void *right)
{
    return COMPARE(((const struct heap_slab_class *)left)->block_bytes,
                   ((const struct heap_slab_class *)right)->block_bytes);
}

static void list_classes(struct slab_heap *heap)
{
    struct heap_summary *summary = &heap->draft.summary;
    struct heap_slab_class *classes =
        arena_alloc(&heap->walk->set->arena, heap->classes.count, sizeof(*classes));

    table_for_each (slot, &heap->classes)
        classes[summary->slab_class_count++] = *(struct heap_slab_class *)slot->value;
    if (summary->slab_class_count)
        qsort(classes, summary->slab_class_count, sizeof(*classes), smallest_first);
    summary->slab_classes = classes;
}

static int by_value(const void *left, const void *right)
{
    return COMPARE(*(const uint64_t *)left, *(const uint64_t *)right);
}

static void list_sizes(struct slab_heap *heap)
{
    struct heap_summary *summary = &heap->draft.summary;
    uint64_t *sizes = arena_alloc(&heap->walk->set->arena, heap->sizes.count, sizeof(*sizes));

    table_for_each (slot, &heap->sizes)
        sizes[summary->block_size_count++] = slot->key;
    if (summary->block_size_count)
        qsort(sizes, summary->block_size_count, sizeof(*sizes), by_value);
    summary->block_sizes = sizes;
}

void slab_heap_finish(struct slab_heap *heap)
{
    struct heap_summary *summary = &heap->draft.summary;

    put_in_order(heap);
    if (!heap->pieces.count)
        return;
    for (const struct slab *piece = heap->pieces.items; piece <= vec_last(&heap->pieces);)
        piece = count_run(heap, piece);
    claim_ranges(heap);
    summary->thread_cache_bytes = MIN(summary->thread_cache_bytes, summary->free_bytes);
    list_classes(heap);
    list_sizes(heap);
    walk_finish(heap->walk, &heap->draft);
}
