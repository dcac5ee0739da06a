/* A small process in a buffer, with a glibc heap or a Boost segment, for unit tests and fuzzers. */
#pragma once

#include "../../src/heap/walk.h"

#include <sys/mman.h>

#define FAKE_AREA_BYTES (32 << 10)
#define FAKE_AREA_PAGES (FAKE_AREA_BYTES / HEAP_PAGE_BYTES)
#define FAKE_AREAS 5

#define FAKE_MAIN_HEAP 0x10000000ULL
#define FAKE_OLD_HEAP 0x7e0000000000ULL /* the first of a thread arena's two */
#define FAKE_NEW_HEAP 0x7e0004000000ULL
#define FAKE_ANONYMOUS 0x7e8000000000ULL
#define FAKE_LIBC_DATA 0x7f0000000000ULL
#define FAKE_MAIN_ARENA (FAKE_LIBC_DATA + 0x400)
#define FAKE_THREAD_ARENA (FAKE_OLD_HEAP + 48)

static const uint64_t fake_starts[FAKE_AREAS] = {FAKE_MAIN_HEAP, FAKE_OLD_HEAP, FAKE_NEW_HEAP,
                                                 FAKE_ANONYMOUS, FAKE_LIBC_DATA};

struct fake_process {
    uint64_t words[FAKE_AREAS][FAKE_AREA_BYTES / 8];
    uint8_t states[FAKE_AREAS][FAKE_AREA_PAGES];
    uint64_t page_bytes; /* 0 for the usual */
    uint64_t late_area;  /* the start of one that is mapped only once the walk has begun, or 0 */
    int reads;
    /* Called before each read, to change the heap under the walk. May be NULL. */
    void (*meddle)(struct fake_process *process);
    const void *meddling;
    /* What the builders have put there. */
    int64_t used_bytes, free_bytes;
};

static inline int fake_area(uint64_t address)
{
    for (int i = 0; i < FAKE_AREAS; i++) {
        if (address - fake_starts[i] < FAKE_AREA_BYTES)
            return i;
    }
    return -1;
}

static inline uint64_t *fake_word(struct fake_process *process, uint64_t address)
{
    return &process->words[fake_area(address)][address % FAKE_AREA_BYTES / 8];
}

static inline uint8_t *fake_state(struct fake_process *process, uint64_t address)
{
    return &process->states[fake_area(address)][address % FAKE_AREA_BYTES / HEAP_PAGE_BYTES];
}

static inline ssize_t fake_read(void *context, uint64_t address, void *buffer, size_t size)
{
    struct fake_process *process = context;

    process->reads++;
    if (process->meddle)
        process->meddle(process);
    if (fake_area(address) < 0)
        return -EFAULT;

    uint8_t state = *fake_state(process, address);
    uint64_t end = align_down(address, HEAP_PAGE_BYTES);

    while (fake_area(end) >= 0 && *fake_state(process, end) == state)
        end += HEAP_PAGE_BYTES;
    size = MIN(size, end - address);
    if (state == PAGE_SWAPPED)
        return -EINSWAP;
    if (state == PAGE_ABSENT)
        memset(buffer, 0, size);
    else
        memcpy(buffer, fake_word(process, address), size);
    return (ssize_t)size;
}

static inline int fake_page_states(void *context, uint64_t start, size_t pages, uint8_t *states)
{
    struct fake_process *process = context;

    memset(states, PAGE_ABSENT, pages);
    if (fake_area(start) >= 0)
        memcpy(states, fake_state(process, start), FAKE_AREA_PAGES);
    return 0;
}

static inline uint64_t fake_next_present(void *context, uint64_t start, uint64_t end)
{
    (void)context;
    for (int i = 0; i < FAKE_AREAS; i++) {
        if (fake_starts[i] >= start)
            return MIN(fake_starts[i], end);
    }
    return end;
}

static inline struct fake_process *fake_create(void)
{
    struct fake_process *process = mem_alloc(1, sizeof(*process));

    memset(process->states, PAGE_RESIDENT, sizeof(process->states));
    return process;
}

static inline void fake_list_areas(struct vma_list *maps, int count, uint64_t left_out)
{
    for (int i = 0; i < count; i++) {
        bool is_libc = fake_starts[i] == FAKE_LIBC_DATA;

        if (fake_starts[i] != left_out)
            vec_push(&maps->vmas, (struct vma){.start = fake_starts[i],
                                               .end = fake_starts[i] + FAKE_AREA_BYTES,
                                               .inode = is_libc,
                                               .prot = PROT_READ | PROT_WRITE,
                                               .path = is_libc ? "/lib/libc.so.6"
                                                       : i     ? ""
                                                               : "[heap]"});
    }
}

static inline int fake_read_maps(void *context, struct vma_list *maps)
{
    (void)context;
    fake_list_areas(maps, FAKE_AREAS, 0);
    return 0;
}

static inline int fake_walk(struct fake_process *process, const struct heap_walk_options *options,
                            bool with_libc, struct heap_set **set)
{
    struct vma_list maps = {0};
    struct heap_source source = {.context = process,
                                 .maps = &maps,
                                 .read_some = fake_read,
                                 .page_states = fake_page_states,
                                 .next_present = fake_next_present,
                                 .read_maps = fake_read_maps};

    source.page_bytes = process->page_bytes;
    fake_list_areas(&maps, FAKE_AREAS - !with_libc, process->late_area);

    int rc = heap_walk_source(&source, options, set);

    vma_list_release(&maps);
    return rc;
}

/* Lays glibc chunks of 32 to 512 bytes up to `end`, every third one free and the last one used. */
static inline void fake_chunks(struct fake_process *process, uint64_t at, uint64_t end)
{
    bool previous_used = true;

    for (uint64_t i = 0, size; at < end; i++, at += size) {
        size = end - at < 600 ? end - at : 32 + i * 7 % 31 * 16;
        *fake_word(process, at + 8) = size | previous_used;
        previous_used = i % 3 != 1 || at + size == end;
        *fake_word(process, at + size) = previous_used ? 0 : size;
        *(previous_used ? &process->used_bytes : &process->free_bytes) += (int64_t)size;
    }
}

/* A chunk that looks used and is the last on a list. */
static inline void fake_cached_chunk(struct fake_process *process, uint64_t at, uint64_t size)
{
    *fake_word(process, at + 8) = size | 1;
    *fake_word(process, at + 16) = (at + 16) >> 12;
    *fake_word(process, at + 24) = 0x1234abcd;
    process->free_bytes += (int64_t)size;
}

static inline void fake_arena(struct fake_process *process, uint64_t arena, uint64_t next,
                              uint64_t top, uint64_t system_bytes)
{
    uint64_t top_size = FAKE_AREA_BYTES - top % FAKE_AREA_BYTES;

    for (uint64_t bin = arena + 112; bin < arena + 112 + 127 * 16; bin += 16)
        *fake_word(process, bin) = *fake_word(process, bin + 8) = bin - 16;
    *fake_word(process, arena + 96) = top;
    *fake_word(process, arena + 2160) = next;
    *fake_word(process, arena + 2184) = system_bytes;
    *fake_word(process, top + 8) = top_size | 1;
    process->free_bytes += (int64_t)top_size;
}

#define FAKE_TCACHE_CHUNK (FAKE_MAIN_HEAP + 0x290)
#define FAKE_FAST_CHUNK (FAKE_TCACHE_CHUNK + 32)
#define FAKE_PLAIN_CHUNKS (FAKE_FAST_CHUNK + 48)

/* glibc 2.36: two arenas, a tcache, a fastbin, and an mmapped chunk inside other memory. */
static inline void fake_glibc(struct fake_process *process)
{
    const uint64_t main_top = FAKE_MAIN_HEAP + 20000, thread_top = FAKE_NEW_HEAP + 10000;
    const uint64_t fencepost = FAKE_OLD_HEAP + FAKE_AREA_BYTES - 32, mmapped = 3 * HEAP_PAGE_BYTES;

    *fake_word(process, FAKE_MAIN_HEAP + 8) = 0x291;
    *fake_word(process, FAKE_MAIN_HEAP + 16) = 1;
    *fake_word(process, FAKE_MAIN_HEAP + 16 + 128) = FAKE_TCACHE_CHUNK + 16;
    fake_cached_chunk(process, FAKE_TCACHE_CHUNK, 32);
    fake_cached_chunk(process, FAKE_FAST_CHUNK, 48);
    *fake_word(process, FAKE_MAIN_ARENA + 24) = FAKE_FAST_CHUNK;
    fake_chunks(process, FAKE_PLAIN_CHUNKS, main_top);
    fake_arena(process, FAKE_MAIN_ARENA, FAKE_THREAD_ARENA, main_top, FAKE_AREA_BYTES);

    *fake_word(process, FAKE_OLD_HEAP) = *fake_word(process, FAKE_NEW_HEAP) = FAKE_THREAD_ARENA;
    *fake_word(process, FAKE_OLD_HEAP + 16) = FAKE_AREA_BYTES;
    *fake_word(process, FAKE_NEW_HEAP + 16) = FAKE_AREA_BYTES;
    *fake_word(process, FAKE_NEW_HEAP + 8) = FAKE_OLD_HEAP;
    fake_chunks(process, FAKE_OLD_HEAP + 0x8d0, fencepost);
    *fake_word(process, fencepost + 8) = 16 | 1;
    *fake_word(process, fencepost + 24) = 1;
    fake_chunks(process, FAKE_NEW_HEAP + 48, thread_top);
    fake_arena(process, FAKE_THREAD_ARENA, FAKE_MAIN_ARENA, thread_top, 2 * FAKE_AREA_BYTES);

    *fake_word(process, FAKE_ANONYMOUS + 2 * HEAP_PAGE_BYTES + 8) = mmapped | 2;
    *fake_word(process, FAKE_LIBC_DATA + 64) = *fake_word(process, FAKE_LIBC_DATA + 72) = mmapped;
    *fake_word(process, FAKE_LIBC_DATA + 80) = FAKE_MAIN_HEAP;
    process->used_bytes += (int64_t)(0x290 + mmapped);
}

#define FAKE_MANAGER (FAKE_ANONYMOUS + 16)
#define FAKE_FIRST_BLOCK (FAKE_ANONYMOUS + 224)

static inline void fake_boost(struct fake_process *process)
{
    const uint64_t end = FAKE_ANONYMOUS + FAKE_AREA_BYTES - 16;
    const uint64_t span = (end - FAKE_FIRST_BLOCK) / 16;
    uint64_t previous_used = 1;

    for (uint64_t i = 0, size, at = FAKE_FIRST_BLOCK; at < end; i++, at += size) {
        uint64_t used = i % 3 != 1;

        size = end - at < 600 ? end - at : 48 + i * 7 % 31 * 16;
        *fake_word(process, at + 8) = size / 16 | used << 63 | previous_used << 62;
        *fake_word(process, at + size) = used ? 0 : size / 16;
        *(used ? &process->used_bytes : &process->free_bytes) += (int64_t)size;
        previous_used = used;
    }
    *fake_word(process, FAKE_FIRST_BLOCK) = span;
    *fake_word(process, end + 8) = span | 1ULL << 63 | previous_used << 62;
    *fake_word(process, FAKE_MANAGER + 72) = 104;
    *fake_word(process, FAKE_MANAGER + 80) = process->used_bytes;
    *fake_word(process, FAKE_MANAGER + 88) = FAKE_AREA_BYTES - 16;
    process->free_bytes += 16;
}

/* What must hold of any result, however damaged the heap was. */
static inline bool fake_result_is_sane(const struct heap_summary *heap)
{
    int64_t used = 0, resident = 0, listed[2] = {0};
    uint64_t end = 0;

    for (size_t i = 0; i < HEAP_SIZE_CLASSES; i++)
        used += heap->sizes[i].used_bytes;
    for (size_t i = 0; i < heap->region_count; i++) {
        const struct heap_region *region = &heap->regions[i];

        if (i && region->start < region[-1].start + region[-1].page_count * HEAP_PAGE_BYTES)
            return false;
        for (size_t j = 0; j < region->block_count; j++) {
            if (region->blocks[j].address < end)
                return false;
            end = region->blocks[j].address + region->blocks[j].size;
            listed[region->blocks[j].is_free]++;
        }
        for (size_t page = 0; page < region->page_count; page++) {
            if (heap_page_percent(region->pages[page]) > 100)
                return false;
            resident += heap_page_is_resident(region->pages[page]) * HEAP_PAGE_BYTES;
        }
    }
    if (end && (listed[0] != heap->used_count || listed[1] != heap->free_count))
        return false;
    return used == heap->used_bytes && used >= 0 && heap->free_bytes >= 0 &&
           heap->unwalked_bytes >= 0 && heap->drift_bytes >= 0 &&
           heap->partial == (heap->unwalked_bytes > 0) && (!heap->partial || heap->note) &&
           heap->used_bytes + heap->free_bytes <=
               (int64_t)heap_page_count(heap) * HEAP_PAGE_BYTES &&
           resident == heap->resident_bytes && heap->resident_free_bytes <= resident &&
           heap->reclaimable_bytes + heap->stranded_bytes + heap->pinned_bytes <=
               heap->resident_free_bytes;
}

/* A change to one word or one page's state, made before the walk or during it. */
struct fake_patch {
    uint8_t area, action;
    uint16_t word;
    uint8_t at_read; /* 0: before the walk */
    uint64_t value;
} __attribute__((packed));

struct fake_patches {
    const struct fake_patch *items;
    size_t count;
};

static inline void fake_apply_patches(struct fake_process *process)
{
    const struct fake_patches *patches = process->meddling;

    for (const struct fake_patch *patch = patches->items; patch < patches->items + patches->count;
         patch++) {
        size_t area = patch->area % FAKE_AREAS, index = patch->word % (FAKE_AREA_BYTES / 8);
        uint64_t *word = &process->words[area][index];
        uint64_t pointer = fake_starts[patch->value % FAKE_AREAS] + (patch->value >> 8) % 2048 * 16;
        uint64_t values[] = {patch->value, *word ^ patch->value % 4096,
                             *word + patch->value % 65536, pointer,
                             pointer ^ (fake_starts[area] + index * 8) >> 12};

        if (patch->at_read != process->reads)
            continue;
        if (patch->action % 6 < ARRAY_SIZE(values))
            *word = values[patch->action % 6];
        else if (!process->reads)
            process->states[area][index % FAKE_AREA_PAGES] = patch->value % 3;
    }
}

/* Walks the heap that `build` makes, damaged by `data`. False if the result makes no sense. */
static inline bool fake_survives(void (*build)(struct fake_process *), const void *data,
                                 size_t size)
{
    AUTO_FREE struct fake_process *process = fake_create();
    struct fake_patches patches = {data, size / sizeof(struct fake_patch)};
    struct heap_walk_options options = {.list_blocks = size % 2};
    struct heap_set *set;

    build(process);
    process->meddle = fake_apply_patches;
    process->meddling = &patches;
    fake_apply_patches(process);
    if (fake_walk(process, &options, build == fake_glibc, &set))
        return false;

    bool sane = true;

    vec_for_each (heap, &set->heaps)
        sane &= fake_result_is_sane(heap);
    heap_set_release(set);
    return sane;
}
