/* Chunks that have a mapping of their own. glibc keeps no list of them, only their sum and number,
 * so they are searched for by their headers until either is reached. */
#include "glibc.h"

#define QUICK_SEARCH_PAGES 65536
#define RENEWED_SEARCH_PAGES 4096
#define SUM_UNKNOWN UINT64_MAX
#define MOST_GROWN_PART 8
#define DEFAULT_MMAP_MAX 65536

struct mmapped_search {
    struct glibc_heap *heap;
    uint64_t expected, found; /* bytes */
    uint64_t expected_count;
    uint64_t least_length;
};

/* The length of the mapping, if the header at `offset` in it is an mmapped chunk's; else 0. */
static uint64_t mapping_length(const struct reader *reader, const uint64_t *header, uint64_t offset)
{
    uint64_t page = heap_source_page_bytes(reader->source);
    /* From 2.43, bit 0 marks huge pages, and the size stops 16 bytes short of the mapping's end. */
    uint64_t length = offset + (header[1] & ~(uint64_t)CHUNK_FLAGS);

    if ((header[0] & ~1ULL) != offset || (header[1] & CHUNK_FLAGS) != CHUNK_MMAPPED ||
        header[1] > WALK_MAX_BYTES)
        return 0;
    if ((length + CHUNK_HEADER) % page == 0)
        return length + CHUNK_HEADER;
    return length % page ? 0 : length;
}

/* An aligned block has a second header just before it, the only one that realloc keeps current.
 * From 2.43 that may be the only one. */
static struct mmapped_chunk read_first_page(struct reader *reader, uint64_t page)
{
    /* One read serves most of what follows. */
    if (page % heap_source_page_bytes(reader->source) ||
        !reader_peek(reader, page, HEAP_PAGE_BYTES))
        return (struct mmapped_chunk){{page, page}, page};
    for (uint64_t alignment = heap_source_page_bytes(reader->source); alignment >= CHUNK_HEADER;
         alignment /= 2) {
        uint64_t offset = alignment - CHUNK_HEADER;
        const uint64_t *header = reader_peek(reader, page + offset, CHUNK_HEADER);
        uint64_t length = header ? mapping_length(reader, header, offset) : 0;

        if (length)
            return (struct mmapped_chunk){{page, page + length}, page + offset};
    }
    return (struct mmapped_chunk){{page, page}, page};
}

/* A block that is aligned to more than a page may start on a later one. */
static uint64_t find_block_start(struct reader *reader, const struct mmapped_chunk *chunk)
{
    uint64_t start = chunk->mapping.start, length = chunk->mapping.end - start;

    for (uint64_t alignment = 2 * heap_source_page_bytes(reader->source);
         chunk->header == start && alignment < length; alignment *= 2) {
        uint64_t block = align_up(start + 1, alignment);
        const uint64_t *header = reader_peek(reader, block - CHUNK_HEADER, CHUNK_HEADER);

        if (header && mapping_length(reader, header, block - CHUNK_HEADER - start) == length)
            return block;
    }
    return chunk->header + CHUNK_HEADER;
}

/* From 2.43 it ends as an arena's does, a word into where the next chunk would start. */
static struct heap_block find_block(struct reader *reader, const struct mmapped_chunk *chunk)
{
    uint64_t start = find_block_start(reader, chunk), room = chunk->mapping.end - start;
    uint64_t stated = reader_word(reader, start - sizeof(uint64_t)) & ~(uint64_t)CHUNK_FLAGS;

    return (struct heap_block){.address = start,
                               .size = stated == room ? room - sizeof(uint64_t) : room};
}

static uint64_t probe(void *context, uint64_t page, uint64_t limit)
{
    struct mmapped_search *search = context;
    struct mmapped_chunk chunk = read_first_page(&search->heap->walk->reader, page);
    uint64_t length = chunk.mapping.end - page;
    uint64_t most = MIN(limit - page, search->expected - search->found);

    /* One that realloc keeps enlarging has grown since the mappings and the sum were read. */
    if (length < search->least_length || length - length / MOST_GROWN_PART > most)
        return 0;
    length = align_down(MIN(length, most), HEAP_PAGE_BYTES);
    if (!length)
        return 0;
    chunk.mapping.end = page + length;
    search->found += length;
    vec_push(&search->heap->mmapped, chunk);
    return length;
}

static bool is_done(void *context)
{
    const struct mmapped_search *search = context;

    return search->found == search->expected ||
           search->heap->mmapped.count == search->expected_count;
}

static uint64_t read_sum(struct glibc_heap *heap)
{
    reader_forget(&heap->walk->reader);
    if (!heap->mmapped_counter)
        return SUM_UNKNOWN;
    return MIN(reader_word(&heap->walk->reader, heap->mmapped_counter), WALK_MAX_BYTES);
}

/* The sum alone will not do: 2.43 adds 16 bytes too many to it at every mremap. The number comes
 * just before its limit, a few fields back; how many depends on the version's padding. */
static uint64_t read_count(struct glibc_heap *heap)
{
    const uint32_t *fields = heap->mmapped_counter
                                 ? reader_peek(&heap->walk->reader, heap->mmapped_counter - 24, 24)
                                 : NULL;

    for (size_t i = 1; fields && i <= 2; i++) {
        if (fields[i + 1] == DEFAULT_MMAP_MAX)
            return fields[i];
    }
    return SUM_UNKNOWN;
}

/* Neighbours share a region. */
static void count_chunks(struct glibc_heap *heap)
{
    const struct mmapped_chunk *chunks = heap->mmapped.items;

    for (size_t first = 0, last = 0; last < heap->mmapped.count; last++) {
        uint64_t end = chunks[last].mapping.end;
        struct tally tally;

        draft_count_used(&heap->draft, end - chunks[last].mapping.start);
        if (last + 1 < heap->mmapped.count && chunks[last + 1].mapping.start == end)
            continue;
        tally_init(&tally, chunks[first].mapping.start, end, "mmapped chunks");
        tally_cover(&tally, tally.start, tally.end);
        for (size_t i = first; heap->draft.lists_blocks && i <= last; i++)
            vec_push(&tally.blocks, find_block(&heap->walk->reader, &chunks[i]));
        vec_push(&heap->draft.tallies, tally);
        first = last + 1;
    }
}

/* Starts over, with the chunks that have been found so far as hints. */
static void search_once(struct mmapped_search *state, uint64_t sum, uint64_t page_budget,
                        uint64_t least_length)
{
    struct glibc_heap *heap = state->heap;
    struct search search = {.step = "Looking for mmapped chunks",
                            .page_budget = page_budget,
                            .context = state,
                            .probe = probe,
                            .is_done = is_done};

    *state = (struct mmapped_search){heap, MIN(sum, heap->walk->bytes_left), 0, read_count(heap),
                                     least_length};
    if (!state->expected || !state->expected_count) {
        heap->mmapped.count = 0;
        return;
    }
    vec_for_each (chunk, &heap->mmapped)
        vec_push(&search.hints, chunk->mapping);
    heap->mmapped.count = 0;
    search_hint_previous(&search, heap->walk, &glibc_walker.kind);
    search_run(heap->walk, &search);
}

static bool has_small_chunk(const struct glibc_heap *heap)
{
    vec_for_each (chunk, &heap->mmapped) {
        if (chunk->mapping.end - chunk->mapping.start < LIKELY_MAPPING_BYTES)
            return true;
    }
    return false;
}

static bool both_agree(const struct mmapped_search *search)
{
    return search->expected - search->found < HEAP_PAGE_BYTES &&
           (search->expected_count == SUM_UNKNOWN ||
            search->expected_count == search->heap->mmapped.count);
}

/* A zero and a small number pass for a header, and may make up the sum or the number before all
 * true chunks are found. The other is then off, and the large ones get the first turn. */
static void search_chunks(struct mmapped_search *state, uint64_t sum, uint64_t page_budget)
{
    search_once(state, sum, page_budget, HEAP_PAGE_BYTES);
    if (!is_done(state) || both_agree(state) || !has_small_chunk(state->heap))
        return;
    search_once(state, sum, page_budget, LIKELY_MAPPING_BYTES);
    if (!is_done(state))
        search_once(state, sum, page_budget, HEAP_PAGE_BYTES);
}

/* Chunks are mapped, and moved by realloc, while the arenas are walked. Returns their new sum. */
static uint64_t search_new_mappings(struct mmapped_search *state, uint64_t sum)
{
    struct walk *walk = state->heap->walk;
    const struct heap_source *source = walk->source;
    struct heap_source renewed = *source;
    struct vma_list maps = {0};

    if (source->read_maps(source->context, &maps) == 0) {
        renewed.maps = &maps;
        walk->source = &renewed;
        sum = read_sum(state->heap);
        search_chunks(state, sum, RENEWED_SEARCH_PAGES);
        walk->source = source;
    }
    vma_list_release(&maps);
    return sum;
}

void glibc_add_mmapped(struct glibc_heap *heap)
{
    struct heap_summary *summary = &heap->draft.summary;
    uint64_t sum = read_sum(heap);
    struct mmapped_search state = {.heap = heap};

    search_chunks(&state, sum, QUICK_SEARCH_PAGES);
    if (!is_done(&state) && sum != SUM_UNKNOWN && heap->walk->source->read_maps)
        sum = search_new_mappings(&state, sum);
    vec_sort(&heap->mmapped, compare_ranges);
    count_chunks(heap);
    if (sum == SUM_UNKNOWN)
        return;

    uint64_t sum_after = read_sum(heap);
    uint64_t missing = is_done(&state) ? 0 : MIN(sum, sum_after) - MIN(state.found, sum_after);

    summary->changing |= sum_after != sum;
    summary->drift_bytes += (int64_t)distance(sum, sum_after);
    summary->unwalked_bytes += (int64_t)align_down(missing, HEAP_PAGE_BYTES);
    heap->unlocated_bytes += align_down(missing, HEAP_PAGE_BYTES);
}
