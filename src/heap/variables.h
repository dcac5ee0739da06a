/* A stripped file does not say which of its variables is an allocator's root, so each is tried. */
#pragma once

#include "walk.h"

#include <sys/mman.h>

/* Moves `*slot` to the next word before `end` that has been written and is not 0, and returns that;
 * or 0 at the end. */
static inline uint64_t next_variable(struct reader *reader, uint64_t *slot, uint64_t end)
{
    for (; *slot < end && !reader->failure; *slot += sizeof(uint64_t)) {
        if (*slot % HEAP_PAGE_BYTES == 0 && (*slot = reader_skip_absent(reader, *slot, end)) == end)
            break;

        const uint64_t *word = reader_peek(reader, *slot, sizeof(*word));

        if (!word)
            *slot |= HEAP_PAGE_BYTES - sizeof(*word);
        else if (*word)
            return *word;
    }
    return 0;
}

/* Declares `slot` as the address of each in the range, and `value` as what it holds. */
#define for_each_variable(slot, value, reader, range)                                              \
    for (uint64_t slot = (range).start, value;                                                     \
         ((value) = next_variable(reader, &(slot), (range).end)); (slot) += sizeof(uint64_t))

/* Whether a variable in `data` with this value may point to something that was allocated. */
static inline bool points_outside(const struct reader *reader, struct heap_range data,
                                  uint64_t value)
{
    if (value % sizeof(uint64_t) || value - data.start < data.end - data.start)
        return false;

    const struct vma *vma = vma_list_find(reader->source->maps, value);

    return vma && !vma->loaded && (vma->prot & PROT_WRITE);
}

/* The word as it is now, or 0 if it is unreadable. */
static inline uint64_t fresh_word(struct reader *reader, uint64_t address)
{
    uint64_t word;

    return reader_copy(reader, address, &word, sizeof(word)) ? word : 0;
}
