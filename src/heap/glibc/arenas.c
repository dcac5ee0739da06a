/* Finds glibc's arenas, and the memory that each one owns. */
#include "glibc.h"

#include "nmtbpf/base/table.h"

#include <sys/mman.h>

/* From the bins, around which nothing has moved since 2.23. */
#define TOP_BEFORE_BINS 16
#define NEXT_AFTER_BINS 2048
#define SYSTEM_BYTES_AFTER_BINS 2072
#define END_AFTER_BINS 2088

#define ARENA_FLAGS_NONCONTIGUOUS (2ULL << 32) /* in the word that it shares with the mutex */
#define MAX_ARENAS 65536
#define MAX_DATA_BYTES (64 << 20)
/* How far the main heap may have grown since the mappings were read. */
#define GROWTH_ALLOWANCE (256 << 20)

static const struct arena_layout layouts[] = {
    {.bins = 112, .fastbins = 16}, /* 2.27 to 2.42 */
    {.bins = 24},                  /* from 2.43 */
    {.bins = 104, .fastbins = 8},  /* up to 2.26 */
};

/* struct heap_info, at the start of each heap of a thread arena. */
struct thread_heap {
    uint64_t arena, previous, size;
};

bool glibc_read_arena(struct glibc_heap *heap, uint64_t address, struct glibc_arena *arena)
{
    uint32_t bins = heap->layout->bins;
    const uint64_t *words = reader_peek(&heap->walk->reader, address, bins + END_AFTER_BINS);

    if (!words)
        return false;
    *arena = (struct glibc_arena){
        .address = address,
        .top = words[(bins - TOP_BEFORE_BINS) / 8],
        .system_bytes = words[(bins + SYSTEM_BYTES_AFTER_BINS) / 8],
        .fingerprint = hash_bytes(0, words, bins + END_AFTER_BINS),
    };
    return arena->system_bytes <= WALK_MAX_BYTES;
}

/* The arena after this one on the ring, or 0 if that is no arena. */
static uint64_t next_arena(struct glibc_heap *heap, uint64_t arena)
{
    struct reader *reader = &heap->walk->reader;
    uint64_t next = reader_word(reader, arena + heap->layout->bins + NEXT_AFTER_BINS);
    uint64_t offset = next % THREAD_HEAP_BYTES;

    if (next == heap->main_arena)
        return next;
    /* A thread arena follows the heap_info of its first heap, which grew in 2.35. */
    return (offset == 32 || offset == 48) && reader_word(reader, next - offset) == next ? next : 0;
}

static bool ring_closes(struct glibc_heap *heap)
{
    uint64_t arena = heap->main_arena;

    for (int hops = 0; arena && hops < MAX_ARENAS; hops++) {
        arena = next_arena(heap, arena);
        if (arena == heap->main_arena)
            return true;
    }
    return false;
}

/* An empty bin points at itself, as if it were a chunk. */
static bool is_empty_bin(struct reader *reader, uint64_t bin)
{
    const uint64_t *links = reader_peek(reader, bin, 16);

    return links && links[0] == bin - CHUNK_HEADER && links[1] == links[0];
}

/* Before the first malloc, the arena is all zeros but for a ring of one. */
static bool is_unused_arena(struct reader *reader, uint64_t next_field, uint64_t next)
{
    for (size_t i = 0; i < ARRAY_SIZE(layouts); i++) {
        if (next + layouts[i].bins + NEXT_AFTER_BINS == next_field)
            return !reader_word(reader, next + layouts[i].bins);
    }
    return false;
}

static enum glibc_presence search_data(struct glibc_heap *heap, const struct vma *vma)
{
    struct reader *reader = &heap->walk->reader;
    uint64_t end = MIN(vma->end, vma->start + MAX_DATA_BYTES);
    int rings_left = 256;

    for (uint64_t at = vma->start; at < end && rings_left > 0 && !reader->failure; at += 8) {
        uint64_t word = reader_word(reader, at);

        if (is_unused_arena(reader, at, word))
            return GLIBC_ABSENT;
        /* The last bin is never used, so it is always empty. */
        if (word != at - CHUNK_HEADER || !is_empty_bin(reader, at))
            continue;
        for (size_t i = 0; i < ARRAY_SIZE(layouts); i++) {
            heap->layout = &layouts[i];
            heap->main_arena = at - (BIN_COUNT - 1) * 16 - layouts[i].bins;
            heap->data = vma;
            if (!next_arena(heap, heap->main_arena))
                continue;
            if (ring_closes(heap))
                return GLIBC_FOUND;
            rings_left--;
        }
    }
    return GLIBC_UNKNOWN_LAYOUT;
}

static bool is_glibc(const struct vma *vma)
{
    const char *name = basename(vma->path);

    return starts_with(name, "libc.so.6") || starts_with(name, "libc-2.");
}

static bool is_module_data(const struct vma *vma)
{
    return vma->inode && !vma->shared && (vma->prot & PROT_WRITE);
}

enum glibc_presence glibc_find_main_arena(struct glibc_heap *heap)
{
    const struct vma_list *maps = heap->walk->source->maps;
    const struct vma *program = NULL;
    bool dynamic = false, unused = false;

    vec_for_each (vma, &maps->vmas) {
        if (!is_module_data(vma))
            continue;
        if (!program)
            program = vma;
        if (!is_glibc(vma))
            continue;

        enum glibc_presence found = search_data(heap, vma);

        if (found == GLIBC_FOUND)
            return found;
        dynamic = true;
        unused |= found == GLIBC_ABSENT;
    }
    if (dynamic)
        return unused ? GLIBC_ABSENT : GLIBC_UNKNOWN_LAYOUT;
    /* A static program is the lowest module, and may have any C library or none. */
    return program && search_data(heap, program) == GLIBC_FOUND ? GLIBC_FOUND : GLIBC_ABSENT;
}

/* struct malloc_par holds the bytes now mmapped, their maximum, and the start of the main heap.
 * The top chunk would give that start too, but it does not hold still on a busy heap. */
static uint64_t find_main_start(struct glibc_heap *heap, const struct glibc_arena *arena,
                                bool contiguous)
{
    uint64_t best = 0, end = MIN(heap->data->end, heap->data->start + MAX_DATA_BYTES);

    for (uint64_t at = heap->data->start; at + 24 <= end && !heap->walk->reader.failure; at += 8) {
        const uint64_t *words = reader_peek(&heap->walk->reader, at, 24);

        if (!words || !words[2] || (words[0] | words[1]) % GRAIN ||
            at + 16 - arena->address < heap->layout->bins + END_AFTER_BINS ||
            words[0] > WALK_MAX_BYTES || words[1] < words[0] / 2 || (best && words[2] >= best))
            continue;

        uint64_t start = words[2];
        const struct vma *vma = vma_list_find(heap->walk->source->maps, start);
        bool fits = contiguous ? arena->top - start < arena->system_bytes &&
                                     (start + arena->system_bytes) % HEAP_PAGE_BYTES == 0
                               : vma && vma->start == start && strcmp(vma->path, "[heap]") == 0;

        if (fits && vma && vma_is_private_anonymous(vma)) {
            best = start;
            heap->mmapped_counter = at;
        }
    }
    return best;
}

static void add_main_span(struct glibc_heap *heap, const struct glibc_arena *arena)
{
    const struct vma_list *maps = heap->walk->source->maps;
    bool contiguous =
        !(reader_word(&heap->walk->reader, arena->address) & ARENA_FLAGS_NONCONTIGUOUS);
    uint64_t start = find_main_start(heap, arena, contiguous);

    if (!start)
        return;

    const struct vma *vma = vma_list_find(maps, start);
    /* Once brk has failed, the arena goes on in mappings that nothing points to. */
    uint64_t end = contiguous ? start + arena->system_bytes : vma->end;

    if (end <= anonymous_run_end(maps, vma) + GROWTH_ALLOWANCE && end - start >= 2 * CHUNK_MIN)
        vec_push(&heap->spans,
                 (struct glibc_span){start, align_up(start, GRAIN), end, 0, contiguous});
}

static void add_thread_spans(struct glibc_heap *heap, size_t index)
{
    const struct glibc_arena *arena = &heap->arenas.items[index];
    uint64_t info_size = arena->address % THREAD_HEAP_BYTES;
    uint64_t at = align_down(arena->top, THREAD_HEAP_BYTES);
    size_t first_span = heap->spans.count;

    while (at && heap->spans.count < WALK_MAX_BYTES / THREAD_HEAP_BYTES) {
        const struct thread_heap *info = reader_peek(&heap->walk->reader, at, sizeof(*info));
        uint64_t first = at + info_size;

        if (!info || info->arena != arena->address || info->size > THREAD_HEAP_BYTES ||
            !info->size || info->size % HEAP_PAGE_BYTES || info->previous % THREAD_HEAP_BYTES)
            return;
        if (first == arena->address)
            first = align_up(first + heap->layout->bins + END_AFTER_BINS, GRAIN);
        for (size_t i = first_span; i < heap->spans.count; i++) {
            if (heap->spans.items[i].start == at)
                return;
        }
        vec_push(&heap->spans, (struct glibc_span){at, first, at + info->size, index,
                                                   heap->spans.count == first_span});
        at = info->previous;
    }
}

static int by_start(const void *left, const void *right)
{
    return COMPARE(((const struct glibc_span *)left)->start,
                   ((const struct glibc_span *)right)->start);
}

/* Only a damaged heap has any. */
static void drop_overlaps(struct glibc_heap *heap)
{
    size_t kept = 0;

    vec_sort(&heap->spans, by_start);
    vec_for_each (span, &heap->spans) {
        if (!kept || span->start >= heap->spans.items[kept - 1].end)
            heap->spans.items[kept++] = *span;
    }
    heap->spans.count = kept;
}

void glibc_list_spans(struct glibc_heap *heap)
{
    uint64_t address = heap->main_arena, owned = 0, found = 0;
    struct glibc_arena arena;

    while (address && heap->arenas.count < MAX_ARENAS && glibc_read_arena(heap, address, &arena)) {
        vec_push(&heap->arenas, arena);
        owned += arena.system_bytes;
        if (address == heap->main_arena)
            add_main_span(heap, &arena);
        else
            add_thread_spans(heap, heap->arenas.count - 1);
        address = next_arena(heap, address);
        if (address == heap->main_arena)
            break;
    }
    drop_overlaps(heap);
    vec_for_each (span, &heap->spans)
        found += span->end - span->start;
    heap->unlocated_bytes = owned - MIN(owned, found);
    heap->draft.summary.unwalked_bytes += (int64_t)heap->unlocated_bytes;
    heap->draft.summary.drift_bytes += (int64_t)(found - MIN(owned, found));
}

static int compare_with_address(const void *key, const void *element)
{
    uint64_t address = *(const uint64_t *)key;
    const struct glibc_span *span = element;

    return address < span->first_chunk ? -1 : address >= span->end;
}

const struct glibc_span *glibc_span_at(const struct glibc_heap *heap, uint64_t address)
{
    if (!heap->spans.count)
        return NULL;
    return bsearch(&address, heap->spans.items, heap->spans.count, sizeof(struct glibc_span),
                   compare_with_address);
}
