/* Holds the tracked blocks against a walk: their padding, the parts that are not resident, and the
 * sites of those that pin pages. */
#include "tracked.h"

#include "nmtbpf/base/table.h"

#define MAX_PINS 10
/* The padding of so few blocks is a few pages, whatever their sizes. */
#define FEW_BLOCKS 1024
/* Half of the least margin that a row shows. */
#define FEW_BYTES (64 << 10)
/* A paced walk lists the blocks again once one part in this has come or gone. */
#define PACED_CHANGE 8
/* Where an allocator merges classes, they are larger than usual by at most one part in this. */
#define WIDEST_CLASS 3

struct listing {
    struct reader reader;
    struct heap_set *set;
    struct tracked_listing found;
    struct table sites, categories; /* of struct absent_part */
    struct table *pins;             /* for each heap: of struct heap_pin, by site id */
    struct arena arena;
};

static bool holds_malloc_blocks(const struct heap_summary *heap)
{
    return heap->kind->allocator || heap->kind == &tracked_heap_kind;
}

static const struct heap_summary *heap_of(const struct heap_set *set, uint64_t address)
{
    vec_for_each (heap, &set->heaps) {
        if (holds_malloc_blocks(heap) && heap_page_at(heap, address))
            return heap;
    }
    return NULL;
}

/* The walk's own map answers for most pages. One that it lacks may have come since. */
static struct absent_part find_absent(struct listing *state, const struct heap_summary *heap,
                                      uint64_t start, uint64_t size)
{
    struct absent_part part = {0};

    for (uint64_t at = start, end = start + size, stop; at < end; at = stop) {
        const uint8_t *page = heap ? heap_page_at(heap, at) : NULL;

        stop = MIN(align_down(at, HEAP_PAGE_BYTES) + HEAP_PAGE_BYTES, end);
        if (page && heap_page_is_resident(*page))
            continue;

        enum page_state now = reader_page_state(&state->reader, at);

        if (now == PAGE_ABSENT && stop < end)
            stop = reader_skip_absent(&state->reader, stop, end);
        part.bytes += now == PAGE_RESIDENT ? 0 : (int64_t)(stop - at);
        part.swapped_bytes += now == PAGE_SWAPPED ? (int64_t)(stop - at) : 0;
    }
    return part;
}

static void add_absent(struct listing *state, struct table *table, uint64_t owner,
                       struct absent_part part)
{
    struct absent_part *sum = table_get(table, owner);

    if (!sum) {
        sum = arena_alloc(&state->arena, 1, sizeof(*sum));
        sum->owner = owner;
        table_put(table, owner, sum);
    }
    sum->bytes += part.bytes;
    sum->swapped_bytes += part.swapped_bytes;
}

static void add_pin(struct listing *state, struct table *pins, const struct tracked_block *block)
{
    struct heap_pin *pin = table_get(pins, block->site_id);

    if (!pin) {
        pin = arena_alloc(&state->arena, 1, sizeof(*pin));
        *pin = (struct heap_pin){.site_id = block->site_id, .site = FIGURE_UNKNOWN};
        table_put(pins, block->site_id, pin);
    }
    pin->block_count++;
    pin->block_bytes += (int64_t)block->size;
}

/* Where blocks have headers, a large one that starts a page has whole pages of its own. */
static bool has_own_pages(const struct heap_kind *kind, const struct tracked_block *block)
{
    return kind->payload_offset && block->size >= LARGE_BLOCK_BYTES &&
           block->address % page_size() == kind->payload_offset;
}

/* In a heap of slabs, a block has the least of the heap's sizes that holds it. */
static uint64_t footprint_in(const struct heap_summary *heap, uint64_t size)
{
    uint64_t usual = (uint64_t)heap_footprint(&heap->kind->rounding, (double)size, 1);
    size_t low = 0, high = heap->block_size_count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (heap->block_sizes[middle] < size)
            low = middle + 1;
        else
            high = middle;
    }
    return low < heap->block_size_count && heap->block_sizes[low] <= usual + usual / WIDEST_CLASS
               ? heap->block_sizes[low]
               : usual;
}

static void add_padding(struct listing *state, const struct heap_summary *heap,
                        const struct tracked_block *block)
{
    const struct heap_kind *kind = heap->kind;
    uint64_t footprint = has_own_pages(kind, block)
                             ? align_up(block->size + kind->payload_offset, page_size())
                             : footprint_in(heap, block->size);
    uint64_t padding = footprint - block->size - kind->rounding.header;

    state->found.walked_count++;
    state->found.padding_bytes += (int64_t)padding;
    state->found.absent_padding_bytes +=
        find_absent(state, heap, block->address + block->size, padding).bytes;
}

static bool match_block(void *context, const struct tracked_block *block)
{
    struct listing *state = context;

    if (!tracked_block_is_sane(block))
        return true;

    const struct heap_summary *heap = heap_of(state->set, block->address);
    struct absent_part absent = find_absent(state, heap, block->address, block->size);

    state->found.bytes += (int64_t)block->size;
    state->found.count++;
    if (absent.bytes && block->size < LARGE_BLOCK_BYTES) {
        add_absent(state, &state->sites, block->site_id, absent);
        add_absent(state, &state->categories, block->category, absent);
    }
    if (heap && heap->kind->allocator) {
        state->found.absent_bytes += absent.bytes;
        add_padding(state, heap, block);
    }
    if (heap && block->size <= HEAP_PAGE_BYTES &&
        heap_page_is_sparse(*heap_page_at(heap, block->address)))
        add_pin(state, &state->pins[heap - state->set->heaps.items], block);
    return reader_spend(&state->reader, BLOCK_WORK + block->size / 256);
}

static int most_blocks_first(const void *left, const void *right)
{
    const struct heap_pin *a = left, *b = right;
    int order = COMPARE(b->block_count, a->block_count);

    return order ? order : COMPARE(a->site_id, b->site_id);
}

static void keep_top_pins(const struct table *table, struct heap_set *set,
                          struct heap_summary *heap)
{
    VEC(struct heap_pin) pins = {0};

    table_for_each (slot, table)
        vec_push(&pins, *(struct heap_pin *)slot->value);
    vec_sort(&pins, most_blocks_first);
    heap->pin_count = MIN(pins.count, MAX_PINS);
    if (pins.count)
        heap->pins = arena_copy(&set->arena, pins.items, heap->pin_count * sizeof(*pins.items));
    vec_free(&pins);
}

static void keep_findings(struct listing *state)
{
    struct heap_set *set = state->set;

    vec_for_each (heap, &set->heaps)
        keep_top_pins(&state->pins[heap - set->heaps.items], set, heap);
    table_for_each (slot, &state->sites)
        vec_push(&state->found.sites, *(struct absent_part *)slot->value);
    table_for_each (slot, &state->categories)
        vec_push(&state->found.categories, *(struct absent_part *)slot->value);
    set->listing = state->found;
}

static bool list_blocks(struct heap_set *set, const struct heap_source *source,
                        const struct tracked_blocks *blocks,
                        const struct heap_walk_options *options)
{
    struct listing state = {.set = set, .pins = mem_alloc(set->heaps.count, sizeof(*state.pins))};

    reader_init(&state.reader, source, options);

    bool whole = blocks->list(blocks->context, match_block, &state) == 0 && !state.reader.failure;

    if (whole)
        keep_findings(&state);
    for (size_t i = 0; i < set->heaps.count; i++)
        table_release(&state.pins[i]);
    free(state.pins);
    table_release(&state.sites);
    table_release(&state.categories);
    arena_release(&state.arena);
    reader_release(&state.reader);
    return whole;
}

/* The used bytes on pages that are not resident, whoever's. While that holds still, so do the
 * tracked blocks' parts of it. */
static int64_t count_hollow_bytes(const struct heap_set *set)
{
    int64_t percents = 0;

    vec_for_each (heap, &set->heaps) {
        for (size_t i = 0; holds_malloc_blocks(heap) && i < heap->region_count; i++) {
            const struct heap_region *region = &heap->regions[i];

            for (size_t page = 0; page < region->page_count; page++)
                percents += heap_page_is_resident(region->pages[page]) ? 0 : region->pages[page];
        }
    }
    return percents * HEAP_PAGE_BYTES / 100;
}

static int64_t doubt_of(const struct heap_set *set, const struct tracked_listing *listing,
                        int64_t hollow)
{
    return MIN(llabs(hollow - listing->hollow_bytes), MAX(set->live.bytes, listing->bytes));
}

/* A listing reads the kernel's whole table, so it is made only if it could change a figure. */
static bool is_due(const struct heap_set *set, const struct tracked_listing *last, int64_t hollow,
                   const struct heap_walk_options *options)
{
    /* A report waits for this walk, and gets figures of its own moment. */
    if (!options->search_part && MAX(set->live.bytes, last->bytes) > 2 * FEW_BYTES)
        return true;
    vec_for_each (heap, &set->heaps) {
        if (holds_malloc_blocks(heap) && heap_is_notable(heap, heap->pinned_bytes))
            return true;
    }
    return options->search_part == 1 ||
           llabs(set->live.count - last->count) > MAX(last->count / PACED_CHANGE, FEW_BLOCKS) ||
           llabs(set->live.bytes - last->bytes) > MAX(last->bytes / PACED_CHANGE, 16 * FEW_BYTES) ||
           doubt_of(set, last, hollow) > FEW_BYTES;
}

void heap_match_blocks(struct heap_set *set, const struct heap_source *source,
                       const struct tracked_blocks *blocks, const struct heap_walk_options *options)
{
    static const struct tracked_listing none;
    const struct tracked_listing *last = options->previous ? &options->previous->listing : &none;
    int64_t hollow = count_hollow_bytes(set);
    bool due = is_due(set, last, hollow, options);

    if (due && list_blocks(set, source, blocks, options)) {
        set->listing.hollow_bytes = hollow;
        set->listing_doubt_bytes = 0;
        return;
    }
    set->listing = *last;
    vec_unshare(&set->listing.sites);
    vec_unshare(&set->listing.categories);
    /* After much change, the same sum may be of other blocks. */
    set->listing_doubt_bytes =
        due ? MIN(MAX(hollow, last->hollow_bytes), set->live.bytes) : doubt_of(set, last, hollow);
}
