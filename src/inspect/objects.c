#include "objects.h"

/* A buffer may be aligned to a cache line within its block. */
#define MAX_ANNEX_LANDING 8

struct objects *objects_create(struct graph *graph, const struct images *images)
{
    vec_for_each (guide, &images->guides) {
        if (guide->ops->objects) {
            struct objects *objects = mem_alloc(1, sizeof(*objects));

            *objects =
                (struct objects){guide->ops->objects, guide->self, graph, .effort = images->effort};
            return objects;
        }
    }
    return NULL;
}

void objects_destroy(struct objects *objects)
{
    if (!objects)
        return;
    vec_free(&objects->landings);
    vec_free(&objects->arrays);
    free(objects);
}

static struct used_block find_block(const struct graph *graph, uint64_t address)
{
    struct used_block block = block_index_find(graph->early, address);

    if (block.number == NO_BLOCK && graph->late) {
        struct used_block late = block_index_find(graph->late, address);

        if (late.number != NO_BLOCK) {
            late.number += graph->early->blocks.count;
            return late;
        }
    }
    return block;
}

uint32_t objects_find(const struct objects *objects, uint64_t address)
{
    struct used_block block = find_block(objects->graph, address);

    return block.number != NO_BLOCK && graph_shape(objects->graph, block.number) == SHAPE_OBJECT &&
                   address - block.address ==
                       graph_guided(objects->graph, block.number)->object_offset
               ? block.number
               : NO_BLOCK;
}

uint64_t objects_address(const struct objects *objects, uint32_t node)
{
    const struct graph *graph = objects->graph;
    struct used_block block = graph_is_late(graph, node)
                                  ? block_index_get(graph->late, node - graph->early->blocks.count)
                                  : block_index_get(graph->early, node);

    return block.address + graph_guided(graph, node)->object_offset;
}

static bool has_room(const void *context, uint64_t address, uint64_t bytes)
{
    const struct objects *objects = context;
    struct used_block block = find_block(objects->graph, address);
    uint64_t offset = address - block.address;
    bool has = block.number == NO_BLOCK
                   ? images_at(objects->graph->types->images, address) != NULL
                   : offset <= MAX_ANNEX_LANDING * WORD_BYTES && offset + bytes <= block.usable;

    return has && effort_spend(objects->effort, 64 * BLOCK_WORK);
}

static bool describe(const struct objects *objects, const struct used_block *block,
                     const struct piece *piece, struct guided_block *out)
{
    struct block_view view = {block->address, block->usable, piece->words,
                              piece->count,   has_room,      objects};

    out->type = NULL;
    out->ignored = out->numbers_apart = out->array_count = 0;
    return objects->guide->describe(objects->self, &view, out);
}

/* The piece lies in the sweep's own window, and no other block's has these words. */
bool objects_mask_piece(const struct objects *objects, const struct used_block *block,
                        struct piece *piece, struct sweep_range *range, struct guided_block *known)
{
    uint64_t *words = (uint64_t *)piece->words, first = piece->address - block->address;

    if (!first)
        known->address = describe(objects, block, piece, known) ? block->address : 0;
    if (known->address != block->address)
        return false;
    range->end = block->address + align_down(MIN(known->end, block->usable), WORD_BYTES);
    piece->count =
        MIN(piece->count, (MAX(range->end, piece->address) - piece->address) / WORD_BYTES);
    for (uint64_t bits = first ? 0 : known->ignored;
         bits && (size_t)__builtin_ctzll(bits) < piece->count; bits &= bits - 1)
        words[__builtin_ctzll(bits)] = 0;

    uint64_t apart = known->numbers_apart, at = apart ? known->numbers_from : UINT64_MAX;

    if (at < first)
        at += (first - at + apart - 1) / apart * apart;
    for (; at < first + piece->count * WORD_BYTES; at += apart)
        words[(at - first) / WORD_BYTES] = 0;
    return true;
}

uint16_t objects_add(struct objects *objects, const struct used_block *block,
                     const struct guided_block *guided, size_t first_edge)
{
    struct graph *graph = objects->graph;
    struct guided_type *type = guided->type;

    if (!type)
        return TYPE_OTHER;
    if (!type->number)
        type->number = types_of_guided(graph->types, type);
    for (size_t i = 0; i < guided->array_count && type->number != TYPE_OTHER; i++) {
        const struct guided_array *array = &guided->arrays[i];
        uint16_t slot = slot_at(array->offset, block->usable);
        size_t edge = first_edge;

        while (edge < graph->edges.count && graph->edges.items[edge].slot < slot)
            edge++;
        if (edge < graph->edges.count && graph->edges.items[edge].slot == slot)
            vec_push(&objects->arrays,
                     (struct owned_array){edge, MIN(array->to / WORD_BYTES, UINT32_MAX),
                                          MIN(array->from / WORD_BYTES, UINT8_MAX),
                                          array->has_pairs, array->is_chained, type->number});
    }
    return type->number;
}

static struct landing landing_of(const struct objects *objects, const struct edge *edge)
{
    return objects->landings.items[edge - objects->graph->edges.items];
}

static uint64_t offset_of(const struct objects *objects, const struct edge *edge)
{
    return (uint64_t)landing_of(objects, edge).word * WORD_BYTES;
}

static bool is_to_object(const struct graph *graph, const struct edge *edge)
{
    return edge->kind != EDGE_NONE && graph_shape(graph, edge->target) == SHAPE_OBJECT;
}

static void judge_edge_to_object(const struct objects *objects, struct edge *edge)
{
    uint64_t offset = offset_of(objects, edge);
    uint64_t start = graph_guided(objects->graph, edge->target)->object_offset;

    if (objects_is_in_header(objects->graph, edge->target, offset))
        edge->kind = EDGE_NONE;
    else if (edge->kind < EDGE_STALE)
        edge->kind = offset == start ? EDGE_START : EDGE_INSIDE;
}

/* The parts of a list that is made of blocks point to each other. */
static void adopt(struct graph *graph, uint32_t node, uint16_t annex)
{
    uint16_t type = graph->nodes.items[node].type;

    for (uint32_t next = node; next != NO_BLOCK;) {
        graph->nodes.items[node = next].type = annex;
        next = NO_BLOCK;
        for_each_edge (edge, graph, node) {
            if (edge->kind == EDGE_START && graph_shape(graph, edge->target) == SHAPE_UNTYPED &&
                types_are_alike(graph->types, type, graph->nodes.items[edge->target].type) &&
                !graph_is_array(graph, edge->target) &&
                graph_has_edge(graph, edge->target, node, SLOTS)) {
                edge->kind = EDGE_LINK;
                next = edge->target;
                break;
            }
        }
    }
}

/* A slot of a large array may be partly in use. Returns the edge to the next of a chain, or NULL.
 */
static struct edge *link_elements(const struct objects *objects, const struct edge *way,
                                  const struct owned_array *array)
{
    const struct graph *graph = objects->graph;
    uint64_t bytes = graph_bytes(graph, way->target), start = offset_of(objects, way);
    uint64_t from = start + (uint64_t)array->from * WORD_BYTES;
    uint64_t to = start + (uint64_t)array->to * WORD_BYTES;
    unsigned first = slot_at(MIN(from, bytes), bytes),
             end = to < bytes ? slot_at(to, bytes) : SLOTS;
    struct edge *next = NULL;

    for_each_edge (edge, graph, way->target) {
        if (edge->kind == EDGE_NONE)
            continue;

        bool is_reference =
            is_to_object(graph, edge) && edge->slot >= first &&
            offset_of(objects, edge) == graph_guided(graph, edge->target)->object_offset;

        if (array->has_pairs && landing_of(objects, edge).is_from_odd_word)
            edge->kind = EDGE_NONE;
        else if (is_reference && edge->slot < end)
            edge->kind = EDGE_LINK;
        else if (is_reference && edge->slot == end && bytes > SLOTS * WORD_BYTES)
            edge->kind = EDGE_START;
        else
            edge->kind = EDGE_DOUBTFUL;
        if (array->is_chained && edge->slot == slot_at(to - WORD_BYTES, bytes))
            next = edge;
    }
    return next;
}

static void link_array(const struct objects *objects, struct owned_array array)
{
    struct graph *graph = objects->graph;

    for (struct edge *way = &graph->edges.items[array.edge];
         way && way->kind != EDGE_NONE && !is_to_object(graph, way) &&
         effort_spend(objects->effort, BLOCK_WORK);
         array.from = 0) {
        way->kind = EDGE_LINK;
        if (graph_shape(graph, way->target) == SHAPE_ANNEX)
            return;
        graph->nodes.items[way->target].type = types_of_annex(graph->types, array.owner_type);
        if (graph_shape(graph, way->target) != SHAPE_ANNEX)
            return;
        way = link_elements(objects, way, &array);
    }
}

static void link_object(const struct objects *objects, uint32_t node)
{
    struct graph *graph = objects->graph;
    const struct guided_type *type = graph_guided(graph, node);
    uint64_t usable = graph_bytes(graph, node);
    unsigned class_slot = usable <= SLOTS * WORD_BYTES ? type->class_offset / WORD_BYTES : SLOTS;
    unsigned end = type->sure_bytes < usable ? slot_at(type->sure_bytes, usable) : SLOTS;

    for_each_edge (edge, graph, node) {
        bool is_sure = edge->slot < end && edge->slot != class_slot;

        if (is_to_object(graph, edge)) {
            if (edge->kind == EDGE_INSIDE)
                edge->kind = EDGE_STALE;
            else if (edge->kind == EDGE_START && is_sure)
                edge->kind = EDGE_LINK;
        } else if (is_sure && edge->kind <= EDGE_INSIDE &&
                   offset_of(objects, edge) <= MAX_ANNEX_LANDING * WORD_BYTES &&
                   graph_shape(graph, edge->target) == SHAPE_UNTYPED &&
                   !graph_guided(graph, edge->target)) {
            edge->kind = EDGE_LINK;
            adopt(graph, edge->target, types_of_annex(graph->types, graph->nodes.items[node].type));
        }
    }
}

/* The block might be no husk, so what it points to is not called lost. */
static void doubt_husk(const struct graph *graph, uint32_t node)
{
    for_each_edge (edge, graph, node) {
        const struct guided_type *next =
            edge_holds(edge) ? graph_guided(graph, edge->target) : NULL;

        if (next && next->is_husk)
            edge->kind = EDGE_START;
        else if (edge_holds(edge))
            edge->kind = EDGE_DOUBTFUL;
    }
}

/* An object is kept by references alone, and its annexes by the object. Any other word that leads
 * to either is left from an earlier block at that address. */
static void doubt_old_word(const struct graph *graph, struct edge *edge)
{
    if (!edge_holds(edge) || edge->kind == EDGE_LINK)
        return;

    enum shape shape = graph_shape(graph, edge->target);

    if (shape == SHAPE_ANNEX || (shape == SHAPE_OBJECT && edge->kind != EDGE_START))
        edge->kind = EDGE_DOUBTFUL;
}

void objects_link(struct objects *objects)
{
    struct graph *graph = objects->graph;

    vec_for_each (edge, &graph->edges) {
        if (effort_spend(objects->effort, WORD_BYTES) && is_to_object(graph, edge))
            judge_edge_to_object(objects, edge);
    }
    vec_for_each (array, &objects->arrays)
        link_array(objects, *array);
    for (uint32_t node = 0; node < graph->nodes.count && effort_spend(objects->effort, BLOCK_WORK);
         node++) {
        const struct guided_type *type = graph_guided(graph, node);

        if (type && type->is_husk)
            doubt_husk(graph, node);
        else if (graph_shape(graph, node) == SHAPE_OBJECT)
            link_object(objects, node);
    }
    vec_for_each (edge, &graph->edges) {
        if (effort_spend(objects->effort, WORD_BYTES))
            doubt_old_word(graph, edge);
    }
    vec_free(&objects->landings);
    vec_free(&objects->arrays);
}
