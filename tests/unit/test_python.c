/* Python's tables of lines, the pieces of its functions, and who is blamed for small objects. */
#include "../../src/runtime/cpython/lines.h"
#include "../../src/runtime/script_functions.h"
#include "made_sites.h"
#include "nmtbpf/analysis/holders.h"
#include "nmtbpf/analysis/small_objects.h"
#include "unit.h"

#define MAX_STEPS 200

struct made_table {
    uint8_t bytes[MAX_STEPS * 16];
    size_t size;
};

static void put_varint(struct made_table *table, uint64_t value)
{
    for (; value >= 64; value /= 64)
        table->bytes[table->size++] = 64 | value % 64;
    table->bytes[table->size++] = value;
}

/* In the shortest form that 3.11 has for it. */
static void put_step(struct made_table *table, int change, unsigned units)
{
    unsigned form = change >= 0 && change < 3 ? 10 + change : 14;

    table->bytes[table->size++] = 0x80 | form << 3 | (units - 1);
    if (form == 14)
        put_varint(table, change < 0 ? -change << 1 | 1 : change << 1);
    for (int column = 0; column < (form == 14 ? 3 : 2); column++)
        table->bytes[table->size++] = 17;
}

static void lines_are_found_in_every_format(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 300; seed++) {
        uint64_t random = seed;
        unsigned minor = 9 + seed % 3, last_units = 0, count = 0;
        struct made_table made = {0};
        uint32_t lines[MAX_STEPS * 8], line = 1000000;

        for (int step = 0; step < MAX_STEPS; step++) {
            int reach = minor == 11 && step % 2 ? 5000 : step % 3 ? 3 : 127;
            int change = (int)random_below(&random, 2 * reach + 1) - reach;
            unsigned units = 1 + random_below(&random, 8);

            if (minor == 11) {
                put_step(&made, change, units);
            } else {
                made.bytes[made.size++] = 2 * (minor == 9 ? last_units : units);
                made.bytes[made.size++] = change;
            }
            line += change;
            for (last_units = units; units--;)
                lines[count++] = line;
        }

        struct line_table table = {minor, made.bytes, made.size, 1000000};

        for (unsigned at = 0; at < count; at += 1 + random_below(&random, 20))
            assert_int_equal(cpython_find_line(table, minor == 9 ? 2 * at : at), lines[at]);
        assert_int_equal(cpython_find_line(table, 2ULL * count), minor == 9 ? line : 0);
    }
}

static void a_damaged_table_gives_a_line_or_none(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 3000; seed++) {
        uint64_t random = seed;
        size_t size = 1 + random_below(&random, 40);
        AUTO_FREE uint8_t *bytes = mem_alloc(size, 1);

        for (size_t i = 0; i < size; i++)
            bytes[i] = random_below(&random, 256) | (seed & 0x40);
        assert_in_range(cpython_find_line((struct line_table){9 + seed % 3, bytes, size, random},
                                          random_below(&random, 100)),
                        0, INT32_MAX);
    }
}

static void text_is_cut_between_characters(void **state)
{
    static const uint16_t wide[] = {0x4fdd, 0xd800, 0, 0x6301};
    char text[8];

    (void)state;
    assert_true(script_text_encode((const uint8_t *)"gr\xf6\xdf", 4, 1, text, sizeof(text)));
    assert_string_equal(text, "größ");
    assert_true(script_text_encode((const uint8_t *)wide, sizeof(wide), 2, text, sizeof(text)));
    assert_string_equal(text, "保??");
    assert_false(script_text_encode((const uint8_t *)wide, sizeof(wide), 3, text, sizeof(text)));
}

static void pieces_may_come_twice_and_never_leave_a_hole(void **state)
{
    static const unsigned order[] = {0, 0, 1, 0, 1, 3};
    struct script_functions functions = {0};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(order); i++) {
        struct jit_event event = {.object = 7};
        struct script_piece piece = {{.bytes = 3 * SCRIPT_PIECE_BYTES + 5, .width = 1},
                                     order[i] * SCRIPT_PIECE_BYTES,
                                     SCRIPT_LINES,
                                     .is_read = true};

        memset(piece.bytes, 'a' + (int)order[i], sizeof(piece.bytes));
        memcpy(event.copy, &piece, sizeof(piece));
        script_functions_add(&functions, &event, NULL);
    }

    const struct script_function *function = table_get(&functions.by_id, 7);

    assert_int_equal(function->parts[SCRIPT_LINES].filled, 2 * SCRIPT_PIECE_BYTES);
    assert_memory_equal(function->parts[SCRIPT_LINES].bytes + SCRIPT_PIECE_BYTES - 1, "ab", 2);
    script_functions_release(&functions);
}

#define BLOCK_BYTES 64
#define GROWING_BLOCKS 100 /* a second, which is how long the windows have lasted */

struct maker {
    const char *stack, *type;
    int count;
};

struct example {
    const char *beginning; /* of the finding; NULL if there is to be none */
    double least_seconds;
    struct maker makers[3];
    struct arena *arena;
    const struct holder_trends *holders; /* with these, the heap grows twice as fast */
    size_t findings;
};

static void name_maker(struct site *site, void *context)
{
    const struct example *example = context;

    *site = made_site(example->arena, example->makers[site->id - 1].stack);
}

static void check_example(struct example example)
{
    struct report *report = report_create();
    struct object_samples samples = {.category = "python3"};
    struct object_evidence evidence = {&samples, .growth.group_count = 1};
    struct growth_group *group = evidence.growth.groups;

    *group = (struct growth_group){
        .typical_bytes = BLOCK_BYTES,
        .rise = {true, GROWING_BLOCKS * BLOCK_BYTES, .span_ms = 9000, .unevenness = 1}};
    class_set_add(&group->classes, size_class(BLOCK_BYTES));
    samples.exposures[size_class(BLOCK_BYTES)] =
        (struct object_exposure){example.least_seconds, 1, 3};
    for (size_t i = 0; i < ARRAY_SIZE(example.makers); i++) {
        for (int n = 0; n < example.makers[i].count; n++) {
            vec_push(&samples.objects, (struct lasting_object){i + 1, .bytes = BLOCK_BYTES});
            snprintf(vec_last(&samples.objects)->type, OBJECT_TYPE_BYTES, "%s",
                     example.makers[i].type);
        }
    }
    example.arena = &report->arena;
    if (example.holders)
        vec_push(&report->findings,
                 (struct finding){FINDING_GROWTH, .category = "python3", .holder = "kept",
                                  .bytes_per_second = 2LL * GROWING_BLOCKS * BLOCK_BYTES,
                                  .text = "The heap"});
    report_add_small_objects(report, &evidence, example.holders, name_maker, &example);

    const char *text = report->findings.count ? report->findings.items->text : NULL;

    if (example.beginning ? !text || !starts_with(text, example.beginning) : text != NULL)
        fail_msg("for %s: %s", example.makers[0].stack, text ?: "no finding");
    if (example.holders) {
        assert_int_equal(report->findings.count, example.findings);
        assert_int_equal(report->findings.items->bytes_per_second,
                         2 * GROWING_BLOCKS * BLOCK_BYTES);
        assert_string_equal(report->findings.items->holder, "kept");
    }
    vec_free(&samples.objects);
    report_release(report);
}

#define TOP " < ~!<module>@a.py:9"

static void a_function_is_blamed_if_the_others_cannot_be(void **state)
{
    static const struct example examples[] = {
        {"keep at a.py:2, for serve at a.py:5, has made", 1,
         .makers = {{"~!keep@a.py:2 < ~!serve@a.py:5" TOP, "str", 90},
                    {"~!parse@a.py:7" TOP, "", 10}}},
        /* Two functions build what one keeps. */
        {"keep at a.py:4, through head at a.py:1, has made", 0.5,
         .makers = {{"~!head@a.py:1 < ~!keep@a.py:4" TOP, "str", 55},
                    {"~!body@a.py:2 < ~!keep@a.py:4" TOP, "str", 45}}},
        /* A cache that outlives the run, beside a leak of its size. */
        {NULL, 1,
         .makers = {{"~!cache@a.py:1" TOP, "str", 150}, {"~!keep@a.py:2" TOP, "str", 100}}},
        {NULL, 1, .makers = {{"~!fast_cache@a.py:1" TOP, "str", 900}}},
        /* The interpreter has handed its tuples on to someone else. */
        {NULL, 1, .makers = {{"~!pair_up@a.py:1" TOP, "", 100}}},
        /* The windows may have been too short to catch the leak at all. */
        {NULL, 0.01, .makers = {{"~!unsure@a.py:1" TOP, "str", 20}}},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(examples); i++)
        check_example(examples[i]);
}

static void a_function_and_a_holder_are_one_leak_if_there_is_no_room_for_two(void **state)
{
    (void)state;
    for (int is_all = 0; is_all < 2; is_all++) {
        struct holder_trends holders = {
            .span_ms = 1000,
            .rising = {{"kept", .grown_bytes = (1LL + is_all) * GROWING_BLOCKS * BLOCK_BYTES}},
            .rising_count = 1};

        check_example((struct example){is_all ? "keep at" : "The heap", 1,
                                       .makers = {{"~!keep@a.py:2" TOP, "str", 100}},
                                       .holders = &holders, .findings = 2 - is_all});
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_are_found_in_every_format),
        cmocka_unit_test(a_damaged_table_gives_a_line_or_none),
        cmocka_unit_test(text_is_cut_between_characters),
        cmocka_unit_test(pieces_may_come_twice_and_never_leave_a_hole),
        cmocka_unit_test(a_function_is_blamed_if_the_others_cannot_be),
        cmocka_unit_test(a_function_and_a_holder_are_one_leak_if_there_is_no_room_for_two),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
