/* Words from real JVMs, with their pointers moved to the start of a page. */
#include "../../src/runtime/hotspot/memory.h"
#include "unit.h"

#define START 0x7f0000040000ULL

static uint64_t claimed_bytes(enum collector collector, const uint64_t words[RECORD_WORDS])
{
    const struct hotspot_memory vm = {.layout.g1_mark_stack_limit = 4ULL << 30};
    struct claim_list found = {0};
    uint64_t bytes = 0;

    for (const struct record_shape *shape = hotspot_record_shapes; shape->decode; shape++) {
        if (shape->collector == collector)
            shape->decode(&vm, words, &found);
    }
    vec_for_each (claim, &found.claims)
        bytes += claim->end - claim->start;
    vec_free(&found.claims);
    return bytes;
}

#define CLAIMED(collector, ...) claimed_bytes(collector, (uint64_t[RECORD_WORDS]){__VA_ARGS__})

static void a_bitmap_in_a_malloc_block_is_no_mark_stack(void **state)
{
    (void)state;
    assert_int_equal(CLAIMED(COLLECTOR_G1, 0x80000, START, 0x1000), 32 << 20);
    assert_int_equal(CLAIMED(COLLECTOR_G1, 0x100000, START, 0x80, 5, 0, 0x100), 0);
    assert_int_equal(CLAIMED(COLLECTOR_G1, 0x1000, START, 0x200, 5), 0);
    assert_int_equal(CLAIMED(COLLECTOR_G1, 0x80, START, 0x20), 0);
}

static void pointers_to_malloc_blocks_are_no_space(void **state)
{
    (void)state;
    assert_int_equal(CLAIMED(COLLECTOR_OTHER, START, START + 0x40000, START, START), 0x40000);
    assert_int_equal(CLAIMED(COLLECTOR_OTHER, START, START + 0x9720, START, START + 0x91e0), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bitmap_in_a_malloc_block_is_no_mark_stack),
        cmocka_unit_test(pointers_to_malloc_blocks_are_no_space),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
