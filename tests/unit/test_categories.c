#include "unit.h"

#include "nmtbpf/ledger/categories.h"
#include "nmtbpf/model/report.h"

#include <pthread.h>

#define THREADS 4

struct adder {
    pthread_t thread;
    struct categories *categories;
    uint16_t ids[CATEGORY_ID_LIMIT];
};

static void *add_more_than_fit(void *argument)
{
    struct adder *adder = argument;

    for (int i = 0; i < CATEGORY_ID_LIMIT; i++) {
        AUTO_FREE char *name = mem_printf("module %d", i);

        adder->ids[i] = categories_id(adder->categories, name);
    }
    return NULL;
}

static void threads_agree_on_each_id_until_none_is_left(void **state)
{
    struct categories *categories = categories_create((const char *[]){"rule"}, 1);
    struct adder adders[THREADS];

    (void)state;
    for (size_t i = 0; i < THREADS; i++) {
        adders[i].categories = categories;
        assert_int_equal(pthread_create(&adders[i].thread, NULL, add_more_than_fit, &adders[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(adders[i].thread, NULL);
        for (size_t n = 0, id = CATEGORY_ID_FIRST_RULE + 1; n < CATEGORY_ID_LIMIT; n++, id++)
            assert_int_equal(adders[i].ids[n], id < CATEGORY_ID_LIMIT ? id : CATEGORY_ID_NONE);
    }
    assert_string_equal(categories_name(categories, CATEGORY_ID_FIRST_RULE + 8), "module 7");
    assert_int_equal(categories_id(categories, "rule"), CATEGORY_ID_FIRST_RULE);
    assert_int_equal(categories_id(categories, CATEGORY_THREAD), CATEGORY_ID_THREAD);
    categories_destroy(categories);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_agree_on_each_id_until_none_is_left),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
