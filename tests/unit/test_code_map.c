#include "unit.h"

#include "nmtbpf/base/util.h"
#include "nmtbpf/runtime/code_map.h"

#define SPACE 256

static void add(struct code_map *map, uint64_t start, uint64_t size, const char *name, int64_t time)
{
    code_map_add(map, &(struct code){.start = start,
                                     .size = size,
                                     .object = start,
                                     .since_ns = time,
                                     .kind = CODE_C2,
                                     .name = name});
}

static void freed_code_keeps_its_name_until_its_address_is_reused(void **state)
{
    struct code_map map = {0};

    (void)state;
    add(&map, 100, 50, "old", 1);
    code_map_free(&map, code_map_find_object(&map, 100), 2);
    assert_string_equal(code_map_find(&map, 149, 1)->name, "old");
    assert_int_equal(map.live[CODE_C2].bytes, 0);

    add(&map, 140, 20, "new", 3);
    assert_null(code_map_find(&map, 100, 40));
    assert_null(code_map_find_object(&map, 100));
    assert_int_equal(map.live[CODE_C2].bytes, 20);
    code_map_release(&map);
}

static void an_event_from_before_a_scan_leaves_what_the_scan_found(void **state)
{
    struct code_map map = {0};

    (void)state;
    add(&map, 100, 50, "scanned", 10);
    code_map_free(&map, code_map_find_object(&map, 100), 9);
    code_map_move(&map, code_map_find_object(&map, 100), 500, 9);
    assert_false(code_map_find(&map, 100, 1)->freed);
    assert_int_equal(map.count, 1);
    code_map_release(&map);
}

static void names_are_one_bounded_line_and_absurd_ranges_are_ignored(void **state)
{
    struct code_map map = {0};
    char name[3 * CODE_NAME_MAX] = {0};

    (void)state;
    add(&map, 1, 1, "a\n10 10 forged\x1b", 1);
    assert_string_equal(code_map_find(&map, 1, 1)->name, "a?10 10 forged?");
    add(&map, 2, 1, memset(name, 'x', sizeof(name) - 1), 1);
    assert_int_equal(strlen(code_map_find(&map, 2, 1)->name), CODE_NAME_MAX - 1);
    add(&map, 9, 0, "empty", 1);
    add(&map, 9, UINT64_MAX, "wraps", 1);
    add(&map, UINT64_MAX, 1, "too high", 1);
    assert_int_equal(map.count, 2);
    code_map_release(&map);
}

static void only_a_change_of_name_changes_the_version(void **state)
{
    struct code_map map = {0};

    (void)state;
    add(&map, 100, 50, "same", 1);

    uint64_t version = map.version;

    add(&map, 100, 50, "same", 2);
    code_map_sweep(&map, 0, 3);
    assert_int_equal(map.version, version);
    add(&map, 100, 50, "other", 4);
    assert_int_not_equal(map.version, version);
    code_map_release(&map);
}

/* The same, an address at a time. */
struct cell {
    int name, start, size;
    bool live;
};

static void model_add(struct cell *cells, struct cell code)
{
    for (int at = code.start; at < code.start + code.size; at++) {
        struct cell old = cells[at];

        memset(cells + old.start, 0, old.size * sizeof(old));
    }
    for (int at = code.start; at < code.start + code.size; at++)
        cells[at] = code;
}

static void model_free(struct cell *cells, struct cell code)
{
    for (int at = code.start; at < code.start + code.size; at++)
        cells[at].live = false;
}

static void assert_same(const struct code_map *map, const struct cell *cells)
{
    int64_t bytes = 0, entries = 0;

    for (int at = 0; at < SPACE; at++) {
        const struct code *code = code_map_find(map, at, 1);

        assert_int_equal(code ? strtol(code->name, NULL, 10) : 0, cells[at].name);
        assert_int_equal(code && !code->freed, cells[at].live);
        bytes += cells[at].live;
        entries += cells[at].live && cells[at].start == at;
    }
    assert_int_equal(map->live[CODE_C2].bytes, bytes);
    assert_int_equal(map->live[CODE_C2].entries, entries);
}

static void random_changes_agree_with_a_model(void **state)
{
    struct cell cells[SPACE] = {0};
    struct code_map map = {0};
    uint64_t seed = 5;

    (void)state;
    for (int step = 1; step <= 4000; step++) {
        int start = 1 + (int)random_below(&seed, SPACE - 32);
        int size = 1 + (int)random_below(&seed, 30), action = (int)random_below(&seed, 4);
        struct cell old = cells[random_below(&seed, SPACE)];
        AUTO_FREE char *name = mem_printf("%d", step);

        if (action < 2 || !old.live) {
            add(&map, start, size, name, step);
            model_add(cells, (struct cell){step, start, size, true});
        } else if (action == 2) {
            code_map_free(&map, code_map_find_object(&map, old.start), step);
            model_free(cells, old);
        } else {
            code_map_move(&map, code_map_find_object(&map, old.start), start - old.start, step);
            model_free(cells, old);
            model_add(cells, (struct cell){old.name, start, old.size, true});
        }
        assert_same(&map, cells);
    }
    code_map_release(&map);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(freed_code_keeps_its_name_until_its_address_is_reused),
        cmocka_unit_test(an_event_from_before_a_scan_leaves_what_the_scan_found),
        cmocka_unit_test(names_are_one_bounded_line_and_absurd_ranges_are_ignored),
        cmocka_unit_test(only_a_change_of_name_changes_the_version),
        cmocka_unit_test(random_changes_agree_with_a_model),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
