/* jemalloc 5. It keeps its own structures in base blocks. Among them is the record of each extent,
 * used or not, and the leaves of a radix tree that leads from a page to that record. The tree's
 * root is one of its variables. */
#include "nmtbpf/owner/owner.h"

#define BLOCK_ALIGNMENT (2ULL << 20)
/* A leaf has a word for each page of one GiB. Its other bits hold a size class and flags. */
#define LEAF_SPAN (1ULL << 30)
#define LEAF_BYTES (LEAF_SPAN / OWNER_PAGE_BYTES * sizeof(uint64_t))
#define RECORD_MASK 0xffffffffffc0ULL
#define ENTRIES_TO_TRY 8

enum record_word {
    RECORD_ADDRESS = 1,
    RECORD_SIZE,
    RECORD_WORDS,
};

/* The header ends with a record of the part of the block that is still unused. */
enum block_word {
    BLOCK_SIZE,
    BLOCK_NEXT,
    BLOCK_RECORD,
    BLOCK_WORDS = BLOCK_RECORD + RECORD_WORDS,
};

static uint64_t block_size_at(struct inquiry *inquiry, uint64_t at)
{
    uint64_t words[BLOCK_WORDS];

    if (!inquiry_read(inquiry, at, words, BLOCK_WORDS))
        return 0;

    uint64_t size = words[BLOCK_SIZE], used = words[BLOCK_RECORD + RECORD_ADDRESS] - at;

    return (size | words[BLOCK_NEXT]) % BLOCK_ALIGNMENT == 0 && used > sizeof(words) &&
                   used <= size && size - used == words[BLOCK_RECORD + RECORD_SIZE] &&
                   inquiry_is_anonymous(inquiry, at, size)
               ? size
               : 0;
}

/* The first `count` claims are the base blocks. */
static bool is_in_block(const struct claim_list *list, size_t count, uint64_t start, uint64_t size)
{
    for (size_t i = 0; i < count; i++) {
        const struct claim *block = &list->claims.items[i];

        if (start >= block->start && start < block->end)
            return size <= block->end - start;
    }
    return false;
}

/* The extent that an entry leads to, if that does hold the entry's page; else an empty one. */
static struct claim extent_of(struct inquiry *inquiry, uint64_t leaf, struct slot entry)
{
    uint64_t words[RECORD_WORDS];

    if (!inquiry_read(inquiry, entry.value & RECORD_MASK, words, RECORD_WORDS))
        return (struct claim){0};

    uint64_t start = align_down(words[RECORD_ADDRESS], OWNER_PAGE_BYTES);
    uint64_t size = align_down(words[RECORD_SIZE], OWNER_PAGE_BYTES);
    uint64_t page = (entry.address - leaf) / sizeof(uint64_t) * OWNER_PAGE_BYTES;

    return (page - start) % LEAF_SPAN < size && inquiry_is_anonymous(inquiry, start, size)
               ? (struct claim){start, start + size, CATEGORY_ALLOCATOR, .reach = CLAIM_ANONYMOUS}
               : (struct claim){0};
}

/* Some entries are stale, or are being changed. */
static bool is_leaf(struct inquiry *inquiry, uint64_t leaf)
{
    struct slots entries = inquiry_slots(inquiry, leaf, leaf + LEAF_BYTES, ENTRIES_TO_TRY);
    size_t valid = 0;

    vec_for_each (entry, &entries.slots)
        valid += extent_of(inquiry, leaf, *entry).end != 0;
    vec_free(&entries.slots);
    return valid >= 2;
}

static void add_extents(struct inquiry *inquiry, uint64_t leaf)
{
    struct slots entries = inquiry_slots(inquiry, leaf, leaf + LEAF_BYTES, SIZE_MAX);
    uint64_t last = 0;

    vec_for_each (entry, &entries.slots) {
        struct claim extent =
            entry->value == last ? (struct claim){0} : extent_of(inquiry, leaf, *entry);

        if (extent.end) {
            inquiry_add(inquiry, extent);
            last = entry->value;
        }
    }
    vec_free(&entries.slots);
}

static void find_jemalloc(struct inquiry *inquiry)
{
    const struct claim_list *found = &inquiry->answer->ranges;

    inquiry_add_aligned(inquiry, CATEGORY_ALLOCATOR, BLOCK_ALIGNMENT, block_size_at);

    size_t blocks = found->claims.count;
    struct slots roots = inquiry_roots(inquiry);

    vec_for_each (root, &roots.slots) {
        if (is_in_block(found, blocks, root->value, LEAF_BYTES) && is_leaf(inquiry, root->value))
            add_extents(inquiry, root->value);
    }
    vec_free(&roots.slots);
}

static bool may_hold_jemalloc(const struct loaded_code *module)
{
    return module->has_nameless_malloc ||
           (module->allocator && strcmp(module->allocator, "jemalloc") == 0);
}

const struct memory_owner jemalloc_owner = {.lives_in = may_hold_jemalloc, .claim = find_jemalloc};
