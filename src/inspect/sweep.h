/* Reads ranges of the target by rising address, through one window. Pages that are not in memory
 * are passed over: they are zeros, or as their file has them, or in swap. */
#pragma once

#include "blocks.h"
#include "effort.h"

/* So many words on either side of a piece can be looked at, as far as its range has them. */
#define WORDS_BEFORE 2
#define WORDS_AFTER 10

struct piece {
    uint64_t address;
    const uint64_t *words;
    size_t count, before, after;
};

struct sweep {
    const struct target *target;
    struct effort *effort;
    uint64_t *window;
    uint64_t start, end; /* of the window */
    bool met_swap;
};

struct sweep sweep_begin(const struct target *target, struct effort *effort);
void sweep_release(struct sweep *sweep);

struct sweep_range {
    uint64_t start, end;
    uint64_t limit; /* what lies up to here may be read ahead */
    uint64_t at;
};

bool sweep_fetch(struct sweep *sweep, struct sweep_range *range, struct piece *piece);

static inline bool sweep_next(struct sweep *sweep, struct sweep_range *range, struct piece *piece)
{
    if (range->at >= range->end)
        return false;
    if (range->at != range->start || range->start < sweep->start || range->end > sweep->end)
        return sweep_fetch(sweep, range, piece);
    *piece =
        (struct piece){range->start, sweep->window + (range->start - sweep->start) / WORD_BYTES,
                       .count = (range->end - range->start) / WORD_BYTES};
    range->at = range->end;
    return effort_spend(sweep->effort, range->end - range->start);
}

static inline struct sweep_range range_of(uint64_t start, uint64_t end)
{
    return (struct sweep_range){start, end, end, start};
}

static inline struct sweep_range range_of_block(const struct used_block *block)
{
    return (struct sweep_range){block->address, block->address + block->usable, block->span->end,
                                block->address};
}

/* `piece` is a variable of the caller's. */
#define for_each_piece(piece, sweep, range)                                                        \
    for (struct sweep_range range_ = (range); sweep_next(sweep, &range_, &(piece));)
