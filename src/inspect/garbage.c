/* A ring of objects that nothing reaches is not lost if the runtime will collect it. That will,
 * unless it has counted a reference that no block which is out of reach accounts for: then someone
 * has taken one, and forgotten it. The blocks are read again, since edges do not count repeats. */
#include "objects.h"

struct census {
    const struct objects *objects;
    struct sweep sweep;
    int32_t *surplus; /* by node: the references that were counted, less those that were found */
};

#define IMMORTAL INT32_MAX

static bool is_unheld(const struct graph *graph, uint32_t node)
{
    return node != NO_BLOCK && graph->nodes.items[node].fate != FATE_HELD;
}

static void add_surplus(struct census *census, uint32_t node, int64_t change)
{
    int32_t *surplus = &census->surplus[node];

    if (*surplus != IMMORTAL)
        *surplus = MAX(MIN(*surplus + change, IMMORTAL - 1), -IMMORTAL);
}

static void count_words(struct census *census, uint32_t source, const struct piece *piece)
{
    const struct graph *graph = census->objects->graph;

    for (size_t i = 0; i < piece->count; i++) {
        struct used_block block = block_index_is_near(graph->early, piece->words[i])
                                      ? block_index_find(graph->early, piece->words[i])
                                      : (struct used_block){.number = NO_BLOCK};

        if (!is_unheld(graph, block.number))
            continue;
        if (graph_shape(graph, block.number) == SHAPE_OBJECT
                ? align_down(piece->words[i] - block.address, WORD_BYTES) ==
                      graph_guided(graph, block.number)->object_offset
                : block.number != source)
            add_surplus(census, block.number, -1);
    }
}

/* A block that is no object needs one pointer, and a husk none. */
static void count_block(struct census *census, const struct used_block *block)
{
    const struct graph *graph = census->objects->graph;
    const struct guided_type *type = graph_guided(graph, block->number);
    struct sweep_range range = range_of_block(block);
    struct guided_block guided = {0};
    struct piece piece;

    if (graph_shape(graph, block->number) != SHAPE_OBJECT)
        add_surplus(census, block->number, !type || !type->is_husk);
    while (sweep_next(&census->sweep, &range, &piece)) {
        if (objects_mask(census->objects, block, &piece, &range, &guided) && guided.type &&
            piece.address == block->address) {
            if (guided.type->is_husk)
                return;
            if (guided.references == REFERENCES_IMMORTAL)
                census->surplus[block->number] = IMMORTAL;
            add_surplus(census, block->number, guided.references);
        }
        count_words(census, block->number, &piece);
    }
}

static void mark_from(struct graph *graph, uint32_t node)
{
    VEC(uint32_t) stack = {0};

    for (graph->nodes.items[node].is_marked = true;; node = stack.items[--stack.count]) {
        for_each_edge (edge, graph, node) {
            if (edge->kind < EDGE_STALE && is_unheld(graph, edge->target) &&
                !graph->nodes.items[edge->target].is_marked) {
                graph->nodes.items[edge->target].is_marked = true;
                vec_push(&stack, edge->target);
            }
        }
        if (!stack.count)
            break;
    }
    vec_free(&stack);
}

/* What has a reference from elsewhere outlives any garbage that points to it. */
static void doubt_edges_to_marked(struct graph *graph, uint32_t node)
{
    for_each_edge (edge, graph, node) {
        if (edge_holds(edge) && is_unheld(graph, edge->target) &&
            graph->nodes.items[edge->target].is_marked)
            edge->kind = EDGE_DOUBTFUL;
    }
}

static struct holder_name holder_named(struct naming naming, const char *name)
{
    return (struct holder_name){pool_intern(naming.paths, name), .kind = HOLDER_MANAGED};
}

void objects_claim_garbage(const struct objects *objects, struct naming naming)
{
    struct graph *graph = objects->graph;
    uint32_t count = graph->early->blocks.count;
    AUTO_FREE int32_t *surplus = mem_alloc(count + 1, sizeof(*surplus));
    struct census census = {
        objects, sweep_begin(graph->types->images->host.target, objects->effort), surplus};
    struct holder_name garbage = holder_named(naming, objects->guide->garbage_holder);
    struct holder_name immortal = holder_named(naming, objects->guide->immortal_holder);
    struct used_block block;

    vec_for_each (node, &graph->nodes)
        node->is_marked = false;
    for_each_block (block, graph->early) {
        if (is_unheld(graph, block.number))
            count_block(&census, &block);
    }
    sweep_release(&census.sweep);
    for (uint32_t node = 0; node < count; node++) {
        if (surplus[node] == IMMORTAL)
            claim_for(naming.claimer, immortal, node);
    }
    for (uint32_t node = 0; node < count && effort_spend(objects->effort, WORD_BYTES); node++) {
        if (surplus[node] > 0 && is_unheld(graph, node) && !graph->nodes.items[node].is_marked)
            mark_from(graph, node);
    }
    for (uint32_t node = 0; node < graph->nodes.count && effort_spend(objects->effort, WORD_BYTES);
         node++) {
        if (is_unheld(graph, node) && !graph->nodes.items[node].is_marked)
            doubt_edges_to_marked(graph, node);
    }
    for (uint32_t node = 0; node < count && effort_spend(objects->effort, WORD_BYTES); node++) {
        const struct guided_type *type = graph_guided(graph, node);

        if (type && (type->is_collected || type->is_husk) && !graph->nodes.items[node].is_marked &&
            graph_shape(graph, node) != SHAPE_ANNEX)
            claim_for(naming.claimer, garbage, node);
    }
}
