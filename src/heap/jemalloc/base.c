/* Each arena has a list of base blocks, the newest first. The oldest holds the list's head, and
 * after that the arena. */
#include "jemalloc.h"

#define BLOCK_ALIGNMENT (2ULL << 20)
/* Blocks grow by a fifth each time, so this many would be terabytes. */
#define MAX_BLOCKS_OF_ARENA 128
/* The head follows a record and a mutex. With pages of 64 KB it is at about 1,400. */
#define MAX_HEAD_OFFSET 2048
#define MAX_ARENA_OFFSET (64 << 10)

/* Records are met in the order of their extents, which is not their own. So they are read in
 * chunks, which overlap by the largest record, and are kept. */
#define CHUNK_BYTES (64 << 10)
#define MAX_CHUNKS (1 << 16)
#define RECORD_BYTES(lg_page) (sizeof(struct record) + (1ULL << (lg_page)) / 64)

/* Its record is of the part that is still unused. */
struct block_header {
    uint64_t size, next;
    uint64_t bits, unused_start, unused_size;
};

uint64_t jemalloc_next_word(struct reader *reader, uint64_t at, uint64_t end)
{
    while ((at = reader_skip_absent(reader, at, end)) < end) {
        uint64_t stop = MIN(align_down(at, HEAP_PAGE_BYTES) + HEAP_PAGE_BYTES, end);
        const uint64_t *word = reader_peek(reader, at, align_up(stop - at, WORD_BYTES));

        for (; word && at < stop; at += WORD_BYTES, word++) {
            if (*word)
                return at;
        }
        at = stop;
    }
    return end;
}

/* Of no size if there is none. The last two words are not changed at once, so they need not add
 * up. */
static struct block_header block_at(struct reader *reader, uint64_t at)
{
    const struct block_header *block =
        at && at % BLOCK_ALIGNMENT == 0 ? reader_peek(reader, at, sizeof(*block)) : NULL;

    return block && (block->size | block->next) % BLOCK_ALIGNMENT == 0 &&
                   block->size < WALK_MAX_BYTES && block->unused_start > at + sizeof(*block) &&
                   block->unused_start <= at + block->size && block->unused_size < block->size
               ? *block
               : (struct block_header){0};
}

/* Adds the blocks from `at` on, if they lead to `oldest`. */
static bool add_list(struct jemalloc *heap, uint64_t at, uint64_t oldest)
{
    size_t before = heap->blocks.count;
    uint64_t used = 0;

    for (int i = 0; i < MAX_BLOCKS_OF_ARENA && jemalloc_may_search(heap); i++) {
        struct block_header block = block_at(heap->reader, at);

        if (!block.size)
            break;
        vec_push(&heap->blocks, (struct heap_range){at, at + block.size});
        used += block.unused_start - at;
        if (at == oldest && !block.next) {
            heap->metadata_bytes += used;
            return true;
        }
        at = block.next;
    }
    heap->blocks.count = before;
    return false;
}

static bool add_arena(struct jemalloc *heap, uint64_t arena)
{
    uint64_t oldest = align_down(arena, BLOCK_ALIGNMENT);

    if (arena % CACHE_LINE || arena - oldest > MAX_ARENA_OFFSET ||
        !block_at(heap->reader, oldest).size)
        return false;
    for (uint64_t at = oldest + sizeof(struct block_header);
         at < MIN(arena, oldest + MAX_HEAD_OFFSET); at += WORD_BYTES) {
        if (add_list(heap, reader_word(heap->reader, at), oldest)) {
            vec_push(&heap->arenas, arena);
            return true;
        }
    }
    return false;
}

bool jemalloc_read_arenas(struct jemalloc *heap)
{
    struct reader *reader = heap->reader;
    uint64_t at = heap->copy->arenas, end = at + MAX_ARENAS * WORD_BYTES;

    do {
        uint64_t arena = reader_word(reader, at);

        /* One may be destroyed meanwhile. */
        if (!add_arena(heap, arena) && (!heap->arenas.count || reader_word(reader, at) == arena))
            return false;
    } while ((at = jemalloc_next_word(reader, at + WORD_BYTES, end)) < end);
    vec_sort(&heap->blocks, compare_ranges);
    for (size_t i = 1; i < heap->blocks.count; i++) {
        if (heap->blocks.items[i].start < heap->blocks.items[i - 1].end)
            return false;
    }
    return true;
}

bool jemalloc_is_metadata(const struct jemalloc *heap, uint64_t start, uint64_t size)
{
    const struct heap_range *block =
        bsearch(&start, heap->blocks.items, heap->blocks.count, sizeof(*block), compare_with_range);

    return block && start % CACHE_LINE == 0 && size <= block->end - start;
}

/* What cannot be read is left as zeros, which are no record. */
static void read_chunk(struct reader *reader, uint64_t start, char *chunk, uint64_t size)
{
    if (reader_copy(reader, start, chunk, size))
        return;
    for (uint64_t done = 0; done < size; done += HEAP_PAGE_BYTES) {
        uint64_t part = MIN(size - done, HEAP_PAGE_BYTES);

        if (!reader_copy(reader, start + done, chunk + done, part))
            memset(chunk + done, 0, part);
    }
}

const struct record *jemalloc_record_at(struct jemalloc *heap, uint64_t address, bool afresh)
{
    uint64_t start = align_down(address, CHUNK_BYTES), tail = RECORD_BYTES(MAX_LG_PAGE);
    char *chunk = table_get(&heap->records, start);

    if (!chunk) {
        /* The block may be newer than the list that was read. */
        if (heap->records.count == MAX_CHUNKS ||
            (!afresh && !jemalloc_is_metadata(heap, address, sizeof(struct record))))
            return NULL;
        chunk = mem_resize(NULL, CHUNK_BYTES + tail, 1);
        table_put(&heap->records, start, chunk);
        read_chunk(heap->reader, start, chunk, CHUNK_BYTES + tail);
    } else if (afresh) {
        reader_copy(heap->reader, address, chunk + (address - start),
                    RECORD_BYTES(heap->copy->shape.lg_page));
    }
    return (const struct record *)(chunk + (address - start));
}
