#include "unit.h"

#include "../../src/output/heat/grid.h"

#define MOST_REGIONS 6
#define RESIDENT(percent) (HEAP_PAGE_RESIDENT | (percent))

static struct heap_summary heap_of(const struct heap_region *regions, size_t count)
{
    return (struct heap_summary){.regions = regions, .region_count = count};
}

static void each_page_has_its_own_cell_when_there_is_room(void **state)
{
    const uint8_t pages[] = {RESIDENT(0),  RESIDENT(1),  RESIDENT(25),  RESIDENT(26),
                             RESIDENT(75), RESIDENT(76), RESIDENT(100), 0,
                             100};
    const enum heat wanted[] = {HEAT_FREE, HEAT_QUARTER,        HEAT_QUARTER,
                                HEAT_HALF, HEAT_THREE_QUARTERS, HEAT_FULL,
                                HEAT_FULL, HEAT_ABSENT,         HEAT_ABSENT_USED};
    struct heap_region region = {0x1000, "main arena", pages, .page_count = sizeof(pages)};
    struct heap_summary heap = heap_of(&region, 1);
    struct heat_grid grid;

    (void)state;
    heat_grid_build(&grid, &heap, 100);
    assert_int_equal(grid.cells.count, sizeof(pages));
    for (size_t i = 0; i < sizeof(pages); i++)
        assert_int_equal(grid.cells.items[i].heat, wanted[i]);
    heat_grid_release(&grid);
}

static void one_used_page_keeps_a_cell_from_looking_free(void **state)
{
    uint8_t pages[1024];
    struct heap_region region = {0, "segment", pages, .page_count = sizeof(pages)};
    struct heap_summary heap = heap_of(&region, 1);
    struct heat_grid grid;

    (void)state;
    memset(pages, RESIDENT(0), sizeof(pages));
    pages[700] = RESIDENT(1);
    heat_grid_build(&grid, &heap, 2);
    assert_int_equal(grid.cells.items[0].heat, HEAT_FREE);
    assert_int_equal(grid.cells.items[1].heat, HEAT_QUARTER);
    heat_grid_release(&grid);
}

static void a_sparse_64_gb_heap_shows_its_used_pages_one_by_one(void **state)
{
    const size_t count = 16 << 20;
    AUTO_FREE uint8_t *pages = mem_alloc(count, 1);
    struct heap_region region = {0, "segment", pages, .page_count = count};
    struct heap_summary heap = heap_of(&region, 1);
    struct heat_grid grid;

    (void)state;
    memset(pages, RESIDENT(100), 256);
    memset(pages + count / 2, RESIDENT(10), 256);
    heat_grid_build(&grid, &heap, 1000);
    assert_int_equal(grid.pages_per_cell, 1);
    assert_int_equal(grid.cells.count, 256 + 1 + 256 + 1);
    assert_int_equal(grid.cells.items[256].heat, HEAT_SKIPPED);
    assert_int_equal(grid.cells.items[257].address, 32ULL << 30);
    heat_grid_release(&grid);
}

static void fill_at_random(uint8_t *pages, size_t count, uint64_t *seed)
{
    uint64_t rarity = 1 + random_below(seed, 8);

    for (size_t at = 0, run; at < count; at += run) {
        run = 1 + random_below(seed, MIN(count - at, 400));
        if (random_below(seed, rarity) == 0)
            memset(pages + at, (int)(random_below(seed, 101) | random_below(seed, 2) << 7), run);
    }
}

static void any_heap_fits_and_every_page_is_counted_once(void **state)
{
    uint64_t seed = 7;

    (void)state;
    for (int round = 0; round < 500; round++) {
        struct heap_region regions[MOST_REGIONS];
        struct heap_summary heap = heap_of(regions, random_below(&seed, MOST_REGIONS + 1));
        struct arena arena = {0};
        size_t room = 1 + random_below(&seed, 600);
        int64_t resident = 0, counted = 0, counted_resident = 0;
        struct heat_grid grid;

        for (size_t i = 0; i < heap.region_count; i++) {
            size_t count = random_below(&seed, 5) ? random_below(&seed, 5000) : 0;
            uint8_t *pages = arena_alloc(&arena, count, 1);

            fill_at_random(pages, count, &seed);
            regions[i] =
                (struct heap_region){(uint64_t)i << 32, "arena", pages, .page_count = count};
            for (size_t page = 0; page < count; page++)
                resident += heap_page_is_resident(pages[page]) * HEAP_PAGE_BYTES;
        }
        heat_grid_build(&grid, &heap, room);
        assert_true(grid.cells.count <= room);
        for (int heat = 0; heat < HEAT_COUNT; heat++) {
            counted += grid.bytes[heat];
            counted_resident += heat <= HEAT_FULL ? grid.bytes[heat] : 0;
        }
        assert_int_equal(counted, heap_page_count(&heap) * HEAP_PAGE_BYTES);
        assert_int_equal(counted_resident, resident);
        vec_for_each (cell, &grid.cells) {
            const uint8_t *page = heap_page_at(&heap, cell->address);

            assert_non_null(page);
            assert_true(!heap_page_is_resident(*page) || cell->heat <= HEAT_FULL);
        }
        heat_grid_release(&grid);
        arena_release(&arena);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_page_has_its_own_cell_when_there_is_room),
        cmocka_unit_test(one_used_page_keeps_a_cell_from_looking_free),
        cmocka_unit_test(a_sparse_64_gb_heap_shows_its_used_pages_one_by_one),
        cmocka_unit_test(any_heap_fits_and_every_page_is_counted_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
