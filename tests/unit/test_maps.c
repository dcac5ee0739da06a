#include "nmtbpf/target/target.h"

#include "unit.h"

/* Between the two reads, the first mapping lost a page, and what lay above that merged. */
static void a_line_that_overlaps_replaces_only_what_it_covers(void **state)
{
    char text[] = "1000-9000 r--p 00000000 00:00 0\n"
                  "Rss: 32 kB\n"
                  "a000-b000 r--p 00000000 00:00 0\n"
                  "6000-e000 r--p 00000000 00:00 0\n"
                  "Rss: 8 kB\n";
    FILE *stream = fmemopen(text, sizeof(text) - 1, "r");
    struct vma_list list = {0};

    (void)state;
    assert_int_equal(vma_list_parse(stream, &list), 0);
    assert_int_equal(list.vmas.count, 2);
    assert_int_equal(list.vmas.items[0].start, 0x1000);
    assert_int_equal(list.vmas.items[0].end, 0x6000);
    assert_int_equal(list.vmas.items[0].resident, 0x5000);
    assert_int_equal(list.vmas.items[1].start, 0x6000);
    assert_int_equal(list.vmas.items[1].resident, 0x2000);
    vma_list_release(&list);
    fclose(stream);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_line_that_overlaps_replaces_only_what_it_covers),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
