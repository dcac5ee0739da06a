#include "unit.h"

#include "nmtbpf/ledger/mapping_table.h"

#include <sys/mman.h>

#define PAGE 4096ULL
#define PAGES 96
#define READ_WRITE (PROT_READ | PROT_WRITE)

enum {
    RULE = CATEGORY_ID_FIRST_RULE,
    MODULE,
    OTHER_MODULE,
    HEAP,
};

struct page {
    uint16_t category; /* 0 if it is not mapped */
    int prot;
};

static void call(struct mapping_table *table, enum event_kind kind, uint64_t first, uint64_t count,
                 struct page page, uint64_t at_ns)
{
    mapping_table_apply(table, &(struct event){.kind = kind,
                                               .began_ns = at_ns,
                                               .ended_ns = at_ns,
                                               .address = first * PAGE,
                                               .length = count * PAGE,
                                               .value = page.prot,
                                               .category = page.category});
}

static int create_categories(void **state)
{
    *state = categories_create((const char *[]){"rule"}, 1);
    assert_int_equal(categories_id(*state, "module"), MODULE);
    assert_int_equal(categories_id(*state, "other module"), OTHER_MODULE);
    assert_int_equal(categories_id(*state, "heap"), HEAP);
    return 0;
}

static int destroy_categories(void **state)
{
    categories_destroy(*state);
    return 0;
}

/* Finds one mapping. `claim` is on every page, if it has a category. */
static void end_scan(struct mapping_table *table, uint64_t first, uint64_t count,
                     struct claim claim)
{
    struct vma_list vmas = {0};

    claim.end = PAGES * PAGE;
    vec_push(&vmas.vmas,
             (struct vma){first * PAGE, (first + count) * PAGE, .prot = READ_WRITE, .path = ""});
    mapping_table_end_scan(table, &vmas, &(struct claim_list){{&claim, claim.category != NULL, 1}});
    vma_list_release(&vmas);
}

static void scan_with_claim(struct mapping_table *table, uint64_t count, enum claim_reach reach,
                            int64_t as_of_ns)
{
    mapping_table_begin_scan(table);
    end_scan(table, 1, count, (struct claim){.category = "heap", reach, as_of_ns});
}

static int64_t pages_of(const struct mapping_table *table, uint16_t category)
{
    return mapping_table_summary(table)->categories[category].reserved / (int64_t)PAGE;
}

static void assert_agrees(struct mapping_table *table, const struct page *model, int64_t *peaks)
{
    struct mapping_list list = {0};
    struct page seen[PAGES] = {0};
    int64_t committed[HEAP + 1] = {0};

    mapping_table_list(table, &list);
    vec_for_each (mapping, &list.mappings) {
        for (uint64_t i = mapping->start / PAGE; i < mapping->end / PAGE; i++) {
            assert_int_equal(seen[i].category, 0);
            seen[i] = (struct page){mapping->category, mapping->prot};
        }
    }
    for (size_t i = 0; i < PAGES; i++) {
        assert_int_equal(seen[i].category, model[i].category);
        assert_int_equal(seen[i].prot, model[i].prot);
        committed[model[i].category] += model[i].prot ? PAGE : 0;
    }
    for (size_t id = RULE; id <= HEAP; id++) {
        const struct mapping_totals *totals = &mapping_table_summary(table)->categories[id];

        peaks[id] = MAX(peaks[id], committed[id]);
        assert_int_equal(totals->committed, committed[id]);
        assert_int_equal(totals->peak_committed, peaks[id]);
    }
    vec_free(&list.mappings);
}

static void random_calls_agree_with_an_array_of_pages(void **state)
{
    struct mapping_table *table = mapping_table_create(*state);
    struct page model[PAGES] = {0};
    int64_t peaks[HEAP + 1] = {0};
    uint64_t seed = 1;

    for (uint64_t now = 1; now < 5000; now++) {
        enum event_kind kind = (enum event_kind)random_below(&seed, EVENT_PROTECT + 1);
        uint64_t first = random_below(&seed, PAGES);
        uint64_t count = 1 + random_below(&seed, MIN(PAGES - first, 24));
        struct page page = {RULE + random_below(&seed, 4), (int)random_below(&seed, 4)};

        call(table, kind, first, count, page, now);
        for (uint64_t i = first; i < first + count; i++) {
            if (kind != EVENT_PROTECT)
                model[i] = kind == EVENT_MAP ? page : (struct page){0};
            else if (model[i].category)
                model[i].prot = page.prot;
        }
        assert_agrees(table, model, peaks);
    }
    mapping_table_destroy(table);
}

static void a_claim_takes_only_what_it_reaches(void **state)
{
    static const int64_t taken[] = {
        [CLAIM_UNOWNED] = 8, [CLAIM_ANONYMOUS] = 9, [CLAIM_ANY_KIND] = 11, [CLAIM_ALL] = 15};

    for (enum claim_reach reach = CLAIM_UNOWNED; reach <= CLAIM_ALL; reach++) {
        struct mapping_table *table = mapping_table_create(*state);

        call(table, EVENT_MAP, 1, 1, (struct page){MODULE, READ_WRITE}, 10);
        call(table, EVENT_MAP, 2, 2, (struct page){CATEGORY_ID_MAPPED_FILES, READ_WRITE}, 10);
        call(table, EVENT_MAP, 4, 4, (struct page){RULE, READ_WRITE}, 10);
        call(table, EVENT_MAP, 16, 16, (struct page){OTHER_MODULE, READ_WRITE}, 30);
        scan_with_claim(table, 31, reach, 20);
        assert_int_equal(pages_of(table, HEAP), taken[reach]);
        assert_int_equal(pages_of(table, RULE), reach == CLAIM_ALL ? 0 : 4);
        assert_int_equal(pages_of(table, OTHER_MODULE), 16);
        mapping_table_destroy(table);
    }
}

static void a_claim_on_what_is_unseen_spares_every_makers_mapping(void **state)
{
    struct mapping_table *table = mapping_table_create(*state);

    call(table, EVENT_MAP, 2, 3, (struct page){MODULE, READ_WRITE}, 10);
    scan_with_claim(table, 10, CLAIM_ALL, CLAIM_UNSEEN);
    assert_int_equal(pages_of(table, HEAP), 7);
    assert_int_equal(pages_of(table, MODULE), 3);
    mapping_table_destroy(table);
}

static void a_standing_claim_keeps_a_heap_out_of_its_modules_peak(void **state)
{
    struct mapping_table *table = mapping_table_create(*state);
    const struct mapping_totals *totals = mapping_table_summary(table)->categories;

    call(table, EVENT_MAP, 1, 10, (struct page){MODULE, READ_WRITE}, 10);
    scan_with_claim(table, 10, CLAIM_ANONYMOUS, CLAIM_STANDING);
    call(table, EVENT_MAP, 20, 30, (struct page){MODULE, READ_WRITE}, 20);
    call(table, EVENT_UNMAP, 20, 30, (struct page){0}, 30);
    assert_int_equal(totals[MODULE].peak_committed, 0);
    assert_int_equal(totals[HEAP].peak_committed, 40 * PAGE);
    mapping_table_destroy(table);
}

static void calls_during_a_scan_are_newer_than_it(void **state)
{
    struct mapping_table *table = mapping_table_create(*state);

    mapping_table_begin_scan(table);
    call(table, EVENT_UNMAP, 3, 2, (struct page){0}, 10);
    call(table, EVENT_MAP, 20, 5, (struct page){MODULE, READ_WRITE}, 20);
    end_scan(table, 1, 10, (struct claim){0});
    assert_int_equal(pages_of(table, CATEGORY_ID_UNKNOWN), 8);
    assert_int_equal(pages_of(table, MODULE), 5);
    mapping_table_destroy(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_calls_agree_with_an_array_of_pages),
        cmocka_unit_test(a_claim_takes_only_what_it_reaches),
        cmocka_unit_test(a_claim_on_what_is_unseen_spares_every_makers_mapping),
        cmocka_unit_test(a_standing_claim_keeps_a_heap_out_of_its_modules_peak),
        cmocka_unit_test(calls_during_a_scan_are_newer_than_it),
    };

    return cmocka_run_group_tests(tests, create_categories, destroy_categories);
}
