/* The pointers among a process's blocks, and those that lead to them from outside. Each step of an
 * inspection adds to what the one before it knew:
 *
 *   scan.c         blocks, edges, classes, and what looks like a container
 *   containers.c   the parts of those that are containers
 *   objects.h      a runtime's objects, and what its variables hold
 *   ranks.c        how likely each edge is to be the one that owns its block
 *   claims.c       who holds each block
 *   lost.c         what is left */
#pragma once

#include "areas.h"
#include "blocks.h"
#include "types.h"

/* The source of an edge that starts outside the heaps. */
#define ROOT NO_BLOCK
#define SLOTS 512

enum edge_kind {
    EDGE_START,    /* to the first byte of its block */
    EDGE_INSIDE,   /* or with a tag */
    EDGE_STRING,   /* from what looks like a string, to its buffer */
    EDGE_VECTOR,   /* likewise */
    EDGE_LINK,     /* by which a container reaches a node, or an array; or a sure reference */
    EDGE_STALE,    /* in a part of a buffer that has no pointers, or is not in use */
    EDGE_DOUBTFUL, /* most likely no pointer to this block: it holds nothing, and clears nothing */
    EDGE_NONE,     /* to no block, so far */
};

/* The likelier an edge is to own its block, the lower. */
enum rank {
    RANK_LINK,
    RANK_MEMBER, /* its field is mostly the only one to point to such a block */
    RANK_MUTUAL, /* between two of a kind that point to each other */
    RANK_GLOBAL,
    RANK_VARIED, /* its field owns blocks of other types too, or is too rare to be judged */
    RANK_SHARED, /* its field always points to such a block, which others do too */
    RANK_STACK,  /* or any other memory outside the heaps */
    RANK_MIDWAY, /* into the middle of a doubly linked list, or of a tree with parent links */
    RANK_STRAY,
    RANK_INSIDE,
    RANK_STALE,
    RANK_NONE,
};

struct __attribute__((packed)) edge {
    uint32_t target;
    /* The word of its source that it is in. A block of more words is cut into SLOTS parts. */
    uint16_t slot : 9;
    uint16_t kind : 3;
    uint16_t rank : 4;
};

enum hint {
    HINT_NONE,
    HINT_TEXT,
    HINT_ZEROS,
    HINT_POINTERS,
    HINTS,
};

/* Each overrides those before it. */
enum fate {
    FATE_SUSPECT,   /* nothing is known to reach it */
    FATE_UNCERTAIN, /* something may */
    FATE_CLEARED,   /* it is in use, or was freed: it only moved while it was looked for */
    FATE_HELD,
};

#define MANY_REFERRERS 3

struct node {
    uint16_t type;
    uint8_t hint : 2, referrers : 2, best_rank : 4;
    uint8_t fate : 2;
    bool is_seen : 1;   /* by the last walk */
    bool is_leader : 1; /* of a lost structure */
    bool is_marked : 1; /* each step's own */
};

struct root {
    uint64_t address;
    const struct area *area;
};

/* What may be the fixed part of a container, with the edge to its first node or its array. */
enum header_kind {
    HEADER_GNU_TREE,
    HEADER_LLVM_TREE,
    HEADER_LIST,
    HEADER_HASH,
    HEADER_DEQUE,
    HEADER_VECTOR, /* only one that has room to spare */
};

struct header {
    uint32_t source, edge;
    union {
        struct {
            uint32_t from, to; /* the words of an array that are in use */
        };
        uint32_t count; /* of its nodes */
    };
    uint8_t kind;
};

struct graph {
    /* Late blocks were made while the others were read. They are numbered after those, and only
     * lead on to them: they count nowhere. */
    struct block_index *early, *late;
    VEC(struct node) nodes;
    VEC(uint32_t) first_edges; /* of each node, and one more */
    VEC(struct edge) edges;    /* the roots' come first */
    VEC(struct root) roots;
    VEC(struct header) headers;
    struct types *types;
    struct objects *objects; /* NULL unless a runtime has some among the blocks */
};

#define for_each_edge(item, graph, source)                                                         \
    for (struct edge * (item) = (graph)->edges.items + (graph)->first_edges.items[source],         \
                       *end_ = (graph)->edges.items + (graph)->first_edges.items[(source) + 1];    \
         (item) < end_; (item)++)

static inline bool edge_holds(const struct edge *edge)
{
    return edge->kind < EDGE_DOUBTFUL;
}

static inline size_t graph_edge_count(const struct graph *graph, uint32_t source)
{
    return graph->first_edges.items[source + 1] - graph->first_edges.items[source];
}

static inline bool graph_is_late(const struct graph *graph, uint32_t node)
{
    return node >= graph->early->blocks.count;
}

static inline uint64_t graph_bytes(const struct graph *graph, uint32_t node)
{
    return graph_is_late(graph, node) ? block_bytes(graph->late, node - graph->early->blocks.count)
                                      : block_bytes(graph->early, node);
}

static inline enum shape graph_shape(const struct graph *graph, uint32_t node)
{
    return graph->types->all.items[graph->nodes.items[node].type].shape;
}

/* Whether its slots are not fields. */
static inline bool graph_is_array(const struct graph *graph, uint32_t node)
{
    return shape_is_array(graph_shape(graph, node)) ||
           graph_bytes(graph, node) > SLOTS * WORD_BYTES;
}

static inline uint16_t slot_at(uint64_t offset, uint64_t usable)
{
    return usable <= SLOTS * WORD_BYTES ? offset / WORD_BYTES : offset * SLOTS / usable;
}

static inline bool graph_has_edge(const struct graph *graph, uint32_t source, uint32_t target,
                                  unsigned last_slot)
{
    for_each_edge (edge, graph, source) {
        if (edge->slot > last_slot)
            break;
        if (edge->target == target)
            return true;
    }
    return false;
}

void graph_type_containers(struct graph *graph, struct effort *effort);
void graph_rank_edges(struct graph *graph, struct effort *effort);
