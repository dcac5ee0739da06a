#include "summary.h"

#include "lost.h"
#include "objects.h"

static void add_new(struct tally *by_type, struct tally *by_group, const struct graph *graph,
                    const struct claims *claims, uint32_t node)
{
    int64_t bytes = (int64_t)graph_bytes(graph, node);

    by_type[graph->nodes.items[node].type].new_bytes += bytes;
    if (graph->nodes.items[node].fate == FATE_HELD)
        by_group[claims->group_of[node]].new_bytes += bytes;
}

void summarise_held(const struct list_maker *maker, struct holdings holdings,
                    struct object_summary *objects)
{
    const struct graph *graph = maker->graph;
    const struct claims *claims = holdings.claims;
    AUTO_FREE struct tally *by_type = mem_alloc(graph->types->all.count, sizeof(*by_type));
    AUTO_FREE struct tally *by_group = mem_alloc(claims->groups.count + 1, sizeof(*by_group));
    AUTO_FREE uint8_t *is_new = mem_alloc(graph->nodes.count / 8 + 1, 1);
    struct used_block block;

    for_each_block (block, graph->early) {
        const struct node *node = &graph->nodes.items[block.number];

        tally_add_node(&by_type[node->type], graph, block.number);
        if (node->fate == FATE_HELD)
            tally_add_node(&by_group[claims->group_of[block.number]], graph, block.number);
        /* What no malloc made is no part of the malloc bytes from before the attach. */
        if (!block.span->heap->kind->allocator)
            add_new(by_type, by_group, graph, claims, block.number);
        if (!effort_spend(holdings.images->effort, BLOCK_WORK))
            return;
    }
    /* Blocks are listed after the walk, so several may lie where it saw one. */
    vec_for_each (made, holdings.made) {
        if (!(is_new[made->node / 8] & 1 << made->node % 8))
            add_new(by_type, by_group, graph, claims, made->node);
        is_new[made->node / 8] |= 1 << made->node % 8;
    }
    for (size_t type = 0; type < graph->types->all.count; type++) {
        objects->count += by_type[type].count;
        objects->bytes += by_type[type].bytes;
        if (graph->types->all.items[type].shape != SHAPE_UNTYPED)
            objects->typed_bytes += by_type[type].bytes;
    }
    objects->types = list_types(maker, by_type);
    holdings.tallies = by_group;
    list_holders(maker, &holdings, objects);
}

struct lost_sums {
    const struct graph *graph;
    struct tally *by_type, *by_leader;
    struct unreachable_objects all;
};

static void add_lost(void *context, uint32_t node, uint32_t leader)
{
    struct lost_sums *sums = context;
    const struct graph *graph = sums->graph;
    struct tally *structures = &sums->by_leader[graph->nodes.items[leader].type];
    int64_t bytes = (int64_t)graph_bytes(graph, node);

    tally_add_node(&sums->by_type[graph->nodes.items[node].type], graph, node);
    sums->all.count += graph_shape(graph, node) != SHAPE_ANNEX;
    sums->all.bytes += bytes;
    if (node == leader) {
        tally_add_node(structures, graph, node);
        sums->all.root_count += graph_shape(graph, node) != SHAPE_ANNEX;
        sums->all.root_bytes += bytes;
    } else {
        structures->bytes += bytes;
    }
}

static void find_lost_makers(const struct lost_sums *sums, const made_blocks *made)
{
    struct table votes = {0};

    vec_for_each (block, made) {
        const struct node *node = &sums->graph->nodes.items[block->node];

        if (node->fate == FATE_SUSPECT)
            vote_for_maker(&votes, &sums->by_type[node->type], block->site_id);
        if (node->fate == FATE_SUSPECT && node->is_leader)
            vote_for_maker(&votes, &sums->by_leader[node->type], block->site_id);
    }
    table_release(&votes);
}

struct unreachable_objects summarise_lost(const struct list_maker *maker, struct graph *graph,
                                          const made_blocks *made, const char *doubt)
{
    AUTO_FREE struct tally *by_type = mem_alloc(graph->types->all.count, sizeof(*by_type));
    AUTO_FREE struct tally *by_leader = mem_alloc(graph->types->all.count, sizeof(*by_leader));
    struct lost_sums sums = {graph, by_type, .by_leader = by_leader};
    struct list_maker ageless = *maker;

    ageless.knows_ages = false;
    graph_visit_lost(graph, add_lost, &sums);
    find_lost_makers(&sums, made);
    sums.all.types = list_types(&ageless, by_type);
    ageless.object_hint = graph->objects ? graph->objects->guide->lost_hint : NULL;
    sums.all.roots = list_types(&ageless, by_leader);
    for (uint32_t node = 0; node < graph->nodes.count; node++) {
        if (graph->nodes.items[node].fate == FATE_UNCERTAIN) {
            sums.all.uncertain_count++;
            sums.all.uncertain_bytes += (int64_t)graph_bytes(graph, node);
        }
    }
    sums.all.note = sums.all.uncertain_count ? doubt : NULL;
    return sums.all;
}

lost_site_list summarise_lost_sites(const struct graph *graph, const made_blocks *made)
{
    lost_site_list sites = {0};
    struct table numbers = {0}; /* from 1 */

    vec_for_each (block, made) {
        if (graph->nodes.items[block->node].fate != FATE_SUSPECT)
            continue;
        if (!table_get(&numbers, block->site_id)) {
            vec_push(&sites, (struct lost_site){.id = block->site_id});
            table_put(&numbers, block->site_id, (void *)sites.count);
        }

        struct lost_site *site = &sites.items[(size_t)table_get(&numbers, block->site_id) - 1];

        site->count++;
        site->bytes += (int64_t)(graph_bytes(graph, block->node) - block->unasked_bytes);
    }
    table_release(&numbers);
    return sites;
}
