/* The index of blocks, and who is given each block, on made heaps and graphs. */
#include "../../src/inspect/claims.h"
#include "../../src/inspect/lost.h"
#include "../../src/inspect/patterns.h"
#include "../../src/inspect/streak.h"
#include "unit.h"

#define BASE 0x7f0000000000ULL
#define MAX_NODES 4096
#define MAX_ROOTS 16

static const struct heap_kind slab_kind = {.name = "slabs"};
static const struct heap_walk_options no_pace;

static struct heap_set *set_of_regions(struct heap_region *regions, size_t count)
{
    struct heap_set *set = heap_set_create();

    vec_push(&set->heaps,
             (struct heap_summary){.kind = &slab_kind, .regions = regions, .region_count = count});
    return set;
}

static size_t fill_region(uint64_t *seed, struct heap_region *region, struct heap_block *blocks)
{
    static const uint64_t largest[] = {64, 5000, 200 << 20};
    uint64_t at = region->start + 8 * random_below(seed, 2000),
             most = largest[random_below(seed, 3)];
    size_t count = random_below(seed, 200);

    for (size_t i = 0; i < count; i++) {
        blocks[i] = (struct heap_block){at, 8 + 8 * random_below(seed, (i % 50 ? 64 : most) / 8),
                                        !random_below(seed, 4)};
        at += blocks[i].size + 8 * random_below(seed, 3);
    }
    region->page_count = (at - region->start) / HEAP_PAGE_BYTES + 1;
    region->blocks = blocks;
    return region->block_count = count;
}

static void assert_found(const struct block_index *index, const struct heap_block *blocks,
                         size_t count, uint64_t address)
{
    uint32_t number = 0, expected = NO_BLOCK;

    for (size_t i = 0; i < count; number += !blocks[i++].is_free) {
        if (!blocks[i].is_free && address - blocks[i].address < blocks[i].size)
            expected = number;
    }
    assert_int_equal(block_index_find(index, address).number, expected);
}

static void test_the_index_agrees_with_a_search_of_the_list(void **state)
{
    (void)state;
    for (uint64_t seed = 1, round = 0; round < 40; round++) {
        struct heap_block blocks[3 * 200];
        struct heap_region regions[3] = {{.start = BASE}};
        AUTO_FREE struct block_index *index = mem_alloc(1, sizeof(*index));
        struct used_block block;
        size_t count = 0, next = 0;

        for (size_t i = 0; i < 3; i++) {
            if (i)
                regions[i].start = regions[i - 1].start +
                                   (regions[i - 1].page_count + random_below(&seed, 2)) * 4096;
            count += fill_region(&seed, &regions[i], blocks + count);
        }

        struct heap_set *set = set_of_regions(regions, 3);

        block_index_fill(index, set, NULL, NULL);
        for_each_block (block, index) {
            while (blocks[next].is_free)
                next++;
            assert_int_equal(block.address, blocks[next].address);
            assert_int_equal(block.usable, blocks[next++].size);
            assert_int_equal(block_index_get(index, block.number).address, block.address);
            assert_true(block_index_is_near(index, block.address));
        }
        for (size_t i = 0; i < count; i++) {
            assert_found(index, blocks, count, blocks[i].address - 1);
            assert_found(index, blocks, count,
                         blocks[i].address + random_below(&seed, blocks[i].size));
            assert_found(index, blocks, count, blocks[i].address + blocks[i].size);
        }
        block_index_release(index);
        heap_set_release(set);
    }
}

/* Each block has up to eight words, which are given as one more than a node. */
struct world {
    uint32_t words[MAX_NODES][8], roots[MAX_ROOTS], bytes[MAX_NODES], count;
    struct graph graph;
    struct claims claims;
};

static const char paths[MAX_ROOTS];
static const struct area globals = {.kind = AREA_GLOBALS};

static uint32_t add(struct world *world, uint32_t bytes)
{
    world->bytes[world->count] = bytes;
    return world->count++;
}

static struct holder_name name_root(void *graph, uint32_t root)
{
    return (struct holder_name){.path = &paths[((struct graph *)graph)->roots.items[root].address]};
}

static void add_edge(struct graph *graph, uint32_t word, unsigned slot)
{
    if (word)
        vec_push(&graph->edges, (struct edge){word - 1, slot, EDGE_START, RANK_NONE});
}

static void judge(struct world *world)
{
    struct graph *graph = &world->graph;
    struct effort effort = {.caller = &no_pace, .most_bytes = INT64_MAX};

    graph->early = mem_alloc(1, sizeof(*graph->early));
    graph->types = types_create(NULL);
    for (uint64_t root = 0; root < MAX_ROOTS; root++) {
        add_edge(graph, world->roots[root], 0);
        if (world->roots[root])
            vec_push(&graph->roots, (struct root){root, &globals});
    }
    for (uint32_t node = 0; node < world->count; node++) {
        vec_push(&graph->early->blocks, (struct packed_block){0, world->bytes[node] / 8});
        vec_push(&graph->nodes, (struct node){types_of_size(graph->types, world->bytes[node]),
                                              .best_rank = RANK_NONE, .is_seen = true});
        vec_push(&graph->first_edges, graph->edges.count);
        for (unsigned slot = 0; slot < 8; slot++)
            add_edge(graph, world->words[node][slot], slot);
    }
    vec_push(&graph->first_edges, graph->edges.count);
    graph_rank_edges(graph, &effort);

    struct claimer *claimer = claimer_create(graph, &world->claims, &effort);

    claim_from_roots(claimer, (struct root_namer){.context = graph, .name = name_root});
    claimer_destroy(claimer);
}

static long holder_of(const struct world *world, uint32_t node)
{
    const struct claims *claims = &world->claims;

    if (world->graph.nodes.items[node].fate != FATE_HELD)
        return -1;
    return claims->holders.items[claims->groups.items[claims->group_of[node]].holder].path - paths;
}

static void destroy(struct world *world)
{
    struct graph *graph = &world->graph;

    claims_release(&world->claims);
    block_index_release(graph->early);
    free(graph->early);
    types_destroy(graph->types);
    vec_free(&graph->nodes);
    vec_free(&graph->edges);
    vec_free(&graph->first_edges);
    vec_free(&graph->roots);
    free(world);
}

/* Returns its first node. */
static uint32_t add_list(struct world *world, uint32_t count, uint32_t bytes, bool is_double)
{
    uint32_t first = world->count;

    for (uint32_t i = 0; i < count; i++) {
        uint32_t node = add(world, bytes);

        world->words[node][0] = i + 1 < count ? node + 2 : 0;
        world->words[node][1] = i && is_double ? node : 0;
    }
    return first;
}

static void test_stale_words_and_cursors_take_nothing_from_a_list(void **state)
{
    (void)state;
    for (uint64_t seed = 1, round = 0; round < 100; round++) {
        struct world *world = mem_alloc(1, sizeof(*world));
        uint32_t owned = add_list(world, 300, 64, round % 2),
                 others = add_list(world, 300, 128, false);

        world->roots[0] = owned + 2 + random_below(&seed, 298);
        world->roots[1] = others + 1;
        world->roots[2] = owned + 1;
        for (int i = 0; i < 40; i++)
            world->words[others + random_below(&seed, 300)][2 + random_below(&seed, 6)] =
                owned + 1 + random_below(&seed, 300);
        judge(world);
        for (uint32_t node = 0; node < world->count; node++)
            assert_int_equal(holder_of(world, node), node < others ? 2 : 1);
        destroy(world);
    }
}

static void reach(const struct world *world, uint32_t word, bool *reached)
{
    if (!word || reached[word - 1])
        return;
    reached[word - 1] = true;
    for (unsigned slot = 0; slot < 8; slot++)
        reach(world, world->words[word - 1][slot], reached);
}

static void count_visit(void *visits, uint32_t node, uint32_t leader)
{
    (void)leader;
    ((unsigned *)visits)[node]++;
}

static void test_each_block_is_held_or_lost_once_and_no_leader_reaches_another(void **state)
{
    (void)state;
    for (uint64_t seed = 1, round = 0; round < 200; round++) {
        struct world *world = mem_alloc(1, sizeof(*world));
        bool reached[200] = {0};
        unsigned visits[200] = {0};

        while (world->count < 200)
            add(world, 64 + 32 * random_below(&seed, 3));
        for (uint64_t edges = random_below(&seed, 500); edges--;) {
            uint32_t source = random_below(&seed, 200), step = 1 + random_below(&seed, 199);

            world->words[source][random_below(&seed, 8)] = 1 + (source + step) % 200;
        }
        for (size_t root = 0; root < 3; root++)
            reach(world, world->roots[root] = 1 + random_below(&seed, 200), reached);
        judge(world);
        graph_sift_suspects(&world->graph);
        graph_visit_lost(&world->graph, count_visit, visits);
        for (uint32_t node = 0; node < 200; node++) {
            bool from_leader[200] = {0};

            assert_int_equal(holder_of(world, node) >= 0, reached[node]);
            assert_int_equal(visits[node], !reached[node]);
            reach(world, world->graph.nodes.items[node].is_leader ? node + 1 : 0, from_leader);
            for (uint32_t other = 0; other < 200; other++)
                assert_false(other != node && from_leader[other] &&
                             world->graph.nodes.items[other].is_leader);
        }
        destroy(world);
    }
}

/* How many are called lost, of which `lost` are, if each other escapes a pass one time in four. */
static uint32_t run_passes(uint64_t *seed, uint32_t lost, uint32_t moving, bool threads_change)
{
    struct streak streak = {.leaders = lost + moving};

    for (int pass = 0; pass < 32; pass++) {
        for (uint32_t i = moving; i > 0; i--)
            moving -= random_below(seed, 4) > 0;
        streak_add_pass(&streak, lost + moving, true, false);
        if (streak_is_settled(&streak, threads_change))
            return lost + moving;
    }
    return 0;
}

static void test_moving_pointers_are_hardly_ever_called_lost(void **state)
{
    uint64_t seed = 1;
    unsigned false_runs = 0;

    (void)state;
    for (int run = 0; run < 1000; run++)
        false_runs += run_passes(&seed, 0, 1 + random_below(&seed, 3000), false) > 0;
    assert_in_range(false_runs, 0, 2);
    assert_int_equal(run_passes(&seed, 3, 3000, false), 3);
    assert_in_range(run_passes(&seed, 5000, 20000, true), 5000, 5050);
    assert_int_equal(run_passes(&seed, 50, 0, true), 0);
}

static void test_a_chain_that_crumbles_keeps_its_leader_unsettled(void **state)
{
    struct streak few = {.leaders = 1}, many = {.leaders = 5000};

    (void)state;
    for (int pass = 0; pass < 32; pass++) {
        streak_add_pass(&few, 1, true, true);
        streak_add_pass(&many, 5000, true, true);
    }
    assert_false(streak_is_settled(&few, false));
    assert_true(streak_is_settled(&many, false));
}

static void test_a_word_that_a_vector_only_partly_uses_is_stale(void **state)
{
    const uint64_t words[] = {BASE, BASE + 11, BASE + 64};
    const struct span span = {0};
    struct sighting vector = {words, .after = 2, .target = {0, BASE, 64, &span}};
    struct pattern pattern = match_pattern(&vector, DIALECT_GNU, 1);

    (void)state;
    assert_int_equal(pattern.guess_count, 1);
    assert_int_equal(pattern.guesses[0].to, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_index_agrees_with_a_search_of_the_list),
        cmocka_unit_test(test_stale_words_and_cursors_take_nothing_from_a_list),
        cmocka_unit_test(test_each_block_is_held_or_lost_once_and_no_leader_reaches_another),
        cmocka_unit_test(test_moving_pointers_are_hardly_ever_called_lost),
        cmocka_unit_test(test_a_chain_that_crumbles_keeps_its_leader_unsettled),
        cmocka_unit_test(test_a_word_that_a_vector_only_partly_uses_is_stale),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
