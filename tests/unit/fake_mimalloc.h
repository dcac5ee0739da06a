/* A small heap in each of mimalloc's layouts, for unit tests and fuzzers. Every one has a page of
 * 48-byte blocks with all its lists, a full page of 1 KB blocks, a large block and an empty page.
 */
#pragma once

#include "../../src/heap/mimalloc/mimalloc.h"
#include "fake_home.h"

#define MI_SLICES (HOME_AREA_BYTES / SLICE_BYTES)
#define MI_COOKIE 0x9e3779b97f4a7c15ULL
#define MI_THREAD_HEAP (HOME_DATA + 0x2000)
#define MI_ARENA_LIST (HOME_DATA + 0x4020)
#define MI_SUBMAP (HOME_METADATA + (3 << 20))
#define MI_FIRST_SLICE 2
#define MI_EMPTY_SLICE 7
#define MI_FREE_SLICE 8

static const struct mi_build {
    const char *version;
    /* Version 2: offsets in a segment. Version 3: in an arena. */
    unsigned cookie, slice_count, entries, slices, slice_bytes, bitmaps;
    unsigned first_of_48, first_of_1024;
    bool is_wide, purges;
} mi_builds[] = {
    {"2.0.6", 320, 328, 360, 368, 80, 0, 128, 128, false, false},
    {"2.0.9", 216, 224, 248, 264, 80, 0, 384, 384, false, false},
    {"2.1.2", 216, 224, 248, 264, 80, 0, 144, 0, false, false},
    {"Python", 216, 224, 248, 264, 96, 0, 144, 0, false, false},
    {"2.1.7", 216, 224, 248, 264, 96, 0, 160, 0, true, true},
    {"2.2.4", 224, 248, 272, 288, 96, 0, 160, 0, true, true},
    {"3.0.11", 0, 32, 0, 0, 0, 64, 128, 1024, false, true},
    {"3.1.5", 0, 32, 0, 0, 0, 80, 128, 1024, false, true},
    {"3.2.8", 0, 40, 0, 0, 0, 88, 128, 1024, false, true},
    {"3.4.1", 0, 40, 0, 0, 0, 104, 0, 0, true, true},
};

static inline uint64_t mi_slice(uint64_t index)
{
    return HOME_HEAP + index * SLICE_BYTES;
}

static inline uint64_t mi_description(const struct mi_build *build, uint64_t index)
{
    if (!build->bitmaps)
        return HOME_HEAP + build->slices + index * build->slice_bytes;
    return build->is_wide ? HOME_HEAP + 0x2000 + index * 112 : mi_slice(index);
}

static inline void mi_describe_2(struct fake_home *home, const struct mi_build *build,
                                 uint64_t index, const struct mimalloc_page *page)
{
    const struct slab_layout *slab = &page->slab;
    const uint64_t *lists = page->lists, counts = page->capacity << 16 | slab->count << 32;
    const uint64_t narrow[] = {slab->size / SLICE_BYTES,
                               counts,
                               lists[0],
                               page->used | slab->block_size << 32,
                               lists[1],
                               lists[2] | 2,
                               MI_THREAD_HEAP};
    const uint64_t wide[] = {
        slab->size / SLICE_BYTES, counts,      lists[0],     lists[1],      page->used,
        slab->block_size,         slab->first, lists[2] | 2, MI_THREAD_HEAP};

    home_write(home, mi_description(build, index), build->is_wide ? wide : narrow,
               build->is_wide ? sizeof(wide) : sizeof(narrow));
}

static inline void mi_describe_3(struct fake_home *home, const struct mi_build *build,
                                 uint64_t index, const struct mimalloc_page *page)
{
    const struct slab_layout *slab = &page->slab;
    const uint64_t at = mi_description(build, index), slices = slab->size / SLICE_BYTES;
    const uint64_t fields[] = {0,
                               page->lists[0],
                               page->used | page->capacity << 16 | slab->count << 32,
                               page->lists[1],
                               page->lists[2] | 1,
                               slab->block_size,
                               build->is_wide ? (slab->first - at) / 8 : slab->first};
    const uint64_t source[] = {HOME_HEAP, index | slices << 32, 7};

    home_write(home, at, fields, sizeof(fields));
    home_write(home, at + (build->is_wide ? 88 : 96), source, sizeof(source));
    for (uint64_t i = index; i < index + slices; i++)
        home_put(home, MI_SUBMAP + i * 8, at);
}

static inline struct mimalloc_page mi_full_page(uint64_t index, uint64_t slices, uint64_t skipped,
                                                uint64_t size)
{
    uint64_t count = (slices * SLICE_BYTES - skipped) / size;

    return (struct mimalloc_page){
        {mi_slice(index), slices * SLICE_BYTES, mi_slice(index) + skipped, size, count},
        count,
        .used = count};
}

static inline void mi_pages(struct fake_home *home, const struct mi_build *build)
{
    struct mimalloc_page pages[] = {mi_full_page(MI_FIRST_SLICE, 1, build->first_of_48, 48),
                                    mi_full_page(3, 1, build->first_of_1024, 1024),
                                    mi_full_page(4, 3, build->bitmaps ? 4096 : 0, 160 << 10),
                                    mi_full_page(MI_EMPTY_SLICE, 1, build->first_of_48, 48)};

    /* Of 100 blocks, each list has 10. */
    pages[0].capacity = 100;
    pages[0].used = 80;
    for (uint64_t i = 0; i < LIST_COUNT; i++)
        pages[0].lists[i] = home_link_blocks(home, pages[0].slab.first + i * 48, 48, 50, 5);
    pages[3].capacity = pages[3].used = 9;
    pages[3].lists[LIST_OTHER_THREADS] = home_link_blocks(home, pages[3].slab.first, 48, 9, 1);
    if (!build->bitmaps) {
        home_put(home, MI_THREAD_HEAP + (build->is_wide ? 8 : 2840), pages[1].slab.first + 2048);
        home->used_count--;
        home->used_bytes -= 1024;
    }
    for (size_t i = 0; i < ARRAY_SIZE(pages); i++)
        (build->bitmaps ? mi_describe_3 : mi_describe_2)(
            home, build, (pages[i].slab.start - HOME_HEAP) / SLICE_BYTES, &pages[i]);
    home->used_count += 70 + (int64_t)pages[1].used + 1;
    home->used_bytes += 70 * 48 + (int64_t)pages[1].used * 1024 + (160 << 10);
}

/* Eight of the free slices wait to be purged. */
#define MI_PURGE_BITS (0xffULL << MI_FREE_SLICE)

static inline void mi_segment(struct fake_home *home, const struct mi_build *build)
{
    const uint64_t arena[] = {1, 0, 0, 0, HOME_HEAP, 1, 1};

    home_put(home, MI_THREAD_HEAP + 32, MI_COOKIE);
    home_put(home, HOME_HEAP + 24, 0x101);
    home_put(home, HOME_HEAP + (build->cookie == 224 ? 56 : 48), MI_PURGE_BITS);
    home_put(home, HOME_HEAP + build->cookie, HOME_HEAP ^ MI_COOKIE);
    home_put(home, HOME_HEAP + build->slice_count, MI_SLICES);
    home_put(home, HOME_HEAP + build->slice_count + 8, MI_FIRST_SLICE);
    home_put(home, HOME_HEAP + build->entries, MI_SLICES);
    home_put(home, mi_description(build, MI_FREE_SLICE), MI_SLICES - MI_FREE_SLICE);
    home_put(home, align_up(MI_ARENA_LIST, 64), HOME_METADATA);
    home_write(home, HOME_METADATA, arena, sizeof(arena));
}

static inline void mi_arena(struct fake_home *home, const struct mi_build *build)
{
    const uint64_t bitmaps[] = {HOME_HEAP + 768, HOME_HEAP + 1280, HOME_HEAP + 1472,
                                HOME_HEAP + 1664};

    ((struct mimalloc_notes *)home->notes)->has_page_map = true;
    home_put(home, HOME_DATA + 0x3000, HOME_METADATA);
    home_put(home, HOME_METADATA, HOME_METADATA + (2 << 20));
    home_put(home, HOME_METADATA + (HOME_HEAP >> 29) * 8, MI_SUBMAP);
    home_put(home, MI_ARENA_LIST - 8, 1);
    home_put(home, MI_ARENA_LIST, HOME_HEAP);
    home_put(home, HOME_HEAP + 24, MI_ARENA_LIST - 32);
    home_put(home, HOME_HEAP + build->slice_count, MI_SLICES);
    home_put(home, HOME_HEAP + build->slice_count + 8, 1);
    home_write(home, HOME_HEAP + build->bitmaps, bitmaps, sizeof(bitmaps));
    home_put(home, bitmaps[1] - 64, ~0ULL << MI_FREE_SLICE);
    home_put(home, bitmaps[3] + 128, MI_PURGE_BITS);
}

static inline void fake_mimalloc(struct fake_home *home, unsigned variant)
{
    const struct mi_build *build = &mi_builds[variant % ARRAY_SIZE(mi_builds)];

    (build->bitmaps ? mi_arena : mi_segment)(home, build);
    mi_pages(home, build);
}
