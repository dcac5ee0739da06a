#include "unit.h"

#include "../../src/ledger/mapping_sources.h"

#define MAPPINGS 100
#define SITE(number) ((1ULL << 32) + (number))

enum {
    POOL = 1,
    CUTTER,
    CHURNER,
};

struct rig {
    struct categories *categories;
    struct mapping_cuts cuts;
    struct vma_list vmas;
    struct mapping_list mappings;
};

/* The kernel has a mapping for each page from the first on. */
static int set_up(void **state)
{
    struct rig *rig = *state = mem_alloc(1, sizeof(*rig));

    rig->categories = categories_create(NULL, 0);
    for (uint64_t page = 1; page <= MAPPINGS; page++)
        vec_push(&rig->vmas.vmas,
                 (struct vma){.start = page * page_size(), .end = (page + 1) * page_size()});
    return 0;
}

static int tear_down(void **state)
{
    struct rig *rig = *state;

    categories_destroy(rig->categories);
    mapping_cuts_release(&rig->cuts);
    vma_list_release(&rig->vmas);
    vec_free(&rig->mappings.mappings);
    free(rig);
    return 0;
}

static void map(struct rig *rig, uint64_t page, uint64_t count, uint64_t site)
{
    vec_push(&rig->mappings.mappings,
             (struct mapping){page * page_size(), (page + count) * page_size(), SITE(site),
                              (int64_t)page, .category = CATEGORY_ID_THREAD});
}

static void cut(struct rig *rig, uint64_t page, uint64_t site)
{
    mapping_cuts_add(&rig->cuts, &(struct event){.address = page * page_size(),
                                                 .length = page_size() - 1,
                                                 .site = SITE(site)});
}

static struct mapping_source find(struct rig *rig)
{
    return mapping_source_find(&rig->cuts, &rig->vmas, &rig->mappings, rig->categories);
}

static void cuts_count_while_they_last(void **state)
{
    struct rig *rig = *state;

    map(rig, 1, MAPPINGS, POOL);
    assert_int_equal(find(rig).site_id, SITE(POOL));
    for (uint64_t page = 2; page <= 60; page += 2)
        cut(rig, page, CUTTER);
    for (uint64_t page = 1000; page < 5000; page++)
        cut(rig, page, CHURNER);
    for (int scan = 0; scan < 3; scan++) {
        struct mapping_source source = find(rig);

        assert_true(source.by_splitting && source.site_id == SITE(CUTTER));
        assert_int_equal(source.count, 60);
    }
    assert_int_equal(rig->cuts.latest.count + rig->cuts.older.count, 60);
}

static void a_cut_at_an_edge_that_was_there_already_is_blameless(void **state)
{
    struct rig *rig = *state;

    for (uint64_t page = 1; page <= MAPPINGS; page++) {
        map(rig, page, 1, POOL);
        cut(rig, page, CHURNER);
    }

    struct mapping_source source = find(rig);

    assert_true(!source.by_splitting && source.site_id == SITE(POOL));
    assert_int_equal(source.count, MAPPINGS);
}

static void mappings_of_many_stacks_go_by_their_category(void **state)
{
    struct rig *rig = *state;

    for (uint64_t page = 1; page <= MAPPINGS; page++)
        map(rig, page, 1, page);

    struct mapping_source source = find(rig);

    assert_true(!source.site_id && source.count == MAPPINGS);
    assert_string_equal(source.category, CATEGORY_THREAD);
}

int main(void)
{
#define WITH_RIG(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        WITH_RIG(cuts_count_while_they_last),
        WITH_RIG(a_cut_at_an_edge_that_was_there_already_is_blameless),
        WITH_RIG(mappings_of_many_stacks_go_by_their_category),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
