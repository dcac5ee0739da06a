#include "free_lists.h"

/* Copying this much costs about as much as reading one link. */
#define LINK_BYTES 4096

static bool is_sound(const struct listed_slab *slab)
{
    const struct slab_layout *layout = &slab->layout;

    return slab->used <= slab->carved && slab->carved <= layout->count &&
           layout->count <= LISTED_SLAB_MAX_BLOCKS && layout->block_size >= UNIT_BYTES &&
           layout->block_size % UNIT_BYTES == 0 && layout->block_size <= LISTED_SLAB_MAX_BYTES &&
           layout->count * layout->block_size <= LISTED_SLAB_MAX_BYTES;
}

/* Sets a bit for each block on the list. Returns their number, or -1 if it does not end well. */
static int64_t follow(struct reader *reader, const struct listed_slab *slab, uint64_t *bits)
{
    uint32_t block_size = slab->layout.block_size, size = slab->carved * block_size;
    bool copies = (slab->carved - slab->used) * LINK_BYTES > size;
    AUTO_FREE uint64_t *copy = copies ? mem_resize(NULL, size, 1) : NULL;
    int64_t length = 0;

    memset(bits, 0, align_up(slab->layout.count, 64) / 8);
    if (copy && !reader_copy(reader, slab->layout.first, copy, size))
        return -1;
    for (uint64_t at = slab->head; at; length++) {
        uint64_t offset = at - slab->layout.first;
        uint32_t index = (uint32_t)offset / block_size;

        if (offset >= size || (uint32_t)offset % block_size || bits[index / 64] >> index % 64 & 1)
            return -1;
        bits[index / 64] |= 1ULL << index % 64;
        if (copy)
            at = copy[offset / sizeof(*copy)];
        else if (!reader_copy(reader, at, &at, sizeof(at)))
            return -1;
    }
    return length;
}

static bool add_known(struct slab_heap *heap, const struct listed_slab *slab, const uint64_t *bits)
{
    struct slab *added = slab_heap_add(heap, slab->layout);

    if (added) {
        slab_free_bits(heap, added, bits);
        slab_free_from(heap, added, slab->carved);
    }
    return added;
}

bool slab_heap_add_listed(struct walk *walk, struct slab_heap *heap, struct listed_slab slab,
                          slab_refresher refresh, void *context)
{
    struct heap_summary *summary = slab_heap_summary(heap);
    uint64_t bits[LISTED_SLAB_MAX_BLOCKS / 64];
    bool changed = false;
    int64_t length = 0;

    if (!is_sound(&slab))
        return false;
    if (walk->options->roughly && slab.used < slab.layout.count)
        return slab_heap_add_counted(heap, slab.layout, slab.used);
    for (int attempt = 0; attempt < WALK_ATTEMPTS; attempt++) {
        struct listed_slab now = slab;

        length = follow(&walk->reader, &slab, bits);
        if (length == (int64_t)(slab.carved - slab.used))
            return add_known(heap, &slab, bits);
        if (!refresh(context, &now) || !is_sound(&now)) {
            changed = true;
            break;
        }
        changed |= memcmp(&now, &slab, sizeof(now)) != 0;
        slab = now;
    }
    /* A thread may have been preempted between changing the list and changing the count. */
    summary->changing |= changed || (length >= 0 && distance(length, slab.carved - slab.used) == 1);
    if (walk->options->list_blocks || !summary->changing)
        return slab_heap_add_piece(heap, PIECE_UNWALKED, slab.layout.start, slab.layout.size);
    return slab_heap_add_counted(heap, slab.layout, slab.used);
}
