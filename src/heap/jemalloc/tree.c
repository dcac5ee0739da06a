/* The radix tree from pages to records. Its root is a variable, and its shape follows from the size
 * of a page and of an address. */
#include "jemalloc.h"

#define MIN_LG_PAGE 12
#define MAX_HEIGHT 3
/* Some entries are stale, or are of an extent's last page. */
#define ENTRIES_TO_TRY 64
#define READ_ATTEMPTS 3
#define MAX_EXTENTS (1 << 25)
#define ENTRY_WORK 256

struct level {
    unsigned shift, bits; /* of its index within an address */
    unsigned entry_bytes;
};

struct tree {
    struct jemalloc *heap;
    struct level levels[MAX_HEIGHT];
    const struct level *leaf;
    uint64_t page, record_mask;
    uint64_t done;       /* the end of the last extent */
    uint64_t bytes_left; /* no node is met twice, so they all fit in the base blocks */
};

/* The levels share the bits evenly, and the lower ones take what is over. */
static void tree_init(struct tree *tree, struct jemalloc *heap)
{
    struct tree_shape shape = heap->copy->shape;
    unsigned bits = shape.address_bits - shape.lg_page, height = bits <= 36 ? 2 : 3;
    unsigned shift = shape.address_bits;

    *tree = (struct tree){
        .heap = heap,
        .leaf = &tree->levels[height - 1],
        .page = 1ULL << shape.lg_page,
        .record_mask = (1ULL << shape.address_bits) - CACHE_LINE,
    };
    for (unsigned i = 0; i < height; i++) {
        unsigned own = (bits + i) / height;
        /* A size class takes the top byte of the pointer if that is spare, or else a word. */
        bool is_wide = i == height - 1 && shape.address_bits > 56;

        shift -= own;
        tree->levels[i] = (struct level){shift, own, WORD_BYTES << is_wide};
    }
    vec_for_each (block, &heap->blocks)
        tree->bytes_left += block->end - block->start;
}

static uint64_t node_bytes(const struct level *level)
{
    return (uint64_t)level->entry_bytes << level->bits;
}

static uint64_t page_of(const struct level *level, uint64_t offset)
{
    return offset / level->entry_bytes << level->shift;
}

/* The first entry from `at` on that is set, or `end`. */
static uint64_t next_entry(struct tree *tree, const struct level *level, uint64_t at, uint64_t end)
{
    struct reader *reader = tree->heap->reader;

    /* One that has been cleared keeps a size class. */
    while ((at = jemalloc_next_word(reader, at, end)) < end &&
           (at % level->entry_bytes || !(reader_word(reader, at) & tree->record_mask)))
        at += WORD_BYTES;
    return reader_spend(reader, ENTRY_WORK) ? at : end;
}

static struct extent extent_of(const struct tree *tree, uint64_t entry, bool afresh)
{
    uint64_t address = entry & tree->record_mask;
    const struct record *record = address ? jemalloc_record_at(tree->heap, address, afresh) : NULL;

    /* A large block starts within its first page, and the size has a serial number below it. */
    return record && record->size < WALK_MAX_BYTES
               ? (struct extent){align_down(record->address, tree->page),
                                 align_down(record->size, tree->page), record}
               : (struct extent){0};
}

/* Whether `node` is one of the root's children. If so, gives its index there. */
static bool is_child(struct tree *tree, uint64_t node, uint64_t *index)
{
    const struct level *level = &tree->levels[1];
    struct reader *reader = tree->heap->reader;
    uint64_t first_page = 0;

    for (; jemalloc_is_metadata(tree->heap, node, node_bytes(level)) && level < tree->leaf;
         level++) {
        uint64_t at = next_entry(tree, level, node, node + node_bytes(level));

        first_page += page_of(level, at - node);
        node = reader_word(reader, at);
    }
    if (!jemalloc_is_metadata(tree->heap, node, node_bytes(level)))
        return false;

    uint64_t at = node, end = node + node_bytes(level);

    for (int i = 0; i < ENTRIES_TO_TRY && (at = next_entry(tree, level, at, end)) < end; i++) {
        struct extent extent = extent_of(tree, reader_word(reader, at), false);

        *index = extent.start >> tree->levels[0].shift;
        if (extent.size && extent.start % (1ULL << tree->levels[0].shift) ==
                               first_page + page_of(level, at - node))
            return true;
        at += level->entry_bytes;
    }
    return false;
}

static bool is_in_root(struct jemalloc *heap, uint64_t variable, uint64_t node)
{
    static const uint8_t address_bits[] = {48, 57};
    struct copy *copy = heap->copy;

    for (size_t i = 0; i < ARRAY_SIZE(address_bits); i++) {
        for (unsigned lg_page = MIN_LG_PAGE; lg_page <= MAX_LG_PAGE; lg_page++) {
            struct tree tree;
            uint64_t index;

            copy->shape = (struct tree_shape){lg_page, address_bits[i]};
            tree_init(&tree, heap);
            if (!is_child(&tree, node, &index))
                continue;
            copy->root = variable - index * WORD_BYTES;
            if (copy->root >= heap->variables.start &&
                copy->root + node_bytes(tree.levels) <= heap->variables.end)
                return true;
        }
    }
    return false;
}

bool jemalloc_find_tree(struct jemalloc *heap)
{
    uint64_t end = heap->variables.end;

    for (uint64_t at = heap->variables.start;
         (at = jemalloc_next_word(heap->reader, at, end)) < end; at += WORD_BYTES) {
        uint64_t node = reader_word(heap->reader, at);

        if (!jemalloc_may_search(heap))
            break;
        if (jemalloc_is_metadata(heap, node, WORD_BYTES) && is_in_root(heap, at, node))
            return true;
    }
    return false;
}

/* The extent that holds `page`. Of no size if the entry is clear. */
static struct extent read_entry(struct tree *tree, uint64_t at, uint64_t page)
{
    struct jemalloc *heap = tree->heap;
    uint64_t entry = reader_word(heap->reader, at);

    for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
        uint64_t before = entry;

        if (attempt)
            reader_copy(heap->reader, at, &entry, sizeof(entry));

        struct extent extent = extent_of(tree, entry, attempt > 0);
        bool holds_page = page - extent.start < extent.size;

        heap->changing |= entry != before || (attempt && holds_page);
        if (holds_page)
            return extent;
        if (attempt && !(entry & tree->record_mask))
            return (struct extent){0};
    }
    return (struct extent){page, tree->page, NULL};
}

/* Where an extent ends another is likely, so that entry is read again if it seems clear. Pages that
 * no entry leads to have joined a neighbour meanwhile, whose last page then brings them in. */
static void read_leaf(struct tree *tree, uint64_t node, uint64_t first_page)
{
    struct jemalloc *heap = tree->heap;
    const struct level *leaf = tree->leaf;
    uint64_t at = node, end = node + node_bytes(leaf);

    for (; heap->extents.count < MAX_EXTENTS; at += leaf->entry_bytes) {
        uint64_t done = node + ((tree->done - first_page) >> leaf->shift) * leaf->entry_bytes;

        at = tree->done >= first_page && done >= at ? done : next_entry(tree, leaf, at, end);
        if (at >= end || !reader_spend(heap->reader, ENTRY_WORK))
            return;

        struct extent extent = read_entry(tree, at, first_page + page_of(leaf, at - node));

        if (!extent.size)
            continue;
        if (extent.start < tree->done) {
            heap->changing = true;
            extent.size -= tree->done - extent.start;
            extent.start = tree->done;
        }
        vec_push(&heap->extents, extent);
        tree->done = extent.start + extent.size;
    }
}

/* Calls `read_child` for each child of a node. */
static void read_children(struct tree *tree, const struct level *level, uint64_t node,
                          uint64_t first_page,
                          void (*read_child)(struct tree *tree, uint64_t node, uint64_t first_page))
{
    uint64_t end = node + node_bytes(level), size = node_bytes(level + 1);

    for (uint64_t at = node; (at = next_entry(tree, level, at, end)) < end; at += WORD_BYTES) {
        uint64_t child = reader_word(tree->heap->reader, at);

        if (size > tree->bytes_left || !jemalloc_is_metadata(tree->heap, child, size)) {
            tree->heap->changing = true;
            continue;
        }
        tree->bytes_left -= size;
        read_child(tree, child, first_page + page_of(level, at - node));
    }
}

static void read_middle(struct tree *tree, uint64_t node, uint64_t first_page)
{
    read_children(tree, &tree->levels[1], node, first_page, read_leaf);
}

void jemalloc_read_tree(struct jemalloc *heap)
{
    struct tree tree;

    tree_init(&tree, heap);
    read_children(&tree, tree.levels, heap->copy->root, 0,
                  tree.leaf == &tree.levels[1] ? read_leaf : read_middle);
}
