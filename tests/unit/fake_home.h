/* A process in which only the words that were written exist, for a walker that starts from a file's
 * variables. The input of a fuzzer damages those words. */
#pragma once

#include "../../src/heap/homes.h"
#include "fake_heap.h"

#define HOME_DATA 0x555500000000ULL
#define HOME_METADATA 0x7e0000000000ULL
#define HOME_HEAP 0x7f0000000000ULL
#define HOME_AREA_BYTES (4 << 20)

static const uint64_t home_areas[] = {HOME_DATA, HOME_METADATA, HOME_HEAP};

struct fake_home {
    struct table pages;
    VEC(uint64_t) written; /* the words' addresses */
    struct arena arena;
    uint64_t swapped; /* a page */
    uint64_t notes[HOME_NOTES_BYTES / 8];
    int reads;
    struct fake_patches patches;
    /* What the builder has put there. */
    int64_t used_bytes, used_count;
};

static inline uint64_t *home_word(struct fake_home *home, uint64_t address)
{
    uint64_t number = address / HEAP_PAGE_BYTES, *page = table_get(&home->pages, number);

    if (!page)
        table_put(&home->pages, number, page = arena_alloc(&home->arena, HEAP_PAGE_BYTES, 1));
    return page + address % HEAP_PAGE_BYTES / 8;
}

static inline void home_put(struct fake_home *home, uint64_t address, uint64_t value)
{
    *home_word(home, address) = value;
    vec_push(&home->written, address);
}

static inline void home_write(struct fake_home *home, uint64_t address, const void *data,
                              size_t size)
{
    for (size_t done = 0; done < size; done += 8) {
        uint64_t word;

        memcpy(&word, (const char *)data + done, 8);
        if (word)
            home_put(home, address + done, word);
    }
}

/* Links every `step`th of the first `count` blocks, and returns the head. */
static inline uint64_t home_link_blocks(struct fake_home *home, uint64_t first, uint64_t size,
                                        uint64_t count, uint64_t step)
{
    uint64_t head = 0;

    for (uint64_t i = 0; i < count; i += step) {
        home_put(home, first + i * size, head);
        head = first + i * size;
    }
    return head;
}

static inline void home_apply_patches(struct fake_home *home)
{
    for (size_t i = 0; i < home->patches.count; i++) {
        const struct fake_patch *patch = &home->patches.items[i];

        if (patch->at_read * 4 != home->reads)
            continue;

        uint64_t address = home->written.items[patch->word % home->written.count];
        uint64_t other = home->written.items[patch->value % home->written.count];
        uint64_t *word = home_word(home, address + patch->area / 64 * 8ULL);
        uint64_t values[] = {patch->value,
                             *word ^ 1ULL << patch->value % 64,
                             *word + (uint64_t)(int16_t)patch->value,
                             other,
                             *home_word(home, other),
                             0};

        if (patch->action % 7 < ARRAY_SIZE(values))
            *word = values[patch->action % 7];
        else
            home->swapped = align_down(address, HEAP_PAGE_BYTES);
    }
}

static inline ssize_t home_read(void *context, uint64_t address, void *buffer, size_t size)
{
    struct fake_home *home = context;
    size_t done = 0, area = 0;

    home->reads++;
    home_apply_patches(home);
    while (area < ARRAY_SIZE(home_areas) && address - home_areas[area] >= HOME_AREA_BYTES)
        area++;
    if (area == ARRAY_SIZE(home_areas))
        return -EFAULT;
    size = MIN(size, home_areas[area] + HOME_AREA_BYTES - address);
    while (done < size && align_down(address + done, HEAP_PAGE_BYTES) != home->swapped) {
        uint64_t offset = (address + done) % HEAP_PAGE_BYTES;
        const char *page = table_get(&home->pages, (address + done) / HEAP_PAGE_BYTES);
        size_t part = MIN(size - done, HEAP_PAGE_BYTES - offset);

        if (page)
            memcpy((char *)buffer + done, page + offset, part);
        else
            memset((char *)buffer + done, 0, part);
        done += part;
    }
    return done ? (ssize_t)done : -EINSWAP;
}

static inline int home_page_states(void *context, uint64_t start, size_t pages, uint8_t *states)
{
    const struct fake_home *home = context;

    for (size_t i = 0; i < pages; i++, start += HEAP_PAGE_BYTES) {
        bool exists =
            start - HOME_HEAP < HOME_AREA_BYTES || table_get(&home->pages, start / HEAP_PAGE_BYTES);

        states[i] = start == home->swapped ? PAGE_SWAPPED : exists ? PAGE_RESIDENT : PAGE_ABSENT;
    }
    return 0;
}

static inline uint64_t home_next_present(void *context, uint64_t start, uint64_t end)
{
    (void)context, (void)end;
    return start;
}

/* The notes start with the range of the variables, which `lives_in` would have put there. */
static inline struct heap_set *home_walk(struct fake_home *home, const struct heap_walker *walker,
                                         struct heap_walk_options options)
{
    struct vma_list maps = {0};
    struct heap_source source = {.context = home,
                                 .maps = &maps,
                                 .read_some = home_read,
                                 .page_states = home_page_states,
                                 .next_present = home_next_present};
    struct walk walk = {.source = &source,
                        .options = &options,
                        .set = heap_set_create(),
                        .bytes_left = WALK_MAX_BYTES};
    struct heap_home file = {
        .name = "server", .data = {HOME_DATA, HOME_DATA + HOME_AREA_BYTES}, .notes = home->notes};

    for (size_t i = 0; i < ARRAY_SIZE(home_areas); i++)
        vec_push(&maps.vmas, (struct vma){.start = home_areas[i],
                                          .end = home_areas[i] + HOME_AREA_BYTES,
                                          .prot = PROT_READ | PROT_WRITE,
                                          .path = ""});
    memcpy(home->notes, &file.data, sizeof(file.data));
    reader_init(&walk.reader, &source, &options);
    walker->home->walk_in(&walk, &file);
    reader_release(&walk.reader);
    vec_free(&walk.arenas);
    vma_list_release(&maps);
    return walk.set;
}

static inline void home_release(struct fake_home *home)
{
    table_release(&home->pages);
    vec_free(&home->written);
    arena_release(&home->arena);
}

typedef void home_builder(struct fake_home *home, unsigned variant);

/* Twice walks a heap that `data` chooses and damages. False if a result makes no sense. */
static inline bool home_survives(home_builder *build, const struct heap_walker *walker,
                                 const uint8_t *data, size_t size)
{
    struct fake_home home = {.patches = {(const void *)data, size / sizeof(struct fake_patch)}};
    bool sane = true;

    build(&home, size ? data[size - 1] : 0);
    home_apply_patches(&home);
    for (size_t way = size; way < size + 2; way++) {
        struct heap_set *set = home_walk(
            &home, walker,
            (struct heap_walk_options){.list_blocks = way % 3 == 1, .roughly = way % 3 == 2});

        vec_for_each (heap, &set->heaps)
            sane &= fake_result_is_sane(heap);
        heap_set_release(set);
    }
    home_release(&home);
    return sane;
}
