/* tcmalloc's heap, with each size of page. */
#pragma once

#include "../../src/heap/tcmalloc/tcmalloc.h"
#include "fake_home.h"

#define TC_VARIANTS 14
#define TC_CLASSES 41
#define TC_SIZE_MAP (HOME_DATA + 0x100)
#define TC_CENTRAL (HOME_DATA + 0x1020)
#define TC_PAGE_MAP (HOME_DATA + 0x20010)
#define TC_LEAF HOME_METADATA
#define TC_SPANS (HOME_METADATA + (3 << 20) + 0xfc0) /* the second crosses a page */
#define TC_CACHES (HOME_METADATA + (3 << 20) + 0x10000)
#define TC_CACHED_BLOCKS 4 /* in the threads' caches */
#define TC_BLOCK_BYTES 512 /* of class 33 */

extern const struct heap_walker tcmalloc_walker;

struct tc_builder {
    struct fake_home *home;
    unsigned shift;
    uint64_t next_page, next_span;
};

static inline uint32_t tc_size(unsigned size_class)
{
    return size_class < 2                 ? 8 * size_class
           : size_class == TC_CLASSES - 1 ? 256 << 10
                                          : 16 * (size_class - 1);
}

/* Returns the address of its first byte. */
static inline uint64_t tc_span(struct tc_builder *builder, struct span span)
{
    uint64_t entry = TC_LEAF + builder->next_page % (1 << leaf_bits(builder->shift)) * 8;

    span.first_page = builder->next_page;
    home_put(builder->home, builder->next_span + 40,
             span.used | span.size_class << 16 | span.location << 24);
    home_write(builder->home, builder->next_span, &span, 40);
    /* The pages within still lead to an earlier span. */
    for (uint64_t i = 0; i < span.pages; i++)
        home_put(builder->home, entry + i * 8,
                 i && i < span.pages - 1 ? TC_SPANS : builder->next_span);
    builder->next_page += span.pages;
    builder->next_span += sizeof(span);
    return span.first_page << builder->shift;
}

static inline void tc_empty_list(struct fake_home *home, uint64_t head)
{
    home_write(home, head + offsetof(struct span, next), (uint64_t[]){head, head}, 16);
}

/* Two threads' caches and a batch, with two blocks each from the full span at `blocks`. */
static inline void tc_caches(struct fake_home *home, uint64_t blocks)
{
    uint64_t list = TC_CENTRAL + 33 * sizeof(struct central_list), heads[3];

    for (uint64_t i = 0; i < 3; i++)
        heads[i] = home_link_blocks(home, blocks + 2 * i * TC_BLOCK_BYTES, TC_BLOCK_BYTES, 2, 1);
    for (uint64_t i = 0; i < 2; i++) {
        uint64_t cache = TC_CACHES + i * 0x1040;

        for (uint64_t size_class = 1; size_class < TC_CLASSES; size_class++)
            home_put(home, cache + size_class * 32 + 24, tc_size(size_class));
        home_write(home, cache + 33 * 32ULL, (uint64_t[]){heads[i], 2}, 16);
        home_put(home, cache + 4096 + 48 + i * 8, TC_CACHES + !i * 0x1040ULL);
    }
    home_put(home, HOME_DATA + 8, TC_CACHES);
    home_put(home, list + offsetof(struct central_list, batches), heads[2]);
    home_put(home, list + offsetof(struct central_list, batch_count), 1);
    home_put(home, list + offsetof(struct central_list, full.next), TC_SPANS);
}

static inline void fake_tcmalloc(struct fake_home *home, unsigned variant)
{
    unsigned shift = 12 + variant % 7, bits = leaf_bits(shift);
    struct tc_builder builder = {home, shift, HOME_HEAP >> shift, TC_SPANS};
    uint64_t page = 1ULL << shift, count = page / TC_BLOCK_BYTES;
    uint64_t lists = TC_PAGE_MAP + (8ULL << (48 - shift - bits)) + 8 + (variant / 7 % 2 ? 48 : 96);
    struct size_map map = {0};

    for (unsigned i = 0; i < TC_CLASSES; i++) {
        uint64_t list = TC_CENTRAL + i * sizeof(struct central_list);

        map.sizes[i] = tc_size(i), map.batch_lengths[i] = i ? 2 : 0;
        home_put(home, list + 8, i);
        tc_empty_list(home, list + offsetof(struct central_list, full));
        tc_empty_list(home, list + offsetof(struct central_list, partial));
    }
    /* The sizes start in the middle of a word. */
    home_write(home, TC_SIZE_MAP, (const char *)&map + 4, sizeof(map) - 8);
    home_put(home, TC_PAGE_MAP + (builder.next_page >> bits) * 8, TC_LEAF);
    tc_caches(home, tc_span(&builder, (struct span){.pages = 1, .used = count, .size_class = 33}));
    tc_span(&builder, (struct span){.pages = 1,
                                    .free_block = home_link_blocks(home, HOME_HEAP + page,
                                                                   TC_BLOCK_BYTES, count, 2),
                                    .used = count / 2,
                                    .size_class = 33});
    tc_span(&builder, (struct span){.pages = 3, .location = SPAN_FREE});
    tc_span(&builder, (struct span){.pages = 4});
    tc_span(&builder, (struct span){.pages = 2, .location = SPAN_RETURNED});
    for (uint64_t i = 0; i < 2ULL << (20 - shift); i++, lists += sizeof(struct span))
        *home_word(home, lists + 16) = *home_word(home, lists + 24) = lists;
    home_put(home, lists, 11 * page);
    home->used_count = (int64_t)(count + count / 2 - 6 + 1);
    home->used_bytes = (home->used_count - 1) * TC_BLOCK_BYTES + 4 * (int64_t)page;
}
