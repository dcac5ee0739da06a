/* Gives each container's nodes and arrays their types, starting from what looks like its header.
 * Nodes are flooded along all their links, which gets past most breaks in one that is changing. */
#include "patterns.h"

#define LAST_LINK_SLOT 3
/* The height of a red-black tree of 2^32 nodes. */
#define MAX_TREE_HEIGHT 64
/* A smaller container is not worth system calls, and most that fail their check are none. */
#define LEAST_REREAD_NODES 64
#define MAX_REREADS 4096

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
    unsigned rereads;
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

/* How many nodes of one size lie on the way by that slot back to the header; 0 if more than `most`,
 * or if it leads elsewhere. */
static uint32_t count_way_back(const struct graph *graph, const struct header *header,
                               unsigned slot, uint32_t most)
{
    const struct edge *edge = &graph->edges.items[header->edge];
    /* A tree's header is never the first word of anything. */
    bool may_be_first = header->kind == HEADER_LIST && !edge->slot;
    uint32_t first = edge->target;

    for (uint32_t nodes = 1; nodes <= most && is_to_start(edge); nodes++) {
        if (!types_are_alike(graph->types, graph->nodes.items[first].type,
                             graph->nodes.items[edge->target].type) ||
            !(edge = edge_in_slot(graph, edge->target, slot)))
            return 0;
        if (edge->target == header->source)
            return edge->kind == EDGE_INSIDE || may_be_first ? nodes : 0;
    }
    return 0;
}

static bool edges_lead_back(const struct graph *graph, const struct header *header)
{
    if (header->kind == HEADER_GNU_TREE)
        return count_way_back(graph, header, 1, 1);
    if (header->kind == HEADER_LLVM_TREE)
        return count_way_back(graph, header, 2, MAX_TREE_HEIGHT);
    return (header->count == 1 || count_way_back(graph, header, 1, 1)) &&
           count_way_back(graph, header, 0, header->count) == header->count;
}

/* No edge leads to a root, and a container that is in use may have had other ends when they were
 * read. */
static bool is_checked(struct typing *typing, const struct header *header)
{
    const struct graph *graph = typing->graph;
    const struct target *target = graph->types->images->host.target;

    if (header->source == ROOT)
        return effort_spend(typing->effort, WORK_PER_TICK / 64) &&
               header_is_there(target, header->kind, graph->roots.items[header->edge].address);
    if (edges_lead_back(graph, header))
        return true;
    if (!graph->late || header->count < LEAST_REREAD_NODES || typing->rereads == MAX_REREADS ||
        graph_is_late(graph, header->source) || graph_is_array(graph, header->source))
        return false;
    typing->rereads++;
    return header_is_there(target, header->kind,
                           block_index_get(graph->early, header->source).address +
                               graph->edges.items[header->edge].slot * WORD_BYTES);
}

static bool take_array(struct graph *graph, struct edge *edge, enum shape shape)
{
    if (!is_to_start(edge) || shape_is_part(graph_shape(graph, edge->target)))
        return false;
    graph->nodes.items[edge->target].type = types_of_part(graph->types, shape, 0);
    return true;
}

static void mark_stale(struct edge *edge)
{
    if (edge_holds(edge))
        edge->kind = EDGE_STALE;
}

/* A large array's slot has many words, so one in which its use ends is read again. `edge` is the
 * first of that slot's. */
static void sift_slot(const struct graph *graph, const struct header *header,
                      const struct used_block *array, struct edge *edge, const struct edge *end)
{
    uint64_t first = edge->slot * array->usable / SLOTS / WORD_BYTES;
    uint64_t count =
        MIN(array->usable / SLOTS / WORD_BYTES + 2, array->usable / WORD_BYTES - first);
    AUTO_FREE uint64_t *words = mem_resize(NULL, count, WORD_BYTES);
    unsigned slot = edge->slot;

    if (!target_read(graph->types->images->host.target, array->address + first * WORD_BYTES, words,
                     count * WORD_BYTES))
        return;
    for (uint64_t i = 0; i < count; i++) {
        while (edge < end && edge->kind == EDGE_NONE)
            edge++;
        if (edge == end || edge->slot != slot)
            return;
        if (slot_at((first + i) * WORD_BYTES, array->usable) != slot ||
            block_index_find(graph->early, words[i]).number != edge->target)
            continue;
        if (first + i < header->from || first + i >= header->to)
            mark_stale(edge);
        edge++;
    }
}

/* What an array has outside the part that is in use is stale. */
static void keep_used_part(struct graph *graph, const struct header *header)
{
    uint32_t node = graph->edges.items[header->edge].target;

    if (!graph_edge_count(graph, node) || graph_is_late(graph, node))
        return;

    struct used_block array = graph_bytes(graph, node) > SLOTS * WORD_BYTES
                                  ? block_index_get(graph->early, node)
                                  : (struct used_block){0};
    unsigned from = slot_at((uint64_t)header->from * WORD_BYTES, array.usable);
    unsigned to = slot_at((uint64_t)header->to * WORD_BYTES, array.usable), last = SLOTS;
    bool is_large = array.usable > SLOTS * WORD_BYTES;

    for_each_edge (edge, graph, node) {
        if (edge->slot < from || edge->slot >= to + is_large)
            mark_stale(edge);
        else if (is_large && edge->slot != last &&
                 ((from && edge->slot == from) || edge->slot == to))
            sift_slot(graph, header, &array, edge,
                      &graph->edges.items[graph->first_edges.items[node + 1]]);
        last = edge->slot;
    }
}

static void keep_no_part(struct graph *graph, uint32_t string)
{
    for_each_edge (edge, graph, string)
        mark_stale(edge);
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
    keep_used_part(graph, header);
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
    keep_used_part(graph, header);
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
    } else if (header->kind != HEADER_VECTOR && is_checked(typing, header)) {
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
            keep_no_part(graph, edge->target);
    }
    vec_for_each (header, &graph->headers) {
        const struct edge *edge = &graph->edges.items[header->edge];

        if (header->kind == HEADER_VECTOR && edge->kind == EDGE_VECTOR &&
            !nodes[edge->target].is_marked && effort_spend(effort, BLOCK_WORK)) {
            nodes[edge->target].is_marked = true;
            keep_used_part(graph, header);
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
            keep_no_part(graph, edge->target);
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
