/* Walks every chunk of glibc's heap. A chunk's own header gives its size, and the next one says
 * whether it is in use. The arenas are read once, at the start; what the top chunks held then is
 * free, whatever has been cut from them since. */
#include "glibc.h"

#include "nmtbpf/base/text.h"

#include <sys/mman.h>

struct span_walk {
    struct glibc_heap *heap;
    const struct glibc_span *span;
};

static __always_inline bool read_chunk(void *context, uint64_t at, struct chain_block *block)
{
    const struct span_walk *state = context;
    struct reader *reader = &state->heap->walk->reader;
    uint64_t field = reader_word(reader, at + CHUNK_SIZE_FIELD);
    uint64_t size = field & ~(uint64_t)CHUNK_FLAGS, room = state->span->end - CHUNK_HEADER - at;

    if (!size || size % GRAIN || size > room || (field & CHUNK_MMAPPED))
        return false;

    const uint64_t *next = reader_peek(reader, at + size, CHUNK_HEADER);

    if (!next)
        return false;
    block->size = size;
    if (size == room) {
        block->state = BLOCK_OVERHEAD; /* a fencepost */
        return !state->span->has_top && size <= CHUNK_MIN;
    }
    if (size < CHUNK_MIN || next[1] < GRAIN || next[1] > WALK_MAX_BYTES ||
        (next[1] & (CHUNK_MMAPPED | 8)))
        return false;
    block->state = next[1] & CHUNK_PREVIOUS_IN_USE ? BLOCK_USED : BLOCK_FREE;
    return block->state == BLOCK_USED || next[0] == size;
}

static void saw_used(void *context, uint64_t at, uint64_t size)
{
    if (size >= TCACHE_MIN_CHUNK)
        glibc_note_tcache(((struct span_walk *)context)->heap, at, size);
}

/* Whether the top chunk has since come down to here. */
static bool ends_early(void *context, uint64_t at)
{
    const struct span_walk *state = context;
    struct glibc_arena now;

    return glibc_read_arena(state->heap, state->heap->arenas.items[state->span->arena].address,
                            &now) &&
           now.top >= state->span->first_chunk && now.top <= at;
}

static void walk_span(struct glibc_heap *heap, const struct glibc_span *span, struct tally *tally)
{
    struct heap_draft *draft = &heap->draft;
    struct span_walk state = {heap, span};
    uint64_t top = heap->arenas.items[span->arena].top, last_header = span->end - CHUNK_HEADER;
    uint64_t limit = span->has_top ? MIN(align_down(top, GRAIN), last_header) : last_header;
    struct chain chain = {span->first_chunk, limit, &state, read_chunk, saw_used, ends_early};
    uint64_t end = chain_walk(heap->walk, chain, draft, tally);

    draft->summary.overhead_bytes += (int64_t)(span->first_chunk - span->start);
    tally_cover(tally, span->start, span->first_chunk);
    if (end == last_header) {
        draft->summary.overhead_bytes += CHUNK_HEADER;
        tally_cover(tally, end, span->end);
    } else {
        chain_count_free(draft, tally, end, span->end - end);
    }
    if (span->has_top && end == top) {
        uint64_t size = reader_word(&heap->walk->reader, top + CHUNK_SIZE_FIELD);

        size &= ~(uint64_t)CHUNK_FLAGS;
        draft->summary.drift_bytes +=
            (int64_t)MIN(distance(size, span->end - top), span->end - top);
    }
}

static void walk_spans(struct glibc_heap *heap, uint64_t total)
{
    struct walk *walk = heap->walk;

    reader_begin_step(&walk->reader, "Walking glibc's heap", total);
    vec_for_each (span, &heap->spans) {
        const char *label =
            span->arena ? arena_printf(&walk->set->arena, "arena %zu", span->arena) : "main arena";
        struct tally tally;

        tally_init(&tally, span->start, span->end, label);
        tally.tail_stays = span->arena && span->has_top;
        vec_push(&heap->draft.tallies, tally);
        walk_span(heap, span, vec_last(&heap->draft.tallies));
        vec_push(&walk->arenas,
                 (struct heap_range){tally.start,
                                     span->arena ? span->start + THREAD_HEAP_BYTES : tally.end});
    }
}

/* glibc keeps no sum of its used bytes to compare with: only the size of each arena. */
static void measure_drift(struct glibc_heap *heap)
{
    struct heap_summary *summary = &heap->draft.summary;

    reader_forget(&heap->walk->reader);
    vec_for_each (before, &heap->arenas) {
        struct glibc_arena after;

        if (!glibc_read_arena(heap, before->address, &after))
            continue;
        summary->changing |= after.fingerprint != before->fingerprint;
        summary->drift_bytes += (int64_t)distance(after.system_bytes, before->system_bytes);
    }
}

static void forget_attempt(struct glibc_heap *heap)
{
    draft_release(&heap->draft);
    vec_free(&heap->arenas);
    vec_free(&heap->spans);
    vec_free(&heap->tcaches);
    vec_free(&heap->mmapped);
}

static bool attempt_walk(struct glibc_heap *heap)
{
    struct walk *walk = heap->walk;
    uint64_t total = 0;

    forget_attempt(heap);
    walk->arenas.count = 0;
    draft_init(&heap->draft, &glibc_walker.kind, "glibc", walk->options);
    reader_forget(&walk->reader);
    glibc_list_spans(heap);
    vec_for_each (span, &heap->spans)
        total += span->end - span->start;
    if (total > walk->bytes_left) {
        walk_refuse(walk, "glibc's heap claims %s, and at most %s can be walked",
                    size_text((int64_t)total).text, size_text(WALK_MAX_BYTES).text);
        return false;
    }
    walk_spans(heap, total);
    glibc_free_cached(heap);
    measure_drift(heap);
    return true;
}

/* A thread arena shrinks with madvise, which leaves the protection as it was. */
static int64_t count_spare_bytes(const struct glibc_heap *heap)
{
    uint64_t sum = 0;

    vec_for_each (span, &heap->spans) {
        const struct vma *vma = vma_list_find(heap->walk->source->maps, span->end - 1);

        /* The heap may have grown into its reserve since the mappings were read. */
        if (span->arena && vma && (vma->prot & PROT_WRITE))
            sum += MIN(vma->end, span->start + THREAD_HEAP_BYTES) - span->end;
    }
    return (int64_t)sum;
}

static void finish(struct glibc_heap *heap)
{
    struct walk *walk = heap->walk;
    struct heap_summary *summary = &heap->draft.summary;

    glibc_add_mmapped(heap);
    if (!heap->draft.tallies.count) {
        if (summary->unwalked_bytes || !heap->arenas.count)
            walk_refuse(walk, "glibc's arenas are not laid out as expected (is the tunable "
                              "glibc.malloc.hugetlb set to 2?), so its heap was not walked");
        return;
    }
    vec_for_each (range, &walk->arenas)
        vec_push(&walk->set->malloc_ranges, *range);
    vec_for_each (chunk, &heap->mmapped)
        vec_push(&walk->set->malloc_ranges, chunk->mapping);
    walk->set->spare_bytes = count_spare_bytes(heap);
    if (heap->unlocated_bytes && heap->unlocated_bytes == (uint64_t)summary->unwalked_bytes &&
        !walk->reader.met_swap)
        summary->note = arena_printf(
            &walk->set->arena, "%s that glibc counts was not found in memory, and is left out",
            size_text(summary->unwalked_bytes).text);
    walk_finish(walk, &heap->draft);
}

static void walk_glibc(struct walk *walk)
{
    struct glibc_heap heap = {.walk = walk};
    enum glibc_presence presence = glibc_find_main_arena(&heap);

    if (presence == GLIBC_UNKNOWN_LAYOUT && walk->reader.met_swap)
        walk_refuse(walk, "glibc's heap was not walked, to leave its pages in swap");
    else if (presence == GLIBC_UNKNOWN_LAYOUT)
        walk_refuse(walk,
                    "glibc's arenas are damaged or have an unknown layout, so its heap was not "
                    "walked; 2.28 to 2.43 are known, without glibc.malloc.hugetlb=2");
    if (presence != GLIBC_FOUND)
        return;
    for (int attempt = 1; attempt_walk(&heap); attempt++) {
        if (!walk_should_retry(walk, &heap.draft, attempt)) {
            finish(&heap);
            break;
        }
    }
    forget_attempt(&heap);
}

const struct heap_walker glibc_walker = {
    .kind.name = "glibc",
    .kind.allocator = "glibc",
    /* It hands out a larger chunk where the rest would be too small to use. */
    .kind.rounding = {.header = CHUNK_SIZE_FIELD, .step = GRAIN, .least = CHUNK_MIN, .error = 0.05},
    .kind.payload_offset = CHUNK_HEADER,
    .kind.reclaimable = {"malloc_trim would return ",
                         " that is free and still resident. Call malloc_trim(0) after freeing in "
                         "bulk."},
    .kind.stranded.after =
        " is free at the top of thread arenas, where malloc_trim does not reach. Set "
        "MALLOC_TRIM_THRESHOLD_=131072, or MALLOC_ARENA_MAX=1 and then call malloc_trim(0).",
    .kind.fragmentation_caveat = " malloc_trim cannot return it.",
    .in_process = "heap of glibc's malloc",
    .walk_all = walk_glibc,
};
