#include "nmtbpf/base/clock.h"
#include "nmtbpf/base/pacer.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/base/util.h"
#include "unit.h"

#include <locale.h>
#include <time.h>
#include <wchar.h>

static void table_agrees_with_an_array(void **state)
{
    (void)state;
    struct table table = {0};
    char values[300];
    void *expected[300] = {0};
    uint64_t seed = 1;

    for (int step = 0; step < 50000; step++) {
        uint64_t key = random_below(&seed, ARRAY_SIZE(expected));

        assert_ptr_equal(table_get(&table, key), expected[key]);
        if (random_below(&seed, 2)) {
            expected[key] = &values[random_below(&seed, sizeof(values))];
            table_put(&table, key, expected[key]);
        } else {
            assert_ptr_equal(table_remove(&table, key), expected[key]);
            expected[key] = NULL;
        }
    }
    table_release(&table);
}

static void cleaning_keeps_text_and_replaces_controls(void **state)
{
    (void)state;
    char text[] = "caf\xc3\xa9 \x1b[2J\n\xc2\x9b\xff\xed\xa0\x80";

    assert_string_equal(text_clean(text), "caf\xc3\xa9 ?[2J???????");
}

static void cleaned_text_is_always_valid_utf8(void **state)
{
    (void)state;
    uint64_t seed = 2;

    assert_non_null(setlocale(LC_CTYPE, "C.UTF-8"));
    for (int round = 0; round < 20000; round++) {
        char text[9] = {0};
        wchar_t wide[9];

        for (size_t i = 0; i < sizeof(text) - 1; i++)
            text[i] = (char)(1 + random_below(&seed, 255));

        size_t length = mbstowcs(wide, text_clean(text), ARRAY_SIZE(wide));

        assert_in_range(length, 1, 8);
        for (size_t i = 0; i < length; i++)
            assert_true(wide[i] >= 0xa0 || (wide[i] >= 0x20 && wide[i] < 0x7f));
    }
}

static void durations_read_as_documented(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        int64_t ms;
    } good[] = {{"500ms", 500}, {"2", 2000}, {"2s", 2000}, {"5m", 300000}, {"0.5", 500}};
    static const char *const bad[] = {"", "s", "-1", "1e3", "0x10", "inf", "1 s", "2x", "1.2.3"};
    int64_t ms;

    for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
        assert_true(parse_duration(good[i].text, &ms));
        assert_int_equal(ms, good[i].ms);
    }
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_false(parse_duration(bad[i], &ms));
}

static void paced_work_keeps_to_its_share(void **state)
{
    (void)state;
    struct pacer pacer = {.one_part_in = 20, .max_savings_ns = 500};
    uint64_t seed = 1;
    int64_t began = 1000000, now = began, spent = 0;

    assert_true(pacer_is_due(&pacer, now));
    for (int step = 0; step < 10000; step++) {
        int64_t cost = (int64_t)random_below(&seed, 1000);

        now = MAX(now, pacer_due_ns(&pacer, 0));
        assert_true(spent <= (now - began) / 20 + 500);
        now += cost;
        spent += cost;
        pacer_charge(&pacer, now, cost);
    }
    assert_true(spent >= (now - began) / 20);
}

static void times_are_read_as_they_are_written(void **state)
{
    (void)state;
    static const char *const refused[] = {"",
                                          "2027-01-05",
                                          "2027-01-05T14:05:30",
                                          "2027-02-31T14:05:30Z",
                                          "2027-01-05T24:05:30Z",
                                          "2027-01-05T14:05:30Zx",
                                          "2027-01-05T14:05:30.Z",
                                          "1969-01-05T14:05:30Z"};
    uint64_t seed = 1;
    int64_t ms;

    setenv("TZ", "CET-1", 1);
    tzset();
    assert_true(parse_rfc3339("2027-01-05t09:35:30.25678-04:30", &ms));
    assert_int_equal(ms, 1799157930256);
    assert_string_equal(time_text(ms, TIME_RFC3339).text, "2027-01-05T14:05:30Z");
    assert_string_equal(time_text(ms, TIME_LOCAL).text, "2027-01-05 15:05:30 CET");
    assert_string_equal(time_text(ms, TIME_OF_DAY).text, "15:05:30");
    for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
        assert_false(parse_rfc3339(refused[i], &ms));
    for (int i = 0; i < 10000; i++) {
        int64_t written = 1000 + 1000 * (int64_t)random_below(&seed, 253402300799);

        assert_true(parse_rfc3339(time_text(written, TIME_RFC3339).text, &ms));
        assert_int_equal(ms, written);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(table_agrees_with_an_array),
        cmocka_unit_test(cleaning_keeps_text_and_replaces_controls),
        cmocka_unit_test(cleaned_text_is_always_valid_utf8),
        cmocka_unit_test(paced_work_keeps_to_its_share),
        cmocka_unit_test(durations_read_as_documented),
        cmocka_unit_test(times_are_read_as_they_are_written),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
