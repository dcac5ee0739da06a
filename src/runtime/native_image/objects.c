#include "objects.h"

#include "nmtbpf/base/text.h"

#include <unistr.h>

#define BLOCK_BYTES 8192
#define CACHED_BLOCKS 2048
/* Fifty times what the names of an image of 100 MB take. */
#define MAX_BLOCK_READS (1 << 20)
/* The collector's flags share a word with the class. No two classes lie as close as this. */
#define HEADER_FLAGS 0x1f
#define MAX_HEADER_BYTES 16
#define CODER_UTF16 1

/* Names are read a few bytes at a time, and lie close together. */
struct block_cache {
    size_t reads;
    uint64_t ends[CACHED_BLOCKS]; /* of the block in each slot */
    uint8_t blocks[][BLOCK_BYTES];
};

bool objects_open(struct objects *objects, const struct elf_file *file)
{
    *objects = (struct objects){.file = file};
    if (!elf_file_section_range(file, HEAP_SECTION, &objects->section))
        return false;
    objects->section.size =
        MIN(objects->section.size, elf_file_bytes_at(file, objects->section.vaddr));

    size_t slots = MIN(objects->section.size / BLOCK_BYTES + 1, CACHED_BLOCKS);

    objects->cache = mem_alloc(1, sizeof(*objects->cache) + slots * BLOCK_BYTES);
    return true;
}

void objects_close(struct objects *objects)
{
    free(objects->cache);
}

static const uint8_t *block_at(struct objects *objects, uint64_t start)
{
    struct block_cache *cache = objects->cache;
    size_t slot = start / BLOCK_BYTES % CACHED_BLOCKS;

    if (cache->ends[slot] != start + BLOCK_BYTES) {
        cache->ends[slot] = 0;
        if (cache->reads++ >= MAX_BLOCK_READS ||
            !elf_file_read(objects->file, objects->section.vaddr + start, cache->blocks[slot],
                           BLOCK_BYTES)) {
            objects->failed = true;
            return NULL;
        }
        cache->ends[slot] = start + BLOCK_BYTES;
    }
    return cache->blocks[slot];
}

static bool holds(const struct objects *objects, uint64_t offset, uint64_t size)
{
    return offset <= objects->section.size && size <= objects->section.size - offset;
}

static bool read_bytes(struct objects *objects, uint64_t offset, void *buffer, size_t size)
{
    if (!holds(objects, offset, size))
        return false;
    for (size_t done = 0, part; done < size; done += part) {
        size_t within = (offset + done) % BLOCK_BYTES;
        const uint8_t *block = block_at(objects, offset + done - within);

        if (!block)
            return false;
        part = MIN(size - done, BLOCK_BYTES - within);
        memcpy((uint8_t *)buffer + done, block + within, part);
    }
    return true;
}

uint64_t objects_number(struct objects *objects, uint64_t offset, size_t size)
{
    uint64_t number = 0;

    return read_bytes(objects, offset, &number, size) ? number : 0;
}

uint64_t objects_follow(struct objects *objects, uint64_t offset)
{
    const struct object_layout *layout = &objects->layout;
    uint64_t reference = objects_number(objects, offset, layout->reference_bytes);
    uint64_t object = (reference << layout->reference_shift) - layout->null_bytes;

    return object < objects->section.size && object % sizeof(uint64_t) == 0 ? object : 0;
}

uint32_t objects_class(struct objects *objects, uint64_t object)
{
    return object ? objects_number(objects, object, sizeof(uint32_t)) & ~HEADER_FLAGS : 0;
}

struct java_array objects_array(struct objects *objects, uint64_t object, size_t element_bytes)
{
    uint64_t length_at = object + objects->layout.length_offset;
    struct java_array array = {align_up(length_at + sizeof(uint32_t), element_bytes),
                               objects_number(objects, length_at, sizeof(uint32_t))};

    return object && holds(objects, array.first, array.length * element_bytes)
               ? array
               : (struct java_array){0};
}

uint64_t objects_element(struct objects *objects, struct java_array array, uint32_t index)
{
    uint64_t at = array.first + (uint64_t)index * objects->layout.reference_bytes;

    return index < array.length ? objects_follow(objects, at) : 0;
}

bool objects_learn_strings(struct objects *objects, uint64_t string, uint64_t bytes)
{
    struct object_layout *layout = &objects->layout;
    unsigned step = layout->reference_bytes;

    layout->string_class = objects_class(objects, string);
    for (unsigned at = step; layout->string_class && at <= MAX_HEADER_BYTES; at += step) {
        layout->string_bytes_offset = at;
        if (objects_class(objects, objects_follow(objects, string + at)) ==
            objects_class(objects, bytes))
            return true;
    }
    return false;
}

bool objects_text(struct objects *objects, uint64_t object, char text[JAVA_TEXT_BYTES])
{
    const struct object_layout *layout = &objects->layout;

    if (objects_class(objects, object) != layout->string_class)
        return false;

    /* A String's fields are its bytes, its hash and its coder. */
    uint64_t field = object + layout->string_bytes_offset;
    uint64_t coder = objects_number(objects, field + layout->reference_bytes + sizeof(uint32_t), 1);
    struct java_array array = objects_array(objects, objects_follow(objects, field), 1);
    uint8_t bytes[2 * JAVA_TEXT_BYTES];
    size_t size = MIN(array.length, sizeof(bytes)), step = coder == CODER_UTF16 ? 2 : 1, length = 0;

    if (!read_bytes(objects, array.first, bytes, size))
        return false;
    for (size_t at = 0; at + step <= size; at += step) {
        ucs4_t unit = step == 2 ? bytes[at] | bytes[at + 1] << 8 : bytes[at];
        bool is_surrogate = (unit & 0xf800) == 0xd800;
        int added = u8_uctomb((uint8_t *)text + length, unit && !is_surrogate ? unit : '?',
                              (int)(JAVA_TEXT_BYTES - 1 - length));

        if (added < 0)
            break;
        length += added;
    }
    text[length] = '\0';
    text_clean(text);
    return true;
}
