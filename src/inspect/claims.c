/* A search from all roots at once, breadth first, that takes only each block's best edges. Those
 * alone do not lead into a ring, or past a block whose owner is itself unreached. So whenever they
 * run out, it takes the best of the edges that it has passed over, and goes on. A container is one
 * step, however long its chain of nodes.
 *
 * Strict dominators would leave much with no owner, and a search from one root after another would
 * let a stale word take a whole table. */
#include "claims.h"

#include "nmtbpf/base/table.h"

/* Past these, blocks are only told apart by holder and type. */
#define MAX_WAYS (1 << 17)
/* So many edges in a row to blocks of one type make an array. */
#define LEAST_ARRAY_EDGES 16

struct step {
    uint32_t source, edge;
};

struct step_queue {
    VEC(struct step) steps;
    size_t next;
};

struct claimer {
    struct graph *graph;
    struct claims *claims;
    struct effort *effort;
    struct root_namer namer;
    struct table holders, ways; /* each gives one more than an index */
    uint64_t last_way;
    uint32_t last_group;

    VEC(uint32_t) queue, parts; /* claimed, and yet to be looked into */
    size_t next;
    /* Most edges that are passed over lead to blocks that the first search reaches anyway. */
    bool keeps_passed;
    struct step_queue passed[RANK_NONE];
};

struct claimer *claimer_create(struct graph *graph, struct claims *claims, struct effort *effort)
{
    struct claimer *claimer = mem_alloc(1, sizeof(*claimer));

    *claimer = (struct claimer){graph, claims, effort, .last_way = UINT64_MAX};
    claims->group_of = mem_alloc(graph->nodes.count + 1, sizeof(*claims->group_of));
    prefer_huge_pages(claims->group_of, graph->nodes.count * sizeof(*claims->group_of));
    return claimer;
}

void claimer_destroy(struct claimer *claimer)
{
    for (size_t rank = 0; rank < RANK_NONE; rank++)
        vec_free(&claimer->passed[rank].steps);
    vec_free(&claimer->queue);
    vec_free(&claimer->parts);
    table_release(&claimer->holders);
    table_release(&claimer->ways);
    free(claimer);
}

void claims_release(struct claims *claims)
{
    vec_free(&claims->holders);
    vec_free(&claims->groups);
    free(claims->group_of);
    claims->group_of = NULL;
}

static uint64_t way_of(const struct group *group)
{
    bool by_holder = group->parent == NO_GROUP;

    return (uint64_t)(by_holder ? group->holder : group->parent) << 32 |
           (uint64_t)group->type << 16 | group->slot << 3 | group->is_inside << 2 |
           (group->depth > MAX_CHAIN) << 1 | by_holder;
}

/* A way that repeats an earlier one of its chain is the next link of a list or a tree. */
static uint32_t find_repeated(const struct claims *claims, const struct group *group)
{
    for (uint32_t at = group->parent; at != NO_GROUP; at = claims->groups.items[at].parent) {
        const struct group *earlier = &claims->groups.items[at];

        if (earlier->parent != NO_GROUP && earlier->type == group->type &&
            earlier->slot == group->slot &&
            claims->groups.items[earlier->parent].type == claims->groups.items[group->parent].type)
            return at;
    }
    return NO_GROUP;
}

static struct group group_without_way(uint32_t holder, uint16_t type)
{
    return (struct group){holder, NO_GROUP, type, SLOT_ANY, .depth = MAX_CHAIN + 1};
}

static uint32_t group_for(struct claimer *claimer, struct group group)
{
    struct claims *claims = claimer->claims;
    uint64_t way = way_of(&group);

    if (way == claimer->last_way)
        return claimer->last_group;

    uint32_t found = (uintptr_t)table_get(&claimer->ways, way) - 1;

    if (found == NO_GROUP && group.parent != NO_GROUP) {
        found = find_repeated(claims, &group);
        if (claimer->ways.count >= MAX_WAYS || (found == NO_GROUP && group.depth > MAX_CHAIN))
            return group_for(claimer, group_without_way(group.holder, group.type));
    }
    if (found == NO_GROUP) {
        found = claims->groups.count;
        vec_push(&claims->groups, group);
    }
    table_put(&claimer->ways, way, (void *)((uintptr_t)found + 1));
    claimer->last_way = way;
    return claimer->last_group = found;
}

static uint32_t group_under_holder(struct claimer *claimer, struct holder_name name, uint32_t node,
                                   bool is_inside)
{
    uintptr_t known = (uintptr_t)table_get(&claimer->holders, (uintptr_t)name.path);

    if (!known) {
        vec_push(&claimer->claims->holders, name);
        known = claimer->claims->holders.count;
        table_put(&claimer->holders, (uintptr_t)name.path, (void *)known);
    }
    return group_for(claimer,
                     (struct group){known - 1, NO_GROUP, claimer->graph->nodes.items[node].type,
                                    SLOT_ANY, is_inside, 1, .declared = name.declared});
}

static uint16_t slot_of(const struct graph *graph, uint32_t source, const struct edge *edge)
{
    const struct node *nodes = graph->nodes.items;
    const struct guided_type *guided = graph->types->all.items[nodes[source].type].guided;

    if (guided)
        return guided->has_fields && !graph_is_array(graph, source) ? edge->slot : SLOT_ANY;

    bool follows_its_like = graph_edge_count(graph, source) >= LEAST_ARRAY_EDGES &&
                            edge > graph->edges.items + graph->first_edges.items[source] &&
                            edge[-1].kind != EDGE_NONE &&
                            nodes[edge[-1].target].type == nodes[edge->target].type;

    return follows_its_like || graph_is_array(graph, source) ? SLOT_ANY : edge->slot;
}

static uint32_t group_under_block(struct claimer *claimer, uint32_t source, const struct edge *edge)
{
    const struct graph *graph = claimer->graph;
    uint32_t parent = claimer->claims->group_of[source];
    const struct group *above = &claimer->claims->groups.items[parent];
    uint16_t type = graph->nodes.items[edge->target].type;

    if (edge->kind == EDGE_LINK &&
        (type == graph->types->all.items[above->type].annex ||
         (type == above->type &&
          edge->slot * WORD_BYTES < graph->types->all.items[type].value_offset)))
        return parent;
    return group_for(claimer,
                     (struct group){above->holder, parent, type, slot_of(graph, source, edge),
                                    edge->kind == EDGE_INSIDE, MIN(above->depth, MAX_CHAIN) + 1,
                                    .declared = {0}});
}

static void take(struct claimer *claimer, uint32_t node, uint32_t group, bool is_part)
{
    claimer->graph->nodes.items[node].fate = FATE_HELD;
    claimer->claims->group_of[node] = group;
    if (is_part)
        vec_push(&claimer->parts, node);
    else
        vec_push(&claimer->queue, node);
}

static bool is_open(const struct graph *graph, const struct edge *edge)
{
    return edge_holds(edge) && graph->nodes.items[edge->target].fate != FATE_HELD;
}

static bool is_best(const struct graph *graph, const struct edge *edge)
{
    return edge->rank == graph->nodes.items[edge->target].best_rank;
}

static void take_step(struct claimer *claimer, struct step step)
{
    const struct edge *edge = &claimer->graph->edges.items[step.edge];
    const struct root_namer *namer = &claimer->namer;

    take(claimer, edge->target,
         step.source == ROOT ? group_under_holder(claimer, namer->name(namer->context, step.edge),
                                                  edge->target, edge->kind == EDGE_INSIDE)
                             : group_under_block(claimer, step.source, edge),
         edge->kind == EDGE_LINK);
}

static void look_into(struct claimer *claimer, uint32_t node)
{
    const struct graph *graph = claimer->graph;

    for_each_edge (edge, graph, node) {
        struct step step = {node, edge - graph->edges.items};

        if (!effort_spend(claimer->effort, BLOCK_WORK) || !is_open(graph, edge))
            continue;
        if (is_best(graph, edge))
            take_step(claimer, step);
        else if (claimer->keeps_passed)
            vec_push(&claimer->passed[edge->rank].steps, step);
    }
}

static void take_best(struct claimer *claimer)
{
    while (effort_spend(claimer->effort, BLOCK_WORK)) {
        if (claimer->parts.count) {
            look_into(claimer, claimer->parts.items[--claimer->parts.count]);
        } else if (claimer->next < claimer->queue.count) {
            look_into(claimer, claimer->queue.items[claimer->next++]);
        } else {
            claimer->next = claimer->queue.count = 0;
            return;
        }
    }
}

static void take_all(struct claimer *claimer)
{
    take_best(claimer);
    for (size_t rank = 0; rank < RANK_NONE && !claimer->effort->failure;) {
        struct step_queue *passed = &claimer->passed[rank];

        if (passed->next == passed->steps.count) {
            passed->next = passed->steps.count = 0;
            rank++;
            continue;
        }

        struct step step = passed->steps.items[passed->next++];

        if (is_open(claimer->graph, &claimer->graph->edges.items[step.edge])) {
            take_step(claimer, step);
            take_best(claimer);
            rank = 0;
        }
    }
}

/* Of two that point into one list, the one with the less sought-after node has its end. */
static void queue_roots(struct claimer *claimer)
{
    const struct graph *graph = claimer->graph;

    for (unsigned referrers = 0; referrers <= MANY_REFERRERS; referrers++) {
        for (uint32_t root = 0; root < graph->roots.count; root++) {
            const struct edge *edge = &graph->edges.items[root];

            if (edge_holds(edge) && graph->nodes.items[edge->target].referrers == referrers)
                vec_push(&claimer->passed[edge->rank].steps, (struct step){ROOT, root});
        }
    }
}

void claim_from_roots(struct claimer *claimer, struct root_namer namer)
{
    const struct graph *graph = claimer->graph;

    claimer->namer = namer;
    queue_roots(claimer);
    for (size_t rank = 0; rank < RANK_NONE; rank++) {
        vec_for_each (step, &claimer->passed[rank].steps) {
            const struct edge *edge = &graph->edges.items[step->edge];

            if (is_open(graph, edge) && is_best(graph, edge) &&
                effort_spend(claimer->effort, 16 * BLOCK_WORK))
                take_step(claimer, *step);
        }
    }
    take_best(claimer);
    claimer->keeps_passed = true;
    for (uint32_t node = 0; node < graph->nodes.count && !claimer->effort->failure; node++) {
        if (graph->nodes.items[node].fate != FATE_HELD)
            continue;
        for_each_edge (edge, graph, node) {
            if (effort_spend(claimer->effort, WORD_BYTES) && is_open(graph, edge))
                vec_push(&claimer->passed[edge->rank].steps,
                         (struct step){node, edge - graph->edges.items});
        }
    }
    take_all(claimer);
}

void claim_alone(struct claimer *claimer, struct holder_name holder, uint32_t node)
{
    claimer->graph->nodes.items[node].fate = FATE_HELD;
    claimer->claims->group_of[node] = group_under_holder(claimer, holder, node, false);
}

void claim_along(struct claimer *claimer, uint32_t source, uint32_t edge, bool keeps_way)
{
    struct claims *claims = claimer->claims;
    const struct edge *way = &claimer->graph->edges.items[edge];
    struct node *node = &claimer->graph->nodes.items[way->target];
    uint32_t holder = claims->groups.items[claims->group_of[source]].holder;

    node->fate = FATE_HELD;
    claims->group_of[way->target] = keeps_way
                                        ? group_under_block(claimer, source, way)
                                        : group_for(claimer, group_without_way(holder, node->type));
}

void claim_for(struct claimer *claimer, struct holder_name holder, uint32_t node)
{
    if (claimer->graph->nodes.items[node].fate == FATE_HELD)
        return;
    take(claimer, node, group_under_holder(claimer, holder, node, false), false);
    take_all(claimer);
}
