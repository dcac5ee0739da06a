/* Tells the fixed parts of the standard containers and strings by their words, as libstdc++ and
 * libc++ lay them out. */
#pragma once

#include "graph.h"

/* A word that points to the start of a block. */
struct sighting {
    const uint64_t *word;
    size_t before, after;     /* so many around it belong to the same block or area */
    uint64_t source_usable;   /* 0 outside the heaps */
    uint64_t offset;          /* within that block */
    struct used_block target; /* of no size if it is newer than the walk */
};

#define MAX_GUESSES 2

struct pattern {
    enum edge_kind kind;
    unsigned own_words; /* after this one, that point into or just past the same memory */
    struct header guesses[MAX_GUESSES]; /* without `source` and `edge` */
    size_t guess_count;
};

struct pattern match_pattern(const struct sighting *sighting, unsigned dialects,
                             size_t block_count);
/* Whether the node that a tree's or a list's sighted word leads to points back, as they are now. */
bool header_is_there(const struct target *target, enum header_kind kind, uint64_t address);
