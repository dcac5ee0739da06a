/* Version 2. Segments start on multiples of 32 MB, and each holds its own address mixed with a
 * cookie of the library's. That finds them all, also those that no thread owns and no list has. */
#include "mimalloc.h"

#include <sys/mman.h>

#define SEGMENT_BYTES (32ULL << 20)
#define MAX_SLICES 1024
#define MAX_SLICE_BYTES 96
#define MAX_FIELDS_BYTES 368
#define MAX_HEADER_BYTES (MAX_FIELDS_BYTES + MAX_SLICES * MAX_SLICE_BYTES)
/* A 32-bit size from this on means the whole page. */
#define HUGE_BLOCK_BYTES (2ULL << 30)
#define MAX_DELAYED (1 << 22)
/* The layout is chosen by the pages of so many segments. */
#define SAMPLE_SEGMENTS 4

enum {
    SLICE_COUNT = 0,
    SLICE_OFFSET = 4,
    SLICE_CAPACITY = 10,
    SLICE_RESERVED = 12,
    SLICE_FREE = 16
};
enum {
    SEGMENT_ALLOWS_PURGE = 25
};
enum {
    ARENA_ID = 0,
    ARENA_START = 32,
    ARENA_BLOCKS = 40,
    ARENA_FIELDS = 48,
    ARENA_BYTES = 56
};

/* Offsets in a slice's description, and of the delayed list in a thread's heap. */
struct slice_format {
    uint16_t used, used_size, block_size, block_size_size, local_free, thread_free, heap, delayed;
};

static const struct slice_format narrow = {24, 4, 28, 4, 32, 40, 48, 2840};
static const struct slice_format wide = {32, 2, 40, 8, 24, 56, 64, 8};

enum {
    WIDE_FIRST_BLOCK = 48
};

/* Where the first block of a page is. */
enum start_rule {
    START_128,
    START_384,
    START_BY_SIZE,
    START_STORED
};

struct layout {
    uint16_t cookie, slice_count, entries, slices, slice_bytes; /* in a segment */
    const struct slice_format *format;
    enum start_rule start;
    bool has_arenas;     /* by default */
    uint16_t purge_mask; /* if mi_collect purges segments that are in use */
};

static const struct layout layouts[] = {
    {320, 328, 360, 368, 80, &narrow, START_128, false, 0},    /* 2.0.5 to 2.0.7 */
    {216, 224, 248, 264, 80, &narrow, START_384, false, 0},    /* 2.0.9 */
    {216, 224, 248, 264, 80, &narrow, START_BY_SIZE, true, 0}, /* 2.1.0 to 2.1.2 */
    {216, 224, 248, 264, 96, &narrow, START_BY_SIZE, true, 0}, /* free-threaded Python's 2.1.2 */
    {216, 224, 248, 264, 96, &wide, START_STORED, true, 48},   /* 2.1.4 to 2.1.7 */
    {224, 248, 272, 288, 96, &wide, START_STORED, true, 56},   /* 2.1.9 to 2.4 */
};

struct segment {
    const struct layout *layout;
    uint64_t start, slice_count, info_slices, entries, cookie;
    uint8_t header[MAX_HEADER_BYTES];
};

typedef VEC(uint64_t) address_list;

struct segment_walk {
    struct mimalloc_walk *mi;
    uint64_t cookie;
    bool purges;
    struct table heaps; /* whose delayed lists have been read */
    range_list segments;
    struct segment segment;
};

static bool is_word(struct mimalloc_walk *mi, uint64_t address, uint64_t word, uint64_t wanted)
{
    (void)mi, (void)address;
    return word == wanted;
}

static bool is_own_cookie(struct segment_walk *walk, uint64_t cookie)
{
    struct mimalloc_notes *notes = walk->mi->notes;

    if (walk->cookie)
        return cookie == walk->cookie;
    for (size_t i = 0; i < ARRAY_SIZE(notes->foreign_cookies); i++) {
        if (notes->foreign_cookies[i] == cookie)
            return false;
    }
    if (mimalloc_find_word(walk->mi, &notes->cookie, is_word, cookie))
        walk->cookie = cookie;
    else if (!walk->mi->reader->met_swap)
        notes->foreign_cookies[notes->foreign_count++ % ARRAY_SIZE(notes->foreign_cookies)] =
            cookie;
    return walk->cookie;
}

/* False unless it is one of this home's. */
static bool read_segment(struct segment_walk *walk, const struct layout *layout, uint64_t start)
{
    struct segment *segment = &walk->segment;
    struct reader *reader = walk->mi->reader;

    if (!reader_copy(reader, start, segment->header, layout->slices))
        return false;
    segment->layout = layout;
    segment->start = start;
    segment->slice_count = field_at(segment->header, layout->slice_count, 8);
    segment->info_slices = field_at(segment->header, layout->slice_count + 8, 8);
    segment->entries = field_at(segment->header, layout->entries, 8);
    segment->cookie = field_at(segment->header, layout->cookie, 8) ^ start;
    return segment->info_slices - 1 < 2 && segment->info_slices < segment->entries &&
           segment->entries <= MIN(segment->slice_count, MAX_SLICES) &&
           segment->slice_count <= UINT32_MAX && segment->cookie && segment->cookie != start &&
           is_own_cookie(walk, segment->cookie) &&
           reader_copy(reader, start, segment->header,
                       layout->slices + segment->entries * layout->slice_bytes);
}

static const uint8_t *slice_at(const struct segment *segment, uint64_t index)
{
    return segment->header + segment->layout->slices + index * segment->layout->slice_bytes;
}

/* In slices, or 0 if none starts there. */
static uint64_t span_at(const struct segment *segment, uint64_t index)
{
    uint64_t count = field_at(slice_at(segment, index), SLICE_COUNT, 4);

    if (field_at(slice_at(segment, index), SLICE_OFFSET, 4) || count > segment->slice_count - index)
        return 0;
    return count;
}

static uint64_t first_block(const struct layout *layout, const uint8_t *slice, uint64_t start,
                            uint64_t size)
{
    if (layout->start == START_STORED)
        return field_at(slice, WIDE_FIRST_BLOCK, 8);
    if (layout->start == START_BY_SIZE)
        return start + (size <= 64 ? 3 * size : size <= 512 ? size : 0);
    return start + (size > 1024 ? 0 : layout->start == START_128 ? 128 : 384);
}

enum span_kind {
    SPAN_FREE,
    SPAN_PAGE,
    SPAN_BAD
};

static enum span_kind read_span(const struct segment *segment, uint64_t index,
                                struct mimalloc_page *page)
{
    const struct slice_format *format = segment->layout->format;
    const uint8_t *slice = slice_at(segment, index);
    uint64_t start = segment->start + index * SLICE_BYTES;
    uint64_t bytes = span_at(segment, index) * SLICE_BYTES;
    uint64_t size = field_at(slice, format->block_size, format->block_size_size);

    if (format == &narrow && size >= HUGE_BLOCK_BYTES)
        size = bytes;
    *page = (struct mimalloc_page){
        .slab = {start, bytes, first_block(segment->layout, slice, start, size), size,
                 field_at(slice, SLICE_RESERVED, 2)},
        .capacity = field_at(slice, SLICE_CAPACITY, 2),
        .used = field_at(slice, format->used, format->used_size),
        .lists = {field_at(slice, SLICE_FREE, 8), field_at(slice, format->local_free, 8),
                  field_at(slice, format->thread_free, 8) & ~LIST_FLAGS},
        .lists_at = segment->start + (slice - segment->header) + SLICE_FREE,
    };
    /* A free span that is on its way into a queue, or out of one, has the size 1. */
    if (size <= 1)
        return bytes ? SPAN_FREE : SPAN_BAD;
    return mimalloc_page_checks_out(page) &&
                   page->slab.count == (start + bytes - page->slab.first) / size
               ? SPAN_PAGE
               : SPAN_BAD;
}

struct score {
    int64_t segments, good, bad;
};

static void score_segment(const struct segment *segment, struct score *score)
{
    struct mimalloc_page page;

    score->segments++;
    for (uint64_t i = segment->info_slices, count = 1; count && i < segment->entries; i += count) {
        enum span_kind kind = read_span(segment, i, &page);

        count = span_at(segment, i);
        /* Bits that a wrong layout takes for a free span would have no page to check. */
        score->good +=
            kind == SPAN_PAGE || (kind == SPAN_FREE && i + count == segment->slice_count);
        score->bad += kind == SPAN_BAD;
    }
}

/* The resident pages on which a segment could start. */
static address_list list_places(struct mimalloc_walk *mi)
{
    address_list places = {0};

    vec_for_each (vma, &mi->walk->source->maps->vmas) {
        if (!vma_is_private_anonymous(vma) || !(vma->prot & PROT_WRITE))
            continue;
        for (uint64_t at = align_up(vma->start, SEGMENT_BYTES); at < vma->end;) {
            uint64_t present = reader_skip_reserved(mi->reader, at, vma->end);

            if (present == at)
                vec_push(&places, at);
            at = align_up(MAX(present, at + 1), SEGMENT_BYTES);
        }
    }
    return places;
}

/* Versions may share every offset, and differ only in where a page's blocks start. */
static const struct layout *choose_layout(struct segment_walk *walk, const address_list *places)
{
    const struct layout *best = NULL;
    struct score best_score = {0};

    for (const struct layout *layout = layouts; layout < layouts + ARRAY_SIZE(layouts); layout++) {
        struct score score = {0};

        for (size_t i = 0; i < places->count && score.segments < SAMPLE_SEGMENTS; i++) {
            if (read_segment(walk, layout, places->items[i]))
                score_segment(&walk->segment, &score);
        }
        if (score.segments &&
            (!best || score.good - score.bad > best_score.good - best_score.bad)) {
            best = layout;
            best_score = score;
        }
    }
    return best;
}

static void read_delayed(struct segment_walk *walk, uint64_t index)
{
    const struct slice_format *format = walk->segment.layout->format;
    struct mimalloc_walk *mi = walk->mi;
    uint64_t heap = field_at(slice_at(&walk->segment, index), format->heap, 8);

    if (!heap || table_get(&walk->heaps, heap))
        return;
    table_put(&walk->heaps, heap, walk);
    for (uint64_t block = reader_word(mi->reader, heap + format->delayed);
         block >= SLICE_BYTES && mi->delayed.count < MAX_DELAYED &&
         !table_get(&mi->delayed, block / SLICE_BYTES);
         block = reader_word(mi->reader, block))
        table_put(&mi->delayed, block / SLICE_BYTES, (void *)(uintptr_t)block);
}

static bool will_be_purged(const struct segment *segment, uint64_t index)
{
    size_t mask = segment->layout->purge_mask;

    return mask && index < SEGMENT_BYTES / SLICE_BYTES &&
           segment->header[mask + index / 8] >> index % 8 & 1;
}

/* A span may have been made of parts that wait to be purged, and of parts that never will be. */
static void add_free_span(struct segment_walk *walk, struct heap_range span)
{
    const struct segment *segment = &walk->segment;

    for (uint64_t at = span.start, stop; at < span.end; at = stop) {
        bool purged = will_be_purged(segment, (at - segment->start) / SLICE_BYTES);

        for (stop = at + SLICE_BYTES;
             stop < span.end &&
             will_be_purged(segment, (stop - segment->start) / SLICE_BYTES) == purged;)
            stop += SLICE_BYTES;
        mimalloc_add_free(walk->mi, purged ? PIECE_RECLAIMABLE : PIECE_STRANDED, at, stop);
    }
}

/* Returns whether any block is in use. */
static bool add_pages(struct segment_walk *walk, range_list *spans, range_list *empty_pages)
{
    const struct segment *segment = &walk->segment;
    struct mimalloc_walk *mi = walk->mi;
    bool in_use = false;

    for (uint64_t i = segment->info_slices, count; i < segment->entries; i += count) {
        struct mimalloc_page page;
        enum span_kind kind = read_span(segment, i, &page);

        count = span_at(segment, i) ?: segment->slice_count - i;

        struct heap_range span = {page.slab.start, page.slab.start + count * SLICE_BYTES};

        if (kind == SPAN_FREE) {
            vec_push(spans, span);
        } else if (kind == SPAN_BAD) {
            uint64_t now = 0;

            reader_copy(mi->reader, page.lists_at, &now, sizeof(now));
            mimalloc_add_unwalked(mi, span.start, span.end, now != page.lists[LIST_FREE]);
            mi->bad_pages++;
            in_use = true;
        } else {
            read_delayed(walk, i);
            mi->good_pages++;
            if (mimalloc_add_page(mi, &page))
                in_use = true;
            else
                vec_push(empty_pages, span);
        }
    }
    return in_use;
}

/* Returns where it ends. One that has been freed keeps its header until it is purged, and a later
 * segment may lie in its tail. */
static uint64_t add_segment(struct segment_walk *walk)
{
    const struct segment *segment = &walk->segment;
    const struct layout *layout = segment->layout;
    uint64_t start = segment->start, end = start + segment->slice_count * SLICE_BYTES;
    range_list spans = {0}, empty_pages = {0};
    bool in_use = add_pages(walk, &spans, &empty_pages);

    /* 2.1.0 and 2.1.1 keep something else there, and have no arenas that it would matter for. */
    walk->purges = !layout->has_arenas || segment->header[SEGMENT_ALLOWS_PURGE] ||
                   field_at(segment->header, 32, 8) != end - start;
    if (in_use) {
        slab_heap_add_piece(walk->mi->heap, PIECE_OVERHEAD, start,
                            segment->info_slices * SLICE_BYTES);
        vec_for_each (span, &spans)
            add_free_span(walk, *span);
        vec_for_each (page, &empty_pages)
            mimalloc_add_free(
                walk->mi, layout->purge_mask && walk->purges ? PIECE_RECLAIMABLE : PIECE_STRANDED,
                page->start, page->end);
    } else {
        if (!empty_pages.count && segment->slice_count > segment->entries)
            end = start + SEGMENT_BYTES;
        mimalloc_add_free(walk->mi, walk->purges ? PIECE_RECLAIMABLE : PIECE_STRANDED, start, end);
    }
    vec_push(&walk->segments, (struct heap_range){start, end});
    vec_free(&spans);
    vec_free(&empty_pages);
    return end;
}

/* Its range is empty unless `address` holds the arena that has this place in the list. */
static struct heap_range read_arena(struct mimalloc_walk *mi, uint64_t address, uint64_t index)
{
    uint8_t arena[ARENA_BYTES];

    if (!reader_copy(mi->reader, address, arena, sizeof(arena)))
        return (struct heap_range){0};

    uint64_t start = field_at(arena, ARENA_START, 8), blocks = field_at(arena, ARENA_BLOCKS, 8);

    if (field_at(arena, ARENA_ID, 4) != index + 1 || start % SEGMENT_BYTES ||
        blocks > WALK_MAX_BYTES / SEGMENT_BYTES ||
        field_at(arena, ARENA_FIELDS, 8) != (blocks + 63) / 64 || !mimalloc_is_anonymous(mi, start))
        return (struct heap_range){0};
    return (struct heap_range){start, start + blocks * SEGMENT_BYTES};
}

/* The list has a cache line of its own. An arena is described in static memory, or on a new page.
 */
static bool starts_arena_list(struct mimalloc_walk *mi, uint64_t address, uint64_t word,
                              uint64_t wanted)
{
    bool is_static = word >= mi->home->data.start && word < mi->home->data.end;

    (void)wanted;
    if (address % 64 || !word || !(is_static || word % HEAP_PAGE_BYTES == 0))
        return false;

    struct heap_range arena = read_arena(mi, word, 0);

    return arena.end > arena.start;
}

/* What no segment takes of an arena is free. */
static void add_arenas(struct segment_walk *walk)
{
    struct mimalloc_walk *mi = walk->mi;
    enum piece_kind kind = walk->purges ? PIECE_RECLAIMABLE : PIECE_STRANDED;

    if (!mimalloc_find_word(mi, &mi->notes->arenas, starts_arena_list, 0))
        return;
    for (uint64_t i = 0; i < MAX_ARENAS; i++) {
        struct heap_range arena =
            read_arena(mi, reader_word(mi->reader, mi->notes->arenas + 8 * i), i);

        if (!arena.end)
            break;
        vec_for_each (segment, &walk->segments) {
            if (segment->end <= arena.start || segment->start >= arena.end)
                continue;
            mimalloc_add_free(mi, kind, arena.start, MAX(arena.start, segment->start));
            arena.start = MIN(segment->end, arena.end);
        }
        mimalloc_add_free(mi, kind, arena.start, arena.end);
    }
}

void mimalloc_walk_segments(struct mimalloc_walk *mi)
{
    AUTO_FREE struct segment_walk *walk = mem_alloc(1, sizeof(*walk));
    address_list places = list_places(mi);
    uint64_t end = 0;

    walk->mi = mi;

    const struct layout *layout = choose_layout(walk, &places);

    reader_begin_step(mi->reader, "walking mimalloc's segments", places.count);
    for (size_t i = 0; layout && i < places.count; i++, mi->reader->done++) {
        if (places.items[i] >= end && read_segment(walk, layout, places.items[i]))
            end = add_segment(walk);
    }
    if (layout && layout->has_arenas)
        add_arenas(walk);
    vec_free(&places);
    vec_free(&walk->segments);
    table_release(&walk->heaps);
}
