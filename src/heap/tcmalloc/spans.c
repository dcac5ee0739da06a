/* Goes through the page map in the order of addresses. Only a span's first and last pages are sure
 * to lead to it, so each span tells where the next one starts. */
#include "../free_lists.h"
#include "../variables.h"
#include "tcmalloc.h"

/* Spans are described in no order, so what describes them is copied in pieces, and kept. */
#define COPY_BYTES HEAP_PAGE_BYTES
#define MAX_COPIES (1 << 18)
/* Each covers a gigabyte or more. */
#define MAX_LEAVES (WALK_MAX_BYTES >> 30)

struct copy {
    uint64_t losses; /* the walk's, when it was read */
    uint8_t bytes[COPY_BYTES];
};

struct span_walk {
    struct tcmalloc_heap *heap;
    struct reader *reader;
    unsigned shift;
    struct table copies;
    struct arena arena;
    uint64_t next_page, span_bytes;
    uint64_t done_page; /* those before it have been added */
    range_list lost;    /* later pages whose entries are neither empty nor right */
    uint64_t losses;    /* how often that list has been begun */
};

static bool read_span(struct span_walk *state, uint64_t address, bool fresh, struct span *span)
{
    uint64_t start = align_down(address, COPY_BYTES);
    struct copy *copy = table_get(&state->copies, start);

    if (!copy && state->copies.count < MAX_COPIES &&
        vma_list_find(state->reader->source->maps, start)) {
        copy = arena_alloc(&state->arena, 1, sizeof(*copy));
        table_put(&state->copies, start, copy);
        fresh = true;
    }
    if (copy && (fresh || (state->lost.count && copy->losses != state->losses))) {
        copy->losses = state->losses;
        if (!reader_copy(state->reader, start, copy->bytes, COPY_BYTES))
            return false;
    }
    if (!copy || address - start > COPY_BYTES - sizeof(*span))
        return reader_copy(state->reader, address, span, sizeof(*span));
    memcpy(span, copy->bytes + (address - start), sizeof(*span));
    return true;
}

static bool describe_slab(const struct span_walk *state, const struct span *span,
                          struct listed_slab *slab)
{
    uint64_t start = span->first_page << state->shift, size = span->pages << state->shift;

    if (span->location != SPAN_IN_USE || !span->size_class ||
        span->size_class >= state->heap->class_count)
        return false;

    uint64_t block_size = state->heap->map.sizes[span->size_class], count = size / block_size;

    *slab = (struct listed_slab){
        {start, size, start, block_size, count}, slab->header, span->free_block, span->used, count};
    return true;
}

static bool refresh_slab(void *context, struct listed_slab *slab)
{
    struct span_walk *state = context;
    struct slab_layout was = slab->layout;
    struct span span;

    return read_span(state, slab->header, true, &span) && describe_slab(state, &span, slab) &&
           slab->layout.start == was.start && slab->layout.size == was.size;
}

static bool add_slab(struct span_walk *state, const struct listed_slab *slab, unsigned size_class)
{
    struct tcmalloc_heap *heap = state->heap;

    if (!slab_heap_add_listed(heap->walk, heap->slabs, *slab, refresh_slab, state))
        return false;
    if (heap->walk->options->roughly && slab->used) {
        vec_push(&heap->rough.spans,
                 (struct counted_span){slab->layout.start, size_class, slab->used});
        heap->rough.used[size_class] += slab->used;
    }
    return true;
}

/* Adds it from `page` on: it may have been made of pages that the walk has passed. The rest of a
 * large block can be counted, but has no address to list. */
static bool add_span(struct span_walk *state, uint64_t address, const struct span *span,
                     uint64_t page)
{
    struct slab_heap *slabs = state->heap->slabs;
    uint64_t passed = page - span->first_page;
    uint64_t start = page << state->shift, size = (span->pages - passed) << state->shift;
    struct listed_slab slab = {.header = address};

    if (span->location == SPAN_FREE || span->location == SPAN_RETURNED)
        return slab_heap_add_piece(
            slabs, span->location == SPAN_FREE ? PIECE_RECLAIMABLE : PIECE_STRANDED, start, size);
    if (passed && (span->size_class || state->heap->walk->options->list_blocks))
        return false;
    if (describe_slab(state, span, &slab))
        return add_slab(state, &slab, span->size_class);
    return span->location == SPAN_IN_USE && !span->size_class &&
           slab_heap_add(slabs, (struct slab_layout){start, size, start, size, 1});
}

/* Those from `end_page` on have turned out to be a span's. */
static void note_lost_pages(struct span_walk *state, uint64_t end_page)
{
    vec_for_each (run, &state->lost) {
        if (run->start >= end_page)
            break;

        uint64_t size = (MIN(run->end, end_page) - run->start) << state->shift;

        /* Otherwise they were mapped after the mappings were read. */
        if (slab_heap_add_piece(state->heap->slabs, PIECE_UNWALKED, run->start << state->shift,
                                size))
            state->span_bytes += size;
        else
            slab_heap_summary(state->heap->slabs)->changing = true;
    }
    state->lost.count = 0;
    state->done_page = end_page;
}

/* A busy heap outruns a search that reads each page's span anew, so all is read again just once. */
static void lose_page(struct span_walk *state)
{
    uint64_t page = state->next_page++;

    if (!state->lost.count) {
        state->losses++;
        reader_forget(state->reader);
    }
    if (!state->lost.count || vec_last(&state->lost)->end != page)
        vec_push(&state->lost, (struct heap_range){.start = page});
    vec_last(&state->lost)->end = page + 1;
}

/* `entry` is the place in the map for the next page, and `address` was there a moment ago. */
static void take_page(struct span_walk *state, uint64_t entry, uint64_t address)
{
    int attempts = state->lost.count ? 1 : WALK_ATTEMPTS;

    for (int attempt = 0; attempt < attempts; attempt++) {
        struct span span;

        if (attempt)
            address = fresh_word(state->reader, entry);
        if (!read_span(state, address, attempt, &span) || !span.first_page ||
            span.first_page > state->next_page ||
            state->next_page - span.first_page >= span.pages ||
            span.pages > WALK_MAX_BYTES >> state->shift)
            continue;

        /* A walk that has lost its way inside a span finds it again at the last page. The entries
         * between are old, or empty. */
        uint64_t page = MAX(span.first_page, state->done_page);
        uint64_t end_page = span.first_page + span.pages;

        if (!add_span(state, address, &span, page))
            continue;
        slab_heap_summary(state->heap->slabs)->changing |= attempt > 0;
        note_lost_pages(state, page);
        state->span_bytes += (end_page - page) << state->shift;
        state->reader->done = state->span_bytes;
        state->next_page = state->done_page = end_page;
        return;
    }
    lose_page(state);
}

static void walk_leaf(struct span_walk *state, uint64_t leaf, uint64_t index)
{
    uint64_t leaf_pages = 1 << leaf_bits(state->shift), first_page = index * leaf_pages;
    uint64_t end = leaf + leaf_pages * sizeof(leaf);

    vec_push(&state->heap->metadata, (struct heap_range){leaf, end});
    for (state->next_page = MAX(state->next_page, first_page);
         reader_spend(state->reader, sizeof(leaf));) {
        uint64_t entry = leaf + (state->next_page - first_page) * sizeof(leaf);
        uint64_t address = next_variable(state->reader, &entry, end);

        if (!address)
            break;
        state->next_page = first_page + (entry - leaf) / sizeof(leaf);
        take_page(state, entry, address);
    }
    note_lost_pages(state, state->next_page);
}

uint64_t tcmalloc_add_spans(struct tcmalloc_heap *heap)
{
    unsigned shift = heap->roots->page_shift;
    struct span_walk state = {heap, &heap->walk->reader, .shift = shift};
    uint64_t map = heap->roots->page_map, leaves = 0;
    struct heap_range root = {map, map + page_map_bytes(shift)};

    reader_forget(state.reader);
    for_each_variable (slot, leaf, state.reader, root) {
        if (points_outside(state.reader, heap->roots->data, leaf) && leaves++ < MAX_LEAVES)
            walk_leaf(&state, leaf, (slot - map) / sizeof(leaf));
    }
    vec_free(&state.lost);
    table_for_each (slot, &state.copies)
        vec_push(&heap->metadata, (struct heap_range){slot->key, slot->key + COPY_BYTES});
    table_release(&state.copies);
    arena_release(&state.arena);
    return state.span_bytes;
}
