#include "lost.h"

typedef VEC(uint32_t) node_stack;

void graph_spread(struct graph *graph, uint32_t node, enum fate fate)
{
    struct node *nodes = graph->nodes.items;
    node_stack stack = {0};

    if (nodes[node].fate >= fate)
        return;
    for (nodes[node].fate = fate;; node = stack.items[--stack.count]) {
        for_each_edge (edge, graph, node) {
            if (edge_holds(edge) && nodes[edge->target].fate < fate) {
                nodes[edge->target].fate = fate;
                vec_push(&stack, edge->target);
            }
        }
        if (!stack.count)
            break;
    }
    vec_free(&stack);
}

void graph_doubt_suspects(struct graph *graph)
{
    vec_for_each (node, &graph->nodes)
        node->fate = MAX((enum fate)node->fate, FATE_UNCERTAIN);
}

static void doubt_targets(struct graph *graph, size_t first, size_t end)
{
    for (const struct edge *edge = graph->edges.items + first; first < end; first++, edge++) {
        if (edge->kind == EDGE_DOUBTFUL)
            graph_spread(graph, edge->target, FATE_UNCERTAIN);
    }
}

/* Later passes need the memory, for walks of their own. */
static void drop_held_edges(struct graph *graph)
{
    uint32_t *first = graph->first_edges.items, kept = 0;

    for (uint32_t node = 0, from = first[0]; node < graph->nodes.count; node++) {
        uint32_t to = first[node + 1];

        for (first[node] = kept; graph->nodes.items[node].fate < FATE_CLEARED && from < to; from++)
            graph->edges.items[kept++] = graph->edges.items[from];
        from = to;
    }
    first[graph->nodes.count] = kept;
    graph->edges.items = mem_resize(graph->edges.items, kept + 1, sizeof(struct edge));
    graph->edges.capacity = (graph->edges.count = kept) + 1;
    vec_free(&graph->roots);
}

bool graph_sift_suspects(struct graph *graph)
{
    const uint32_t *first = graph->first_edges.items;
    bool any = false;

    for (uint32_t node = 0; node < graph->nodes.count; node++) {
        if (graph_is_late(graph, node) || !graph->nodes.items[node].is_seen)
            graph_spread(graph, node, FATE_CLEARED);
    }
    doubt_targets(graph, 0, graph->roots.count);
    for (uint32_t node = 0; node < graph->nodes.count; node++) {
        if (graph->nodes.items[node].fate >= FATE_CLEARED)
            doubt_targets(graph, first[node], first[node + 1]);
    }
    drop_held_edges(graph);
    vec_for_each (node, &graph->nodes)
        any |= node->fate == FATE_SUSPECT;
    return any;
}

/* Marks and visits the suspects that the leader reaches and that have no mark yet. Any other leader
 * that it meets ceases to be one. */
static void gather(struct graph *graph, uint32_t leader, node_stack *stack,
                   void (*visit)(void *context, uint32_t node, uint32_t leader), void *context)
{
    struct node *nodes = graph->nodes.items;

    nodes[leader].is_marked = true;
    for (uint32_t node = leader;; node = stack->items[--stack->count]) {
        if (visit)
            visit(context, node, leader);
        for_each_edge (edge, graph, node) {
            struct node *target = edge_holds(edge) ? &nodes[edge->target] : NULL;

            if (!target || target->fate != FATE_SUSPECT || edge->target == leader)
                continue;
            target->is_leader = false;
            if (!target->is_marked)
                vec_push(stack, edge->target);
            target->is_marked = true;
        }
        if (!stack->count)
            return;
    }
}

static void drop_marks(struct graph *graph)
{
    vec_for_each (node, &graph->nodes)
        node->is_marked = false;
}

void graph_find_leaders(struct graph *graph)
{
    graph_visit_lost(graph, NULL, NULL);
}

/* No suspect that the first round starts from is reached by an earlier one. So the second round,
 * which goes backwards, meets each that is no leader before it comes to it. */
void graph_visit_lost(struct graph *graph,
                      void (*visit)(void *context, uint32_t node, uint32_t leader), void *context)
{
    struct node *nodes = graph->nodes.items;
    node_stack stack = {0};

    drop_marks(graph);
    for (uint32_t node = 0; node < graph->nodes.count; node++) {
        nodes[node].is_leader = nodes[node].fate == FATE_SUSPECT && !nodes[node].is_marked;
        if (nodes[node].is_leader)
            gather(graph, node, &stack, NULL, NULL);
    }
    drop_marks(graph);
    for (uint32_t node = graph->nodes.count; node-- > 0;) {
        if (nodes[node].is_leader)
            gather(graph, node, &stack, visit, context);
    }
    vec_free(&stack);
}
