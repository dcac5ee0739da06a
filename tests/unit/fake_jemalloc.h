/* A small heap of jemalloc's, as any build of it would lay it out, for unit tests and fuzzers. */
#pragma once

#include "../../src/heap/homes.h"
#include "fake_heap.h"

#define JE_DATA 0x555500000000ULL
#define JE_ARENAS (JE_DATA + 0x1000)
#define JE_ROOT (JE_DATA + 0x10070)
#define JE_BASE 0x7f0000000000ULL /* two blocks, of 2 and of 6 MB */
#define JE_ARENA (JE_BASE + 0x1040)
#define JE_NODES (JE_BASE + (2 << 20) + 0x1000)
#define JE_RECORDS (JE_BASE + 0x10000)
#define JE_HEAP 0x7f0010000000ULL
#define JE_THREAD 0x7f0020000000ULL
#define JE_AREA_BYTES (8 << 20)
#define JE_MAX_PAGES 64

static const uint64_t je_areas[] = {JE_DATA, JE_BASE, JE_HEAP, JE_THREAD};

struct je_build {
    unsigned minor; /* 2 or 3 */
    unsigned lg_page, lg_quantum, address_bits;
    bool has_stats;
};

/* Only pages that have been written exist, and all of the heap's. */
struct je_fake {
    struct je_build build;
    size_t page_count;
    uint64_t addresses[JE_MAX_PAGES], words[JE_MAX_PAGES][HEAP_PAGE_BYTES / 8];
    uint64_t swapped; /* a page's address */
    uint64_t next_extent, next_record;
    int reads;
    struct fake_patches patches;
    /* What the builder has put there. */
    int64_t used_bytes, used_count, cached_bytes, dirty_bytes;
    uint64_t large_block, large_record;
};

static inline uint64_t *je_page(struct je_fake *fake, uint64_t address)
{
    for (size_t i = 0; i < fake->page_count; i++) {
        if (address - fake->addresses[i] < HEAP_PAGE_BYTES)
            return fake->words[i];
    }
    return NULL;
}

static inline uint64_t *je_word(struct je_fake *fake, uint64_t address)
{
    if (!je_page(fake, address))
        fake->addresses[fake->page_count++] = align_down(address, HEAP_PAGE_BYTES);
    return je_page(fake, address) + address % HEAP_PAGE_BYTES / 8;
}

/* Points the tree's entry for `page` at a record. The heap lies under one leaf. */
static inline void je_map(struct je_fake *fake, uint64_t page, uint64_t record)
{
    unsigned lg = fake->build.lg_page, bits = fake->build.address_bits - lg;
    uint64_t key = page >> lg, leaf = JE_NODES;

    if (bits <= 36) {
        unsigned low = bits - bits / 2;

        *je_word(fake, JE_ROOT + (key >> low) * 8) = leaf;
        *je_word(fake, leaf + key % (1 << low) * 8) = record | 1ULL << 48 | 1;
        return;
    }

    unsigned middle = bits / 3 + bits % 3 / 2, low = bits - bits / 3 - middle;

    leaf += 1 << 20;
    *je_word(fake, JE_ROOT + (key >> (low + middle)) * 8) = JE_NODES;
    *je_word(fake, JE_NODES + (key >> low) % (1 << middle) * 8) = leaf;
    *je_word(fake, leaf + key % (1 << low) * 16) = record;
    *je_word(fake, leaf + key % (1 << low) * 16 + 8) = 0x1234;
}

static inline uint64_t je_class(const struct je_fake *fake, uint64_t size)
{
    uint64_t class = 0, quantum = 1 << fake->build.lg_quantum;

    for (uint64_t at = 8; at < size; class ++)
        at += at < quantum ? at : MAX(quantum, 1ULL << (63 - __builtin_clzll(at)) >> 2);
    return class;
}

/* Returns the record. A `block_size` of 0 is a free extent's. */
static inline uint64_t je_extent(struct je_fake *fake, uint64_t pages, uint64_t state,
                                 uint64_t block_size, uint64_t free_count)
{
    uint64_t page = 1ULL << fake->build.lg_page, start = fake->next_extent;
    uint64_t record = fake->next_record, class = je_class(fake, block_size ?: 1ULL << 63);
    uint64_t is_slab = block_size && block_size < 4 * page;

    *je_word(fake, record) =
        is_slab << 12 | 1 << 13 |
        (fake->build.minor == 3 ? state << 17 | class << 20 | free_count << 28
                                : state << 16 | class << 18 | free_count << 26);
    *je_word(fake, record + 8) = start;
    *je_word(fake, record + 16) = pages * page | 5;
    *je_word(fake, record + 64) = (1ULL << free_count) - 1;
    je_map(fake, start, record);
    je_map(fake, start + (pages - 1) * page, record);
    fake->next_extent += pages * page;
    fake->next_record += align_up(64 + page / 64, 128);
    if (block_size) {
        int64_t used = is_slab ? (int64_t)(pages * page / block_size - free_count) : 1;

        fake->used_count += used;
        fake->used_bytes += used * (int64_t)block_size;
    }
    return record;
}

static inline void je_base(struct je_fake *fake)
{
    for (uint64_t i = 0; i < 2; i++) {
        uint64_t block = JE_BASE + i * (2 << 20), size = (2 + 4 * i) << 20;

        *je_word(fake, block) = size;
        *je_word(fake, block + 8) = i ? JE_BASE : 0;
        *je_word(fake, block + 24) = block + size - 4096;
        *je_word(fake, block + 32) = 4096;
    }
    *je_word(fake, JE_BASE + 0x158) = JE_BASE + (2 << 20);
    *je_word(fake, JE_ARENAS) = JE_ARENA;
    /* Other variables point to the same block. */
    *je_word(fake, JE_DATA) = JE_BASE + 0xc0;
    *je_word(fake, JE_DATA + 64) = JE_ARENA;
}

/* One thread, with stacks of 20 slots, that caches one block of `size`. */
static inline void je_cache(struct je_fake *fake, uint64_t stacks, uint64_t block, uint64_t size)
{
    uint64_t bins = JE_THREAD + 0x360, node = JE_THREAD + 0x100;

    for (uint64_t i = 0; i < 20; i++) {
        uint64_t top = stacks + 8 + (i + 1) * 160, count = i == je_class(fake, size);
        bool is_thin = fake->build.minor == 3;

        *je_word(fake, bins + i * 24) = is_thin ? top - count * 8 : count << 32;
        *je_word(fake, bins + i * 24 + 16) =
            is_thin ? (top & 0xffff) << 32 | ((top - 160) & 0xffff) << 16 : top;
        *je_word(fake, top - 8) = block;
    }
    *je_word(fake, node) = *je_word(fake, node + 8) = fake->build.has_stats ? node : JE_THREAD;
    *je_word(fake, node + 16) = fake->build.has_stats ? bins : 0;
    *je_word(fake, fake->build.has_stats ? JE_ARENA + 0x2a08 : JE_DATA + 0x88) =
        fake->build.has_stats ? node : JE_THREAD;
    fake->cached_bytes = (int64_t)size;
    fake->used_bytes -= (int64_t)size;
    fake->used_count--;
}

static inline struct je_fake *je_create(struct je_build build)
{
    struct je_fake *fake = mem_alloc(1, sizeof(*fake));
    uint64_t page = 1ULL << build.lg_page;

    fake->build = build;
    fake->next_extent = JE_HEAP;
    fake->next_record = JE_RECORDS;
    je_base(fake);
    /* The thread's stacks are jemalloc's own. */
    je_extent(fake, 9, 0, 8 * page, 0);
    fake->used_bytes = fake->used_count = 0;
    je_cache(fake, JE_HEAP, fake->next_extent + 10 * 80ULL, 80);
    je_extent(fake, 5, 0, 80, 10);
    je_extent(fake, 1, 0, 8, 63);
    je_extent(fake, 3, 0, 3 * page, 0);
    je_extent(fake, 6, 1, 0, 0);
    je_extent(fake, 2, 2, 0, 0);
    fake->dirty_bytes = (int64_t)(8 * page);
    fake->large_block = fake->next_extent + 0x1c0;
    fake->large_record = je_extent(fake, 11, 0, 10 * page, 0);
    *je_word(fake, fake->large_record + 8) = fake->large_block;
    je_extent(fake, 7, 0, 112, 1);
    fake->next_extent = JE_HEAP + (4 << 20);
    je_extent(fake, 40, 3, 0, 0);
    return fake;
}

static inline void je_apply_patches(struct je_fake *fake)
{
    for (size_t i = 0; i < fake->patches.count; i++) {
        const struct fake_patch *patch = &fake->patches.items[i];
        size_t page = patch->area % fake->page_count;
        uint64_t *word = &fake->words[page][patch->word % (HEAP_PAGE_BYTES / 8)];
        uint64_t values[] = {
            patch->value, *word ^ 1ULL << patch->value % 64, *word + patch->value % (1 << 24),
            fake->addresses[patch->value % fake->page_count] + (patch->value >> 8) % 512 * 8};

        if (patch->at_read != fake->reads)
            continue;
        if (patch->action % 5 < ARRAY_SIZE(values))
            *word = values[patch->action % 5];
        else if (!fake->reads)
            fake->swapped = fake->addresses[page];
    }
}

static inline enum page_state je_state(struct je_fake *fake, uint64_t address)
{
    if (fake->swapped && address - fake->swapped < HEAP_PAGE_BYTES)
        return PAGE_SWAPPED;
    return je_page(fake, address) || address - JE_HEAP < (4 << 20) ? PAGE_RESIDENT : PAGE_ABSENT;
}

static inline ssize_t je_read(void *context, uint64_t address, void *buffer, size_t size)
{
    struct je_fake *fake = context;
    const char *page = (const char *)je_page(fake, address);
    bool is_mapped = false;

    fake->reads++;
    je_apply_patches(fake);
    for (size_t i = 0; i < ARRAY_SIZE(je_areas); i++)
        is_mapped |= address - je_areas[i] < JE_AREA_BYTES;
    if (!is_mapped || je_state(fake, address) == PAGE_SWAPPED)
        return is_mapped ? -EINSWAP : -EFAULT;
    size = MIN(size, HEAP_PAGE_BYTES - address % HEAP_PAGE_BYTES);
    if (page)
        memcpy(buffer, page + address % HEAP_PAGE_BYTES, size);
    else
        memset(buffer, 0, size);
    return (ssize_t)size;
}

static inline int je_page_states(void *context, uint64_t start, size_t pages, uint8_t *states)
{
    struct je_fake *fake = context;

    /* The reader asks for 2 MB at a time. */
    memset(states, start - JE_HEAP < (4 << 20) ? PAGE_RESIDENT : PAGE_ABSENT, pages);
    for (size_t i = 0; i < fake->page_count; i++) {
        uint64_t index = (fake->addresses[i] - start) / HEAP_PAGE_BYTES;

        if (index < pages)
            states[index] = je_state(fake, fake->addresses[i]);
    }
    return 0;
}

static inline uint64_t je_next_present(void *context, uint64_t start, uint64_t end)
{
    (void)context, (void)end;
    return start;
}

static inline struct heap_set *je_walk(struct je_fake *fake, bool list_blocks)
{
    extern const struct heap_walker jemalloc_walker;
    struct vma_list maps = {0};
    struct heap_source source = {.context = fake,
                                 .maps = &maps,
                                 .read_some = je_read,
                                 .page_states = je_page_states,
                                 .next_present = je_next_present};
    struct heap_walk_options options = {.list_blocks = list_blocks};
    struct walk walk = {.source = &source,
                        .options = &options,
                        .set = heap_set_create(),
                        .bytes_left = WALK_MAX_BYTES};
    uint64_t notes[HOME_NOTES_BYTES / 8] = {0};
    struct heap_home home = {
        .name = "server", .data = {JE_DATA, JE_DATA + (4 << 20)}, .notes = notes};

    for (size_t i = 0; i < ARRAY_SIZE(je_areas); i++)
        vec_push(&maps.vmas, (struct vma){.start = je_areas[i],
                                          .end = je_areas[i] + JE_AREA_BYTES,
                                          .prot = PROT_READ | PROT_WRITE,
                                          .path = ""});
    reader_init(&walk.reader, &source, &options);
    jemalloc_walker.home->walk_in(&walk, &home);
    reader_release(&walk.reader);
    vec_free(&walk.arenas);
    vma_list_release(&maps);
    return walk.set;
}

#define JE_BUILDS 48

static inline struct je_build je_build_number(unsigned n)
{
    return (struct je_build){2 + n % 2, 12 + n / 16 % 3 * 2, 3 + n / 2 % 2, n / 4 % 2 ? 57 : 48,
                             n / 8 % 2};
}

/* Walks a heap that `data` chooses and damages. False if the result makes no sense. */
static inline bool je_survives(const uint8_t *data, size_t size)
{
    AUTO_FREE struct je_fake *fake = je_create(je_build_number(size ? data[size - 1] : 0));
    bool sane = true;

    fake->patches = (struct fake_patches){(const void *)data, size / sizeof(struct fake_patch)};
    je_apply_patches(fake);

    struct heap_set *set = je_walk(fake, size % 2);

    vec_for_each (heap, &set->heaps)
        sane &= fake_result_is_sane(heap);
    heap_set_release(set);
    return sane;
}
