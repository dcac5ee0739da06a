/* The objects of a runtime that keeps them in the walked heaps, as its object_guide tells them.
 *
 *   objects.c    their types, the blocks that they own, and which of their edges are references
 *   variables.c  what the program's variables hold
 *   garbage.c    what the runtime will free by itself */
#pragma once

#include "claims.h"
#include "nmtbpf/owner/object_guide.h"
#include "sweep.h"

struct __attribute__((packed)) owned_array {
    uint32_t edge;
    uint32_t to; /* in words */
    uint8_t from;
    bool has_pairs : 1, is_chained : 1;
    uint16_t owner_type;
};

#define FAR_LANDING 127

/* What the scan knows of an edge, and the graph has no room for. */
struct landing {
    uint8_t word : 7; /* of the block that it leads to, or FAR_LANDING */
    bool is_from_odd_word : 1;
};

struct objects {
    const struct object_guide *guide;
    void *self;
    struct graph *graph;
    struct effort *effort;
    /* Until the edges are linked. */
    VEC(struct landing) landings;
    VEC(struct owned_array) arrays;
};

/* NULL if no guide knows of any. */
struct objects *objects_create(struct graph *graph, const struct images *images);
void objects_destroy(struct objects *objects);

/* For the scan, whose `objects` may be NULL. */
static inline void objects_note_edge(struct objects *objects, uint64_t address)
{
    if (objects)
        vec_push(&objects->landings, (struct landing){FAR_LANDING, address / WORD_BYTES % 2});
}

static inline void objects_note_landing(struct objects *objects, const struct edge *edge,
                                        uint64_t offset)
{
    struct landing *landing =
        objects ? &objects->landings.items[edge - objects->graph->edges.items] : NULL;

    if (landing && edge->kind != EDGE_NONE)
        landing->word = MIN(offset / WORD_BYTES, (uint64_t)landing->word);
}

static inline const struct guided_type *graph_guided(const struct graph *graph, uint32_t node)
{
    return graph->types->all.items[graph->nodes.items[node].type].guided;
}

/* A pointer to the headers before an object is a link in one of the runtime's lists of all. */
static inline bool objects_is_in_header(const struct graph *graph, uint32_t node, uint64_t offset)
{
    return graph_shape(graph, node) == SHAPE_OBJECT &&
           offset < graph_guided(graph, node)->object_offset;
}

bool objects_mask_piece(const struct objects *objects, const struct used_block *block,
                        struct piece *piece, struct sweep_range *range, struct guided_block *known);

/* Takes each piece of a block in turn, with the same `known`. If the guide knows the block, zeroes
 * the words that own nothing, ends the range where no more do, and returns true. `objects` may be
 * NULL. */
static inline bool objects_mask(const struct objects *objects, const struct used_block *block,
                                struct piece *piece, struct sweep_range *range,
                                struct guided_block *known)
{
    return objects && objects_mask_piece(objects, block, piece, range, known);
}

/* Once the block's edges have been added, from `first_edge` on. Returns its type, or TYPE_OTHER. */
uint16_t objects_add(struct objects *objects, const struct used_block *block,
                     const struct guided_block *guided, size_t first_edge);
/* Makes each sure reference an EDGE_LINK, and each other one an EDGE_START. */
void objects_link(struct objects *objects);

/* NO_BLOCK unless a reference to an object has this value. */
uint32_t objects_find(const struct objects *objects, uint64_t address);
uint64_t objects_address(const struct objects *objects, uint32_t node);

struct naming {
    struct claimer *claimer;
    struct claims *claims;
    struct string_pool *paths;
    bool with_data;
};

/* Before any other claim. */
void objects_claim_for_variables(const struct objects *objects, struct naming naming);
/* After all others. */
void objects_claim_garbage(const struct objects *objects, struct naming naming);
