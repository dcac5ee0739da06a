/* Padding and freed memory hold old pointers, and programs keep indexes and pointers back, so many
 * blocks have several referrers. The field that an edge is in tells which of them is the owner: an
 * owning field is, in most objects, the only one to point to its block, and that block is always of
 * one type. A stale word is neither. */
#include "graph.h"

#include "nmtbpf/model/folding.h"

/* Fewer edges say nothing of a field. */
#define LEAST_JUDGED_EDGES 4
/* The links of a doubly linked node are among its first edges. */
#define MAX_MUTUAL_EDGES 16

/* An array of such elements with a pointer in each is no buffer with a stale word in it. */
#define USUAL_ELEMENT_BYTES 16
/* More blocks of one type that globals point to are a table's elements. */
#define MAX_SINGLE_OBJECTS 32
/* A block that is too small to count as an array may still be a table. */
#define LEAST_TABLE_EDGES 16

/* One word of all the blocks of a type, or all the words of one array. */
struct field {
    uint32_t edges, sole, mutual;
    uint32_t lead; /* of `usual_type` over all others, as in Boyer and Moore's vote */
    uint16_t usual_type;
};

struct type_fields {
    struct field *fields;
    uint32_t field_count, block_count;
    uint32_t global_count; /* of the globals that point to such a block */
    /* The fields with at least this many mutual edges are a backbone, which only the ends of a
     * list or the root of a tree lack. */
    uint32_t least_backbone_edges, backbone_count;
};

static bool is_referrer(const struct edge *edge)
{
    return edge->kind < EDGE_STALE;
}

static void count_referrers(struct graph *graph, struct effort *effort)
{
    vec_for_each (edge, &graph->edges) {
        if (!effort_spend(effort, WORD_BYTES))
            return;
        if (is_referrer(edge) && graph->nodes.items[edge->target].referrers < MANY_REFERRERS)
            graph->nodes.items[edge->target].referrers++;
    }
}

static void vote(const struct graph *graph, struct field *field, const struct edge *edge)
{
    struct node target = graph->nodes.items[edge->target];

    field->edges++;
    field->sole += target.referrers == 1;
    if (!field->lead)
        field->usual_type = target.type;
    field->lead += types_are_alike(graph->types, field->usual_type, target.type) ? 1 : -1;
}

static struct field *field_of(struct type_fields *type, const struct edge *edge)
{
    return &type->fields[MIN(edge->slot, type->field_count - 1)];
}

/* The rank that an edge has wherever it starts, or RANK_NONE. */
static enum rank rank_by_kind(const struct graph *graph, const struct edge *edge)
{
    if (edge->kind == EDGE_LINK)
        return RANK_LINK;
    if (edge->kind == EDGE_STALE)
        return RANK_STALE;
    if (edge->kind > EDGE_INSIDE || !shape_is_part(graph_shape(graph, edge->target)))
        return RANK_NONE;
    return edge->kind == EDGE_START ? RANK_STRAY : RANK_INSIDE;
}

static bool is_mutual(const struct graph *graph, uint32_t source, const struct edge *edge)
{
    const struct node *nodes = graph->nodes.items;

    return nodes[edge->target].referrers > 1 &&
           types_are_alike(graph->types, nodes[source].type, nodes[edge->target].type) &&
           graph_edge_count(graph, edge->target) <= MAX_MUTUAL_EDGES &&
           graph_has_edge(graph, edge->target, source, SLOTS);
}

static void vote_on_fields(const struct graph *graph, struct type_fields *types,
                           struct effort *effort)
{
    for (uint32_t node = 0; node < graph->nodes.count && effort_spend(effort, BLOCK_WORK); node++) {
        struct type_fields *type = &types[graph->nodes.items[node].type];

        type->block_count++;
        if (!graph_edge_count(graph, node) || graph_is_array(graph, node))
            continue;
        if (!type->fields) {
            type->field_count = graph_bytes(graph, node) / WORD_BYTES;
            type->fields = mem_alloc(type->field_count, sizeof(*type->fields));
        }
        for_each_edge (edge, graph, node) {
            if (is_referrer(edge) && rank_by_kind(graph, edge) == RANK_NONE) {
                vote(graph, field_of(type, edge), edge);
                field_of(type, edge)->mutual += is_mutual(graph, node, edge);
            }
        }
    }
}

/* A tree has about half as many links to the left as to the parent. */
static void find_backbone(struct type_fields *type)
{
    uint32_t most = 0;

    for (size_t i = 0; i < type->field_count; i++)
        most = MAX(most, type->fields[i].mutual);
    type->least_backbone_edges = MAX(most - most / 8, LEAST_JUDGED_EDGES);
    for (size_t i = 0; i < type->field_count; i++)
        type->backbone_count += type->fields[i].mutual >= type->least_backbone_edges;
}

static bool is_midway(const struct graph *graph, struct type_fields *types, uint32_t node)
{
    struct type_fields *type = &types[graph->nodes.items[node].type];
    uint32_t count = 0;

    if (!type->backbone_count || graph_edge_count(graph, node) > MAX_MUTUAL_EDGES)
        return false;
    for_each_edge (edge, graph, node)
        count += is_referrer(edge) && field_of(type, edge)->mutual >= type->least_backbone_edges &&
                 is_mutual(graph, node, edge);
    return count == type->backbone_count;
}

static struct field vote_on_array(const struct graph *graph, uint32_t array)
{
    struct field field = {0};

    for_each_edge (edge, graph, array) {
        if (is_referrer(edge))
            vote(graph, &field, edge);
    }
    return field;
}

/* `places` is how many edges the field could have. */
static enum rank rank_by_field(const struct graph *graph, uint32_t source, const struct edge *edge,
                               const struct field *field, uint64_t places)
{
    bool is_usual =
        types_are_alike(graph->types, graph->nodes.items[edge->target].type, field->usual_type) &&
        field->lead >= field->edges / 4;
    bool is_judged = field->edges >= LEAST_JUDGED_EDGES;
    bool owns = field->sole >= (field->edges + 1) / 2;
    bool is_sparse = field->edges < places / 4;

    if (is_judged && owns && is_usual)
        return RANK_MEMBER;
    if (is_mutual(graph, source, edge))
        return RANK_MUTUAL;
    if (is_judged && owns)
        return RANK_VARIED;
    /* A program with headers of its own, as SQLite, has no other pointers. A table full of them is
     * a likelier owner than a word here and there. */
    if (edge->kind == EDGE_INSIDE)
        return is_judged && is_usual && !is_sparse ? RANK_STRAY : RANK_INSIDE;
    if (is_sparse)
        return edge->kind == EDGE_START ? RANK_STRAY : RANK_SHARED;
    if (!is_judged)
        return RANK_VARIED;
    return is_usual || edge->kind != EDGE_START ? RANK_SHARED : RANK_STRAY;
}

static void set_rank(struct graph *graph, struct type_fields *types, struct edge *edge,
                     enum rank rank)
{
    struct node *target = &graph->nodes.items[edge->target];

    if (rank != RANK_LINK && rank != RANK_MUTUAL && rank < RANK_MIDWAY &&
        is_midway(graph, types, edge->target))
        rank = RANK_MIDWAY;
    edge->rank = rank;
    target->best_rank = MIN((enum rank)target->best_rank, rank);
}

static void rank_edges_of(struct graph *graph, struct type_fields *types, uint32_t node)
{
    struct type_fields *type = &types[graph->nodes.items[node].type];
    bool is_array = graph_is_array(graph, node);
    bool may_be_table = !is_array && graph_edge_count(graph, node) >= LEAST_TABLE_EDGES;
    struct field all = is_array ? vote_on_array(graph, node) : (struct field){0};
    uint64_t elements = graph_bytes(graph, node) / USUAL_ELEMENT_BYTES;
    /* What one object's field does is drowned among the others of its size. */
    bool is_single = graph->nodes.items[node].best_rank == RANK_GLOBAL &&
                     type->global_count <= MAX_SINGLE_OBJECTS;
    uint64_t places = is_array ? elements : type->block_count;

    for_each_edge (edge, graph, node) {
        if (!edge_holds(edge))
            continue;

        enum rank rank = rank_by_kind(graph, edge);

        if (rank == RANK_NONE) {
            rank = rank_by_field(graph, node, edge, is_array ? &all : field_of(type, edge), places);
            rank = is_single && rank == RANK_STRAY ? RANK_SHARED : rank;
            if (rank == RANK_INSIDE && may_be_table) {
                all = all.edges ? all : vote_on_array(graph, node);
                rank = MAX(rank_by_field(graph, node, edge, &all, elements), RANK_STRAY);
            }
        }
        set_rank(graph, types, edge, rank);
    }
}

static void rank_root(struct graph *graph, struct type_fields *types, struct edge *edge,
                      const struct area *area)
{
    /* The scan has ranked those that a guide knows. */
    enum rank rank = MIN(rank_by_kind(graph, edge), (enum rank)edge->rank);

    /* The C library has addresses that are no blocks', such as the end of its heap. */
    if (rank == RANK_NONE && edge->kind == EDGE_INSIDE)
        rank = area->image && module_is_runtime(area->image->code.name) ? RANK_STALE : RANK_INSIDE;
    else if (rank == RANK_NONE)
        rank = area->kind == AREA_GLOBALS ? RANK_GLOBAL : RANK_STACK;
    types[graph->nodes.items[edge->target].type].global_count += rank == RANK_GLOBAL;
    set_rank(graph, types, edge, rank);
}

void graph_rank_edges(struct graph *graph, struct effort *effort)
{
    struct type_fields *types = mem_alloc(graph->types->all.count, sizeof(*types));

    count_referrers(graph, effort);
    vote_on_fields(graph, types, effort);
    for (size_t i = 0; i < graph->types->all.count; i++)
        find_backbone(&types[i]);
    for (size_t i = 0; i < graph->roots.count; i++) {
        if (edge_holds(&graph->edges.items[i]))
            rank_root(graph, types, &graph->edges.items[i], graph->roots.items[i].area);
    }
    for (uint32_t node = 0; node < graph->nodes.count && effort_spend(effort, BLOCK_WORK); node++) {
        if (graph_edge_count(graph, node))
            rank_edges_of(graph, types, node);
    }
    for (size_t i = 0; i < graph->types->all.count; i++)
        free(types[i].fields);
    free(types);
}
