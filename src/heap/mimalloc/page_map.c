/* Version 3. A map of two levels gives the page of every slice in use, whichever heap or thread has
 * it. An arena starts with its own description, whose bitmaps tell what the other slices are. */
#include "mimalloc.h"

#define SUBMAP_SLICES 8192
#define SUBMAP_BYTES (SUBMAP_SLICES * sizeof(uint64_t))
/* For 48 bits of address. */
#define MAX_MAP_BYTES (4 << 20)
#define CHUNK_SLICES 512
#define CHUNK_BYTES (CHUNK_SLICES / 8)
#define MAX_ARENA_SLICES (CHUNK_SLICES * CHUNK_SLICES)
#define BITMAP_HEADER_BYTES 128
#define PAGE_READ_BYTES 120
#define HUGE_PAGE_BYTES (32 * SLICE_BYTES)

enum {
    PAGE_FREE = 8,
    PAGE_USED = 16,
    PAGE_CAPACITY = 18,
    PAGE_RESERVED = 20,
    PAGE_LOCAL_FREE = 24,
    PAGE_THREAD_FREE = 32,
    PAGE_BLOCK_SIZE = 40,
    PAGE_FIRST_BLOCK = 48,
};

/* Where a page's memory came from. */
enum {
    SOURCE_BASE = 0,
    SOURCE_SIZE = 8,
    SOURCE_SLICE = 8,
    SOURCE_SLICES = 12,
    SOURCE_KIND = 16
};
enum {
    FROM_SYSTEM = 4,
    FROM_ARENA = 7
};

struct page_layout {
    uint16_t source;
    bool first_is_relative; /* in words, from the description */
};

static const struct page_layout page_layouts[] = {
    {96, false}, /* 3.0 to 3.3 */
    {88, true},  /* 3.4 */
};

/* From the size of a huge page in what it knows of the system, and a bit there. */
enum {
    SYSTEM_FLAGS = 32,
    SYSTEM_HAS_HUGE_PAGES = 24
};

enum {
    ARENA_OWNER = 24,
    ARENA_READ_BYTES = 136
};
/* The pointers to an arena's bitmaps, which lie in this order too. */
enum {
    BITMAP_FREE,
    BITMAP_COMMITTED,
    BITMAP_DIRTY,
    BITMAP_PURGE
};

struct arena_layout {
    uint16_t slice_count, bitmaps;
    bool is_recent; /* so it is taken to purge single slices, where its version is not known */
};

static const struct arena_layout arena_layouts[] = {
    {32, 64, false}, /* 3.0 */
    {32, 80, false}, /* 3.1 */
    {40, 88, false}, /* 3.2 */
    {40, 104, true}, /* 3.3 and 3.4 */
};

struct mimalloc_arena {
    const struct arena_layout *layout;
    uint64_t start, slice_count, info_slices, owner;
    uint64_t free_bits_at, purge_bits_at;
};

struct map_walk {
    struct mimalloc_walk *mi;
    uint64_t map;
    const struct page_layout *layout;
    range_list pages, empty_pages; /* by address */
    uint64_t pages_end;
    uint64_t submap[SUBMAP_SLICES];
    uint64_t free_bits[MAX_ARENA_SLICES / 64], purge_bits[MAX_ARENA_SLICES / 64];
};

/* The first entry points to the submap that follows the last. */
static uint64_t map_size(struct mimalloc_walk *mi, uint64_t map)
{
    uint64_t first;

    if (map % HEAP_PAGE_BYTES || !mimalloc_is_anonymous(mi, map) ||
        !reader_copy(mi->reader, map, &first, sizeof(first)))
        return 0;

    uint64_t size = first - map;

    return size >= HEAP_PAGE_BYTES && size <= MAX_MAP_BYTES && !(size & (size - 1)) ? size : 0;
}

static bool is_page_map(struct mimalloc_walk *mi, uint64_t address, uint64_t word, uint64_t wanted)
{
    (void)address, (void)wanted;
    return map_size(mi, word);
}

static uint64_t page_of(struct map_walk *walk, uint64_t address)
{
    uint64_t slice = address / SLICE_BYTES, submap = 0, page = 0;

    reader_copy(walk->mi->reader, walk->map + slice / SUBMAP_SLICES * 8, &submap, sizeof(submap));
    if (submap)
        reader_copy(walk->mi->reader, submap + slice % SUBMAP_SLICES * 8, &page, sizeof(page));
    return page;
}

/* `slice` is the first that the map gives to the page that is described at `address`. */
static bool parse_page(const struct page_layout *layout, const uint8_t *bytes, uint64_t address,
                       uint64_t slice, struct mimalloc_page *page)
{
    const uint8_t *source = bytes + layout->source;
    uint64_t base = field_at(source, SOURCE_BASE, 8), kind = field_at(source, SOURCE_KIND, 4);
    struct slab_layout slab = {
        .first = layout->first_is_relative ? address + 8 * field_at(bytes, PAGE_FIRST_BLOCK, 4)
                                           : field_at(bytes, PAGE_FIRST_BLOCK, 8),
        .block_size = field_at(bytes, PAGE_BLOCK_SIZE, 8),
        .count = field_at(bytes, PAGE_RESERVED, 2),
    };

    if (kind == FROM_ARENA) {
        slab.start = base + field_at(source, SOURCE_SLICE, 4) * SLICE_BYTES;
        slab.size = field_at(source, SOURCE_SLICES, 4) * SLICE_BYTES;
    } else if (kind >= FROM_SYSTEM && kind < FROM_ARENA && base <= address) {
        slab.start = address;
        slab.size = align_up(slab.first - address + slab.count * slab.block_size, SLICE_BYTES);
    }
    *page = (struct mimalloc_page){
        .slab = slab,
        .capacity = field_at(bytes, PAGE_CAPACITY, 2),
        .used = field_at(bytes, PAGE_USED, 2),
        .lists = {field_at(bytes, PAGE_FREE, 8), field_at(bytes, PAGE_LOCAL_FREE, 8),
                  field_at(bytes, PAGE_THREAD_FREE, 8) & ~LIST_FLAGS},
        .lists_at = address + PAGE_FREE,
    };
    return slab.start % SLICE_BYTES == 0 && slab.size <= WALK_MAX_BYTES && slab.start <= slice &&
           slice <= slab.first && mimalloc_page_checks_out(page);
}

static bool read_page(struct map_walk *walk, uint64_t address, uint64_t slice,
                      struct mimalloc_page *page)
{
    const uint8_t *bytes =
        address % 8 ? NULL : reader_peek(walk->mi->reader, address, PAGE_READ_BYTES);

    for (size_t i = 0; bytes && !walk->layout && i < ARRAY_SIZE(page_layouts); i++) {
        if (parse_page(&page_layouts[i], bytes, address, slice, page))
            walk->layout = &page_layouts[i];
    }
    return bytes && walk->layout && parse_page(walk->layout, bytes, address, slice, page);
}

static void add_page(struct map_walk *walk, uint64_t address, uint64_t slice)
{
    struct mimalloc_walk *mi = walk->mi;
    struct mimalloc_page page;

    if (!read_page(walk, address, slice, &page)) {
        /* Its slices are left to the arena. */
        bool changed = page_of(walk, slice) != address;

        slab_heap_summary(mi->heap)->changing |= changed;
        mi->bad_pages += !changed && !mi->reader->met_swap;
        return;
    }

    struct heap_range range = {page.slab.start, page.slab.start + page.slab.size};

    if (range.start < walk->pages_end) {
        slab_heap_summary(mi->heap)->changing = true;
        return;
    }
    mi->good_pages++;
    walk->pages_end = range.end;
    if (mimalloc_add_page(mi, &page))
        vec_push(&walk->pages, range);
    else
        vec_push(&walk->empty_pages, range);
}

static void add_pages(struct map_walk *walk)
{
    struct mimalloc_walk *mi = walk->mi;
    uint64_t size = map_size(mi, walk->map), end = walk->map + size, previous = 0;

    slab_heap_reserve(mi->heap, walk->map, size);
    reader_begin_step(mi->reader, "walking mimalloc's pages", 0);
    for (uint64_t at = walk->map; (at = reader_skip_absent(mi->reader, at, end)) < end; at += 8) {
        uint64_t submap = reader_word(mi->reader, at), first = (at - walk->map) / 8 * SUBMAP_SLICES;

        if (!submap || !reader_copy(mi->reader, submap, walk->submap, SUBMAP_BYTES))
            continue;
        slab_heap_reserve(mi->heap, submap, SUBMAP_BYTES);
        /* The first slice has a page that stands for the null pointer. */
        for (uint64_t i = !first; i < SUBMAP_SLICES; previous = walk->submap[i++]) {
            if (walk->submap[i] && walk->submap[i] != previous)
                add_page(walk, walk->submap[i], (first + i) * SLICE_BYTES);
        }
    }
}

static bool parse_arena(const struct arena_layout *layout, const uint8_t *bytes,
                        struct mimalloc_arena *arena)
{
    uint64_t bitmaps[BITMAP_PURGE + 1];

    memcpy(bitmaps, bytes + layout->bitmaps, sizeof(bitmaps));
    arena->layout = layout;
    arena->owner = field_at(bytes, ARENA_OWNER, 8);
    arena->slice_count = field_at(bytes, layout->slice_count, 8);
    arena->info_slices = field_at(bytes, layout->slice_count + 8, 8);

    uint64_t bits_bytes = align_up(arena->slice_count, CHUNK_SLICES) / 8;
    uint64_t plain_bytes = BITMAP_HEADER_BYTES + bits_bytes;

    /* The free slices' bitmap has a longer header, which differs between versions. */
    arena->free_bits_at = bitmaps[BITMAP_COMMITTED] - bits_bytes;
    arena->purge_bits_at = bitmaps[BITMAP_PURGE] + BITMAP_HEADER_BYTES;
    return arena->slice_count <= MAX_ARENA_SLICES && arena->info_slices - 1 < arena->slice_count &&
           bitmaps[BITMAP_FREE] - arena->start < HEAP_PAGE_BYTES &&
           arena->free_bits_at - bitmaps[BITMAP_FREE] < HEAP_PAGE_BYTES &&
           bitmaps[BITMAP_DIRTY] - bitmaps[BITMAP_COMMITTED] == plain_bytes &&
           bitmaps[BITMAP_PURGE] - bitmaps[BITMAP_DIRTY] == plain_bytes;
}

static bool read_arena(struct mimalloc_walk *mi, uint64_t start, struct mimalloc_arena *arena)
{
    uint8_t bytes[ARENA_READ_BYTES];

    arena->start = start;
    if (start % SLICE_BYTES || !mimalloc_is_anonymous(mi, start) ||
        !reader_copy(mi->reader, start, bytes, sizeof(bytes)))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(arena_layouts); i++) {
        if (parse_arena(&arena_layouts[i], bytes, arena))
            return true;
    }
    return false;
}

/* The list is near the start of the structure that its arenas name as their owner. */
static bool starts_arena_list(struct mimalloc_walk *mi, uint64_t address, uint64_t word,
                              uint64_t wanted)
{
    struct mimalloc_arena arena;

    (void)wanted;
    return read_arena(mi, word, &arena) && address - arena.owner <= 64 &&
           reader_word(mi->reader, address - 8) - 1 < MAX_ARENAS;
}

static enum piece_kind kind_of_slice(const struct map_walk *walk, uint64_t index)
{
    if (!bit_at(walk->free_bits, index))
        return PIECE_OVERHEAD;
    return bit_at(walk->purge_bits, index) ? PIECE_RECLAIMABLE : PIECE_STRANDED;
}

/* A slice that is taken and had no page holds threads' and heaps' descriptions, or has been given
 * a page since. Returns how far it got towards `end`. */
static uint64_t add_taken(struct map_walk *walk, uint64_t at, uint64_t end)
{
    struct mimalloc_walk *mi = walk->mi;
    uint64_t address = page_of(walk, at);
    struct mimalloc_page page;

    if (!address) {
        slab_heap_add_piece(mi->heap, PIECE_OVERHEAD, at, SLICE_BYTES);
    } else if (read_page(walk, address, at, &page) && page.slab.start == at &&
               page.slab.size <= end - at) {
        slab_heap_summary(mi->heap)->changing = true;
        if (!mimalloc_add_page(mi, &page))
            mimalloc_add_free(mi, PIECE_RECLAIMABLE, at, at + page.slab.size);
        return at + page.slab.size;
    } else {
        mimalloc_add_unwalked(mi, at, at + SLICE_BYTES, !mi->bad_pages && !mi->reader->met_swap);
    }
    return at + SLICE_BYTES;
}

static void add_gap(struct map_walk *walk, const struct mimalloc_arena *arena, uint64_t start,
                    uint64_t end)
{
    for (uint64_t at = start, stop; at < end && !walk->mi->reader->failure; at = stop) {
        enum piece_kind kind = kind_of_slice(walk, (at - arena->start) / SLICE_BYTES);

        if (kind == PIECE_OVERHEAD) {
            stop = add_taken(walk, at, end);
            continue;
        }
        for (stop = at + SLICE_BYTES;
             stop < end && kind_of_slice(walk, (stop - arena->start) / SLICE_BYTES) == kind;)
            stop += SLICE_BYTES;
        mimalloc_add_free(walk->mi, kind, at, stop);
    }
}

/* The sizes of a page, of a huge page and of a mapping's step, and later four flags. */
static bool is_huge_page_size(struct mimalloc_walk *mi, uint64_t address, uint64_t word,
                              uint64_t wanted)
{
    return word == wanted && reader_word(mi->reader, address - 8) == page_size() &&
           reader_word(mi->reader, address + 8) == page_size();
}

/* From 3.1.6 to 3.3.1 it purges only whole huge pages, if the kernel may make any. */
static bool purges_huge_pages(struct mimalloc_walk *mi, const struct mimalloc_arena *arena)
{
    struct mimalloc_notes *notes = mi->notes;

    return notes->has_least_purge &&
           (notes->version ? notes->version < 30302 : !arena->layout->is_recent) &&
           mimalloc_find_word(mi, &notes->system, is_huge_page_size, HUGE_PAGE_BYTES) &&
           reader_word(mi->reader, notes->system + SYSTEM_FLAGS) >> SYSTEM_HAS_HUGE_PAGES & 1;
}

/* Changes the bitmaps as mi_collect would before it purges. */
static void predict_purge(struct map_walk *walk, const struct mimalloc_arena *arena, uint64_t end)
{
    const uint64_t low = UINT32_MAX, high = low << 32;

    vec_for_each (page, &walk->empty_pages) {
        for (uint64_t at = page->start; at >= arena->start && at < MIN(page->end, end);
             at += SLICE_BYTES) {
            uint64_t index = (at - arena->start) / SLICE_BYTES;

            walk->free_bits[index / 64] |= 1ULL << index % 64;
            walk->purge_bits[index / 64] |= 1ULL << index % 64;
        }
    }
    if (!purges_huge_pages(walk->mi, arena))
        return;
    for (uint64_t *bits = walk->purge_bits; bits < walk->purge_bits + arena->slice_count / 64;
         bits++)
        *bits = ((*bits & low) == low ? low : 0) | ((*bits & high) == high ? high : 0);
}

static void add_arena(struct map_walk *walk, const struct mimalloc_arena *arena)
{
    struct mimalloc_walk *mi = walk->mi;
    uint64_t at = arena->start, end = at + arena->slice_count * SLICE_BYTES;
    size_t bytes = align_up(arena->slice_count, CHUNK_SLICES) / 8;

    if (!reader_copy(mi->reader, arena->free_bits_at, walk->free_bits, bytes) ||
        !reader_copy(mi->reader, arena->purge_bits_at, walk->purge_bits, bytes))
        return;
    reader_spend(mi->reader, 8 * (walk->pages.count + arena->slice_count));
    predict_purge(walk, arena, end);
    vec_for_each (page, &walk->pages) {
        if (page->end <= at || page->start >= end)
            continue;
        add_gap(walk, arena, at, page->start);
        at = page->end;
    }
    add_gap(walk, arena, at, end);
}

bool mimalloc_walk_page_map(struct mimalloc_walk *mi)
{
    struct mimalloc_notes *notes = mi->notes;
    struct mimalloc_arena arena;

    if (!mimalloc_find_word(mi, &notes->page_map, is_page_map, 0))
        return false;

    AUTO_FREE struct map_walk *walk = mem_alloc(1, sizeof(*walk));

    walk->mi = mi;
    walk->map = reader_word(mi->reader, notes->page_map);
    add_pages(walk);
    if (mimalloc_find_word(mi, &notes->arenas, starts_arena_list, 0)) {
        uint64_t count = MIN(reader_word(mi->reader, notes->arenas - 8), MAX_ARENAS);

        for (uint64_t i = 0; i < count; i++) {
            if (read_arena(mi, reader_word(mi->reader, notes->arenas + 8 * i), &arena))
                add_arena(walk, &arena);
        }
    }
    vec_free(&walk->pages);
    vec_free(&walk->empty_pages);
    return true;
}
