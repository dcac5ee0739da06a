/* V8's heap is made of aligned chunks. Each has a record that starts with its size and goes on to
 * the two ends of its area for objects. Up to node 20 that is the chunk's header; later the header
 * points to it. The order of the other fields changes from release to release. */
#include "v8.h"

#define CHUNK_ALIGNMENT (256 << 10)
#define MAX_HEADER_BYTES (16 << 10)
#define RECORD_WORDS 12
#define HEADER_RECORD_WORD 1

static uint64_t size_from_record(const struct inquiry *inquiry, uint64_t chunk,
                                 const uint64_t *record)
{
    uint64_t size = 0, end = 0;
    bool has_start = false;

    for (size_t i = 0; i < RECORD_WORDS; i++) {
        uint64_t offset = record[i] - chunk;

        if (!size && record[i] % inquiry->page_bytes == 0 && record[i] < chunk &&
            inquiry_is_anonymous(inquiry, chunk, record[i]))
            size = record[i];
        else if (size && !end && offset <= size && size - offset < 2 * inquiry->page_bytes)
            end = record[i];
        else if (size && offset && offset < MIN(size, MAX_HEADER_BYTES))
            has_start = true;
    }
    return has_start && end ? size : 0;
}

static uint64_t chunk_size_at(struct inquiry *inquiry, uint64_t chunk)
{
    uint64_t words[RECORD_WORDS];

    if (!inquiry_read(inquiry, chunk, words, RECORD_WORDS))
        return 0;

    uint64_t size = size_from_record(inquiry, chunk, words);

    if (!size && inquiry_read(inquiry, words[HEADER_RECORD_WORD], words, RECORD_WORDS))
        size = size_from_record(inquiry, chunk, words);
    return size;
}

/* Chunks of code are executable, and count as Code. */
static void find_chunks(struct inquiry *inquiry)
{
    inquiry_add_aligned(inquiry, CATEGORY_V8_HEAP, CHUNK_ALIGNMENT, chunk_size_at);
}

static bool holds_v8(const struct loaded_code *module)
{
    struct elf_symbol symbol;

    return elf_file_find_symbol(module->file, "_ZN2v82V810GetVersionEv", &symbol);
}

const struct memory_owner v8_owner = {.lives_in = holds_v8, .claim = find_chunks};
