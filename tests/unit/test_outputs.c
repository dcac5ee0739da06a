#include "unit.h"

#include "../../src/cli/outputs.h"

/* Whether the file was written, which is then removed. */
static bool writes(struct outputs *outputs, const char *path, size_t megabytes,
                   enum write_occasion occasion)
{
    struct report *report = report_create();
    char *text = arena_alloc(&report->arena, (1 << 20) + 1, 1);

    memset(text, 'x', 1 << 20);
    while (megabytes--)
        vec_push(&report->warnings, text);
    assert_true(outputs_write(outputs, report, occasion));
    report_release(report);
    return unlink(path) == 0;
}

static void a_file_that_stays_large_is_rewritten_seldom(void **state)
{
    char path[] = "/tmp/nmtbpf-test-XXXXXX";
    struct options options = {.outputs = {[OUTPUT_JSON] = path}};
    struct outputs outputs;

    (void)state;
    close(mkstemp(path));
    assert_int_equal(outputs_open(&outputs, &options, NULL), 0);
    assert_true(writes(&outputs, path, 7, WRITE_PERIODIC));
    assert_true(writes(&outputs, path, 40, WRITE_PERIODIC));
    assert_false(writes(&outputs, path, 1, WRITE_PERIODIC));
    assert_true(writes(&outputs, path, 1, WRITE_REQUESTED));
    assert_true(writes(&outputs, path, 1, WRITE_FINAL));
    outputs_close(&outputs);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_that_stays_large_is_rewritten_seldom),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
