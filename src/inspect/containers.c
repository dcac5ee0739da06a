/* Gives each container's nodes and arrays their types, starting from what looks like its header.
 * Nodes are flooded along all their links, which gets past most breaks in one that is changing. */
#include "graph.h"

#define LAST_LINK_SLOT 3

/* Which words of a node are links, as bits. */
static const struct {
    enum shape shape;
    unsigned links;
} node_kinds[] = {
    [HEADER_GNU_TREE] = {SHAPE_TREE_NODE, 0xe},
    [HEADER_LLVM_TREE] = {SHAPE_TREE_NODE, 0x7},
    [HEADER_LIST] = {SHAPE_LIST_NODE, 0x3},
    [HEADER_HASH] = {SHAPE_HASH_NODE, 0x1},
};

struct typing {
    struct graph *graph;
    struct effort *effort;
    VEC(uint32_t) stack;
};

/* One container's nodes. */
struct flood {
    uint32_t owner;
    unsigned links;
    enum shape shape;
    uint64_t bytes; /* of a node; 0 until the first has been found */
    uint16_t type;
};

static bool is_to_start(const struct edge *edge)
{
    return edge->kind == EDGE_START || edge->kind == EDGE_STRING || edge->kind == EDGE_VECTOR;
}

static bool take_node(struct graph *graph, struct flood *flood, struct edge *edge)
{
    if (!is_to_start(edge) || edge->target == flood->owner ||
        graph_shape(graph, edge->target) != SHAPE_UNTYPED)
        return false;

    uint64_t bytes = graph_bytes(graph, edge->target);

    if (!flood->bytes) {
        flood->bytes = bytes;
        flood->type = types_of_part(graph->types, flood->shape, bytes);
    }
    if (bytes + SIZE_SLACK - flood->bytes > 2 * SIZE_SLACK || flood->type == TYPE_OTHER)
        return false;
    graph->nodes.items[edge->target].type = flood->type;
    edge->kind = EDGE_LINK;
    return true;
}

static void flood_from(struct typing *typing, struct flood *flood, struct edge *first)
{
    struct graph *graph = typing->graph;

    if (take_node(graph, flood, first))
        vec_push(&typing->stack, first->target);
    while (typing->stack.count && effort_spend(typing->effort, BLOCK_WORK)) {
        uint32_t node = typing->stack.items[--typing->stack.count];

        for_each_edge (edge, graph, node) {
            if (edge->slot > LAST_LINK_SLOT)
                break;
            if ((flood->links >> edge->slot & 1) && take_node(graph, flood, edge))
                vec_push(&typing->stack, edge->target);
        }
    }
}

static struct flood flood_of(const struct header *header)
{
    return (struct flood){header->source, node_kinds[header->kind].links,
                          .shape = node_kinds[header->kind].shape};
}

static const struct edge *edge_in_slot(const struct graph *graph, uint32_t source, unsigned slot)
{
    for_each_edge (edge, graph, source) {
        if (edge->slot >= slot)
            return edge->slot == slot && edge->kind != EDGE_NONE ? edge : NULL;
    }
    return NULL;
}

/* Whether going by that slot leads back to the header, after `least` to `most` nodes. */
static bool returns(const struct graph *graph, const struct header *header, unsigned slot,
                    unsigned least, unsigned most)
{
    const struct edge *edge = &graph->edges.items[header->edge];
    /* A tree's header is never the first word of anything. */
    bool may_be_first = header->kind == HEADER_LIST && !edge->slot;

    for (unsigned nodes = 1; nodes <= most && is_to_start(edge); nodes++) {
        if (!(edge = edge_in_slot(graph, edge->target, slot)))
            return false;
        if (edge->target == header->source)
            return nodes >= least && (edge->kind == EDGE_INSIDE || may_be_first);
    }
    return false;
}

static bool is_checked(const struct graph *graph, const struct header *header)
{
    if (!header->count)
        return true;
    if (header->kind == HEADER_LIST)
        return returns(graph, header, 0, header->count, header->count);
    return header->kind == HEADER_GNU_TREE ? returns(graph, header, 1, 1, 1)
                                           : returns(graph, header, 2, 1, header->count);
}

static bool take_array(struct graph *graph, struct edge *edge, enum shape shape)
{
    if (!is_to_start(edge) || shape_is_part(graph_shape(graph, edge->target)))
        return false;
    graph->nodes.items[edge->target].type = types_of_part(graph->types, shape, 0);
    return true;
}

static void keep_slots(struct graph *graph, uint32_t array, unsigned from, unsigned to)
{
    for_each_edge (edge, graph, array) {
        if (edge_holds(edge) && (edge->slot < from || edge->slot >= to))
            edge->kind = EDGE_STALE;
    }
}

/* The edge from the header's word for the first node, if it has one. */
static struct edge *first_of_hash(const struct graph *graph, const struct header *header)
{
    struct edge *buckets = &graph->edges.items[header->edge];
    const struct root *roots = graph->roots.items;

    if (header->source == ROOT)
        return header->edge + 1 < graph->roots.count &&
                       roots[header->edge + 1].address ==
                           roots[header->edge].address + 2 * WORD_BYTES
                   ? buckets + 1
                   : NULL;
    return header->edge + 1 < graph->first_edges.items[header->source + 1] &&
                   buckets[1].slot <= buckets->slot + 2
               ? buckets + 1
               : NULL;
}

static void type_hash(struct typing *typing, const struct header *header)
{
    struct graph *graph = typing->graph;
    struct edge *buckets = &graph->edges.items[header->edge], *first = first_of_hash(graph, header);
    struct flood flood = flood_of(header);

    if (!take_array(graph, buckets, SHAPE_BUCKETS))
        return;
    buckets->kind = EDGE_LINK;
    keep_slots(graph, buckets->target, header->from, header->to);
    if (first)
        flood_from(typing, &flood, first);
    for_each_edge (edge, graph, buckets->target) {
        if (effort_spend(typing->effort, BLOCK_WORK))
            flood_from(typing, &flood, edge);
    }
}

static void type_deque(struct graph *graph, const struct header *header)
{
    struct edge *map = &graph->edges.items[header->edge];

    if (!take_array(graph, map, SHAPE_DEQUE_MAP))
        return;
    map->kind = EDGE_LINK;
    keep_slots(graph, map->target, header->from, header->to);
    for_each_edge (edge, graph, map->target) {
        if (take_array(graph, edge, SHAPE_DEQUE_CHUNK))
            edge->kind = EDGE_LINK;
    }
}

static void type_header(struct typing *typing, const struct header *header)
{
    struct graph *graph = typing->graph;

    if (header->kind == HEADER_HASH) {
        type_hash(typing, header);
    } else if (header->kind == HEADER_DEQUE) {
        type_deque(graph, header);
    } else if (header->kind != HEADER_VECTOR && is_checked(graph, header)) {
        struct flood flood = flood_of(header);

        flood_from(typing, &flood, &graph->edges.items[header->edge]);
    }
}

/* Any pointer that is followed by two numbers of the right size looks like a string. */
static bool may_be_string(const struct graph *graph, uint32_t node)
{
    return graph_shape(graph, node) == SHAPE_UNTYPED &&
           (graph->nodes.items[node].hint == HINT_TEXT || !graph_edge_count(graph, node) ||
            graph->edges.items[graph->first_edges.items[node]].slot > 1);
}

/* First, since what is stale in one buffer may be the header of another. */
static void mark_stale_parts(struct graph *graph, struct effort *effort)
{
    struct node *nodes = graph->nodes.items;

    vec_for_each (edge, &graph->edges) {
        if (edge->kind == EDGE_STRING && effort_spend(effort, BLOCK_WORK) &&
            nodes[edge->target].hint == HINT_TEXT &&
            graph_shape(graph, edge->target) == SHAPE_UNTYPED)
            keep_slots(graph, edge->target, 0, 0);
    }
    vec_for_each (header, &graph->headers) {
        const struct edge *edge = &graph->edges.items[header->edge];

        if (header->kind == HEADER_VECTOR && edge->kind == EDGE_VECTOR &&
            !nodes[edge->target].is_marked && effort_spend(effort, BLOCK_WORK)) {
            nodes[edge->target].is_marked = true;
            keep_slots(graph, edge->target, header->from, header->to);
        }
    }
}

static void type_buffers(struct graph *graph, struct effort *effort, enum edge_kind kind,
                         enum shape shape)
{
    vec_for_each (edge, &graph->edges) {
        if (edge->kind != kind || !effort_spend(effort, BLOCK_WORK) ||
            graph_shape(graph, edge->target) == shape)
            continue;
        if ((shape == SHAPE_STRING && !may_be_string(graph, edge->target)) ||
            !take_array(graph, edge, shape))
            edge->kind = EDGE_START;
        else if (shape == SHAPE_STRING)
            keep_slots(graph, edge->target, 0, 0);
    }
}

/* A stack is the likeliest place for a stale copy of a header. */
static bool comes_last(const struct graph *graph, const struct header *header)
{
    return header->source == ROOT && graph->roots.items[header->edge].area->kind != AREA_GLOBALS;
}

void graph_type_containers(struct graph *graph, struct effort *effort)
{
    struct typing typing = {graph, .effort = effort};

    for (int last = 0; last <= 1; last++) {
        vec_for_each (header, &graph->headers) {
            if (comes_last(graph, header) == last && effort_spend(effort, BLOCK_WORK))
                type_header(&typing, header);
        }
    }
    mark_stale_parts(graph, effort);
    type_buffers(graph, effort, EDGE_VECTOR, SHAPE_VECTOR);
    type_buffers(graph, effort, EDGE_STRING, SHAPE_STRING);
    vec_free(&typing.stack);
    vec_free(&graph->headers);
}
