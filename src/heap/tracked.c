/* The heap of an allocator that was not walked, as far as its tracked blocks show it. */
#include "tracked.h"

#include "nmtbpf/base/table.h"

/* Blocks come in no order, so pages are tallied in slabs that are made on demand. */
#define SLAB_BYTES (2ULL << 20)

const struct heap_kind tracked_heap_kind = {
    .name = "tracked",
    /* What allocators with size classes have in common. Their classes and caches differ. */
    .rounding = {.step = 16, .least = 8, .classes_per_doubling = 4, .error = 0.15},
    .title = "tracked blocks of ",
    .partial_reason = "not every block was tracked",
};

struct occupancy {
    struct reader reader;
    const struct heap_set *set;
    struct heap_draft draft;
    struct table slabs; /* of struct tally, by start */
};

static struct tally *slab_at(struct occupancy *state, uint64_t address)
{
    uint64_t start = align_down(address, SLAB_BYTES);
    struct tally *slab = table_get(&state->slabs, start);

    if (!slab) {
        slab = mem_alloc(1, sizeof(*slab));
        tally_init(slab, start, start + SLAB_BYTES, "blocks");
        table_put(&state->slabs, start, slab);
    }
    return slab;
}

static int compare_with_range(const void *key, const void *element)
{
    uint64_t address = *(const uint64_t *)key;
    const struct heap_range *range = element;

    return address < range->start ? -1 : address >= range->end;
}

static bool is_walked(const struct heap_set *set, uint64_t address)
{
    return set->malloc_ranges.count &&
           bsearch(&address, set->malloc_ranges.items, set->malloc_ranges.count,
                   sizeof(struct heap_range), compare_with_range);
}

static bool add_block(void *context, const struct tracked_block *block)
{
    struct occupancy *state = context;
    uint64_t address = block->address, size = block->size;

    if (is_walked(state->set, address))
        return reader_spend(&state->reader, BLOCK_WORK);
    if (!tracked_block_is_sane(block) ||
        (state->slabs.count + 1) * SLAB_BYTES + size > WALK_MAX_BYTES) {
        state->draft.summary.partial = true;
        return true;
    }

    /* Even an empty block takes a unit, so that only a wholly free page shows as 0. */
    uint64_t start = align_down(address, UNIT_BYTES);
    uint64_t end = align_up(address + MAX(size, 1), UNIT_BYTES);
    struct tally *slab = slab_at(state, start);

    draft_count_used(&state->draft, size);
    if (end <= slab->end)
        tally_add_block(slab, start, end - start);
    else
        for (uint64_t at = start; at < end; at = slab->end) {
            slab = slab_at(state, at);
            tally_cover(slab, at, MIN(end, slab->end));
        }
    return reader_spend(&state->reader, BLOCK_WORK + size / 256);
}

/* Joins the slabs of `run` into one region, from its first used page to its last. */
static void add_region(struct occupancy *state, struct heap_range run)
{
    const struct tally *first = slab_at(state, run.start), *last = slab_at(state, run.end - 1);
    struct tally tally;

    while (!first->cells[(run.start - first->start) / HEAP_PAGE_BYTES].units)
        run.start += HEAP_PAGE_BYTES;
    while (!last->cells[(run.end - 1 - last->start) / HEAP_PAGE_BYTES].units)
        run.end -= HEAP_PAGE_BYTES;
    tally_init(&tally, run.start, run.end, "blocks");
    for (uint64_t at = run.start; at < run.end;) {
        struct tally *slab = slab_at(state, at);

        tally_copy(&tally, slab);
        tally_release(slab);
        at = slab->end;
    }
    vec_push(&state->draft.tallies, tally);
}

static void add_regions(struct occupancy *state)
{
    table_for_each (slot, &state->slabs) {
        struct heap_range run = {slot->key, slot->key};

        if (table_get(&state->slabs, run.start - SLAB_BYTES))
            continue;
        while (table_get(&state->slabs, run.end))
            run.end += SLAB_BYTES;
        add_region(state, run);
    }
}

/* Space that no tracked block covers may be free, or the allocator's own, or not its at all. */
static void mark_unknown(struct heap_summary *heap)
{
    int64_t *unknown[] = {&heap->free_bytes,         &heap->overhead_bytes,
                          &heap->free_count,         &heap->header_bytes,
                          &heap->thread_cache_bytes, &heap->largest_free_bytes,
                          &heap->drift_bytes,        &heap->resident_free_bytes,
                          &heap->reclaimable_bytes,  &heap->stranded_bytes};

    for (size_t i = 0; i < ARRAY_SIZE(unknown); i++)
        *unknown[i] = FIGURE_UNKNOWN;
    for (size_t i = 0; i < HEAP_SIZE_CLASSES; i++)
        heap->sizes[i].free_count = heap->sizes[i].free_bytes = FIGURE_UNKNOWN;
    if (heap->partial)
        heap->pinned_bytes = heap->pinning_count = FIGURE_UNKNOWN;
}

/* The first allocator that has no heap in the set. A C library is the least likely to be in use. */
static const char *unwalked_allocator(const struct heap_set *set, const struct allocator_list *list)
{
    const char *name = NULL;

    vec_for_each (each, list) {
        if (heap_set_find(set, heap_kind_of_allocator(each->name)))
            continue;
        if (!each->is_c_library)
            return each->name;
        name = each->name;
    }
    return name;
}

static int add_heap(struct heap_set *set, const struct heap_source *source,
                    const struct tracked_blocks *blocks, const struct heap_walk_options *options)
{
    struct occupancy state = {.set = set};
    const char *name = unwalked_allocator(set, blocks->allocators);

    reader_init(&state.reader, source, options);
    draft_init(&state.draft, &tracked_heap_kind, name ?: "malloc", options);
    state.draft.summary.partial = !blocks->complete;

    int rc = blocks->list(blocks->context, add_block, &state);

    if (!rc && !state.reader.failure && state.slabs.count) {
        add_regions(&state);
        draft_finish(&state.draft, &state.reader, set);
        mark_unknown(vec_last(&set->heaps));
    }
    table_for_each (slot, &state.slabs) {
        tally_release(slot->value);
        free(slot->value);
    }
    table_release(&state.slabs);
    draft_release(&state.draft);
    reader_release(&state.reader);
    return state.reader.failure ? state.reader.failure : rc;
}

int heap_add_tracked(struct heap_set *set, const struct target *target,
                     const struct tracked_blocks *blocks, const struct heap_walk_options *options)
{
    const struct vma_list no_maps = {0};
    struct heap_source source = heap_source_of_process(target, &no_maps);
    int rc = heap_sum_malloc(set, blocks->allocators).none_missing
                 ? 0
                 : add_heap(set, &source, blocks, options);

    if (rc)
        return rc;
    heap_match_blocks(set, &source, blocks, options);
    return process_has_memory(target) ? 0 : -ESRCH;
}
