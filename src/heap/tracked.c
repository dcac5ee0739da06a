/* What the tracked blocks add to a walk: occupancy for an allocator that has no walker, and the
 * sites of the blocks that pin pages. */
#include "walk.h"

#include "nmtbpf/base/table.h"

/* Blocks come in no order, so pages are tallied in slabs that are made on demand. */
#define SLAB_BYTES (2ULL << 20)
#define MAX_ADDRESS (1ULL << 56)
#define MAX_PINS 10
#define BLOCK_WORK 2048
/* The padding of so few blocks is a few pages, whatever their sizes. */
#define FEW_BLOCKS 1024

const struct heap_kind tracked_heap_kind = {
    .name = "tracked",
    /* What allocators with size classes have in common. Their classes and caches differ. */
    .rounding = {.step = 16, .least = 8, .classes_per_doubling = 4, .error = 0.15},
    .title = "tracked blocks of ",
    .partial_reason = "not every block was tracked",
};

struct occupancy {
    struct reader reader;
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

static bool add_block(void *context, uint64_t address, uint64_t size, uint64_t site_id)
{
    struct occupancy *state = context;

    (void)site_id;
    if (address >= MAX_ADDRESS || size > WALK_MAX_BYTES ||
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

static int add_heap(struct heap_set *set, const struct target *target,
                    const struct tracked_blocks *blocks, const struct heap_walk_options *options)
{
    const struct vma_list no_maps = {0};
    struct heap_source source = heap_source_of_process(target, &no_maps);
    struct occupancy state = {0};

    reader_init(&state.reader, &source, options);
    draft_init(&state.draft, &tracked_heap_kind, options->allocator, options);
    state.draft.summary.partial = !blocks->complete;

    int rc = blocks->list(blocks->context, add_block, &state);

    if (!rc && !state.reader.failure && state.slabs.count) {
        add_regions(&state);
        draft_finish(&state.draft, &state.reader, set);
        mark_unknown(vec_last(&set->heaps));
        if (!process_has_memory(target))
            state.reader.failure = -ESRCH;
        if (state.reader.failure)
            set->heaps.count--;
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

struct matching {
    struct reader reader; /* for its pacing alone */
    const struct heap_summary *heap;
    struct table pins; /* of struct heap_pin, by site id */
    struct arena arena;
    int64_t padding, count;
};

static bool match_block(void *context, uint64_t address, uint64_t size, uint64_t site_id)
{
    struct matching *state = context;
    const struct heap_kind *kind = state->heap->kind;
    const uint8_t *page = heap_page_at(state->heap, address - kind->payload_offset);

    if (page && kind->allocator) {
        state->padding +=
            (int64_t)(heap_footprint(&kind->rounding, (double)size, 1) - (double)size) -
            kind->rounding.header;
        state->count++;
    }
    if (page && heap_page_is_sparse(*page) && size <= HEAP_PAGE_BYTES) {
        struct heap_pin *pin = table_get(&state->pins, site_id);

        if (!pin) {
            pin = arena_alloc(&state->arena, 1, sizeof(*pin));
            *pin = (struct heap_pin){.site_id = site_id, .site = FIGURE_UNKNOWN};
            table_put(&state->pins, site_id, pin);
        }
        pin->block_count++;
        pin->block_bytes += (int64_t)size;
    }
    return reader_spend(&state->reader, BLOCK_WORK);
}

static int most_blocks_first(const void *left, const void *right)
{
    const struct heap_pin *a = left, *b = right;
    int order = COMPARE(b->block_count, a->block_count);

    return order ? order : COMPARE(a->site_id, b->site_id);
}

static void keep_top_pins(struct matching *state, struct heap_set *set, struct heap_summary *heap)
{
    VEC(struct heap_pin) pins = {0};

    table_for_each (slot, &state->pins)
        vec_push(&pins, *(struct heap_pin *)slot->value);
    vec_sort(&pins, most_blocks_first);
    heap->pin_count = MIN(pins.count, MAX_PINS);
    if (pins.count)
        heap->pins = arena_copy(&set->arena, pins.items, heap->pin_count * sizeof(*pins.items));
    vec_free(&pins);
}

static void match_blocks(struct heap_set *set, const struct heap_summary *heap,
                         const struct tracked_blocks *blocks,
                         const struct heap_walk_options *options)
{
    struct matching state = {.reader = {.options = options, .step = ""}, .heap = heap};

    if (blocks->list(blocks->context, match_block, &state) == 0 && !state.reader.failure) {
        keep_top_pins(&state, set, &set->heaps.items[heap - set->heaps.items]);
        set->tracked_padding_bytes = state.padding;
        set->tracked_count = state.count;
    }
    table_release(&state.pins);
    arena_release(&state.arena);
}

/* A listing reads the kernel's whole table, so padding alone is worth one only now and then, or
 * when many blocks have come or gone. */
static bool is_padding_stale(const struct heap_set *set, const struct heap_walk_options *options)
{
    int64_t listed = MAX(set->tracked_count, 0);

    return options->search_part == 1 ||
           llabs(set->live_count - listed) > MAX(listed / 8, FEW_BLOCKS);
}

int heap_add_tracked(struct heap_set *set, const struct target *target,
                     const struct tracked_blocks *blocks, const struct heap_walk_options *options)
{
    bool walked = set->malloc_kind != NULL;
    int rc = walked ? 0 : add_heap(set, target, blocks, options);
    const struct heap_summary *heap = heap_set_find(set, set->malloc_kind ?: &tracked_heap_kind);

    if (options->previous) {
        set->tracked_padding_bytes = options->previous->tracked_padding_bytes;
        set->tracked_count = options->previous->tracked_count;
    }
    if (!rc && heap &&
        (heap_is_notable(heap, heap->pinned_bytes) || (walked && is_padding_stale(set, options))))
        match_blocks(set, heap, blocks, options);
    return rc;
}
