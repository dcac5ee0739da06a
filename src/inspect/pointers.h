/* What a word says of the block that it leads into. Every pass judges by this. */
#pragma once

#include "graph.h"
#include "nmtbpf/model/folding.h"
#include "sweep.h"

/* Low bits that a tagged pointer may have set as well. */
#define MAX_LOW_TAG 7

static inline struct piece piece_of_registers(const struct area *area)
{
    return (struct piece){.words = (const uint64_t *)area->thread->registers,
                          .count = THREAD_REGISTERS};
}

/* `area` has the word at `address`, or is NULL if a block has it. */
static inline enum edge_kind judge_pointer(uint64_t word, const struct used_block *block,
                                           const struct area *area, uint64_t address)
{
    uint64_t offset = (word & ADDRESS_MASK) - block->address;

    if (word > ADDRESS_MASK && offset > MAX_LOW_TAG)
        return EDGE_NONE;
    if (area && address < area->live_from)
        return EDGE_DOUBTFUL;
    /* glibc points to a free chunk by the last word of the block before it. */
    if (area && area->image && block->span->header_bytes && offset == block->usable - WORD_BYTES)
        return module_is_runtime(area->image->code.name) ? EDGE_NONE : EDGE_DOUBTFUL;
    return offset || word > ADDRESS_MASK ? EDGE_INSIDE : EDGE_START;
}
