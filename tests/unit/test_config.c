#include "nmtbpf/analysis/config.h"
#include "nmtbpf/subject/rules.h"
#include "unit.h"

#define CLEAN                                                                                      \
    "[total]\nprocess = test_*\nmalloc_peak = 100 MiB\n\n"                                         \
    "[category Parser]\nfunction = parse_*, lex_*\nmalloc_peak = +5%, 64 KiB\n\n"                  \
    "[category libcrypto]\nignore = true\n"

static int parse(const char *text, struct config *config, struct error *err)
{
    AUTO_FREE char *copy = mem_strdup(text);

    return config_parse("c.ini", copy, strlen(copy), config, err);
}

static struct config must_parse(const char *text)
{
    struct config config;
    struct error err;

    if (parse(text, &config, &err))
        fail_msg("%s\nin:\n%s", err.text, text);
    return config;
}

static void assert_refused(const char *text, const char *message)
{
    struct config config;
    struct error err = {""};

    if (parse(text, &config, &err) == 0 || !strstr(err.text, message))
        fail_msg("expected \"%s\", got \"%s\" for:\n%.200s", message, err.text, text);
    config_release(&config);
}

static void assert_reads_as_clean(const char *text)
{
    struct config config = must_parse(text);

    assert_int_equal(config.processes.count, 1);
    assert_string_equal(config.processes.items[0].pattern, "test_*");
    assert_int_equal(config.rules.count, 2);
    assert_string_equal(config.rules.items[0].pattern, "parse_*");
    assert_string_equal(config.rules.items[1].pattern, "lex_*");
    assert_string_equal(config.rules.items[1].category, "Parser");
    assert_int_equal(config.limits.count, 2);
    assert_null(config.limits.items[0].category);
    assert_false(config.limits.items[0].is_growth);
    assert_int_equal(config.limits.items[0].amount, 100 << 20);
    assert_true(config.limits.items[1].is_growth);
    assert_int_equal(config.limits.items[1].amount, 64 << 10);
    assert_int_equal(config.limits.items[1].millionths, 50000);
    assert_int_equal(config.ignored.count, 1);
    assert_string_equal(config.ignored.items[0], "libcrypto");
    config_release(&config);
}

static void untidy_files_read_like_clean_ones(void **state)
{
    (void)state;
    assert_reads_as_clean(CLEAN);
    assert_reads_as_clean("\ufeff[TOTAL]\r\nPROCESS=test_*\r\nMalloc_Peak=100mb\r\n"
                          "[Category Parser]\r\nFUNCTION=parse_*,lex_*\r\nmalloc_peak=+5%,64k\r\n"
                          "[category libcrypto]\r\nIgnore=YES");
    assert_reads_as_clean("; it's a comment\r  [ total ] ; too\r\tprocess\t=\t'test_*'\r"
                          "  malloc_peak : \"100 MiB\"  # it's large\r"
                          "[category \"Parser\"]\rfunction = \"parse_*\", \"lex_*\",\r"
                          "malloc_peak = + 5 %, +65536 B;\r[category  libcrypto ]\rignore = 1\r");
    assert_reads_as_clean("[total]\nprocess = \u201ctest_*\u201d\nmalloc_peak = 100\u00a0M\n"
                          "[category Parser]\nfunction = \"parse_*, lex_*\"\n"
                          "[category libcrypto]\nignore = on\n"
                          "[category Parser]\nfunction = lex_*\nmalloc_peak = +5.0%, 0.0625 MB\n");
}

static void patterns_keep_their_punctuation(void **state)
{
    (void)state;
    const char *expected[] = {
        "std::map<int, int>::*", "f(int, char)", "operator<<*", "a->b", "[a,b]x",
        "La/B;::c ; d",          "Worker #1"};
    struct config config = must_parse(
        "[category C]\nfunction = std::map<int, int>::*, f(int, char), operator<<*, a->b\n"
        "module = [a,b]x, \"La/B;::c ; d\" ; comment\nthread = Worker #1 # comment\n");

    assert_int_equal(config.rules.count, ARRAY_SIZE(expected));
    for (size_t i = 0; i < ARRAY_SIZE(expected); i++)
        assert_string_equal(config.rules.items[i].pattern, expected[i]);
    config_release(&config);
}

static void programs_and_suppressions_are_read_however_they_are_typed(void **state)
{
    (void)state;
    const char *texts[] = {
        "[total]\nnew_programs = pass\n[program a, b[12]]\nmalloc_peak = 1\n"
        "[suppress]\nfunction = f(int, char)\nmodule = libz\n",
        "\ufeff[ Total ]\r\nNEW_PROGRAMS: \"Pass\"\r\n[PROGRAM\t\"a\",'b[12]',] ; two\r\n"
        "malloc_peak=1\r\n[Suppress]\r\nFunction = 'f(int, char)'\r\n[suppress]\r\nmodule:libz",
    };

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        struct config config = must_parse(texts[i]);

        assert_true(config.new_programs_pass);
        assert_int_equal(config.limits.count, 2);
        assert_string_equal(config.limits.items[0].program, "a");
        assert_string_equal(config.limits.items[1].program, "b[12]");
        assert_int_equal(config.rules.count, 0);
        assert_int_equal(config.suppressions.count, 2);
        assert_string_equal(config.suppressions.items[0].pattern, "f(int, char)");
        assert_int_equal(config.suppressions.items[1].kind, RULE_MODULE);
        config_release(&config);
    }
}

static void long_lines_are_read_whole(void **state)
{
    (void)state;
    AUTO_FREE char *text = mem_printf("[category %0300d]\nfunction = %050000d, last\n", 1, 2);
    struct config config = must_parse(text);

    assert_int_equal(strlen(config.rules.items[0].category), 300);
    assert_int_equal(strlen(config.rules.items[0].pattern), 50000);
    assert_string_equal(config.rules.items[1].pattern, "last");
    config_release(&config);
}

static void mistakes_give_the_line_and_the_cause(void **state)
{
    (void)state;
    const char *cases[][2] = {
        {"", "neither a rule nor a limit"},
        {"malloc_peak = 1\n", "c.ini:1: 'malloc_peak' is in no section"},
        {"\r\n\r\n[totl]\r\n", "c.ini:3: unknown section"},
        {"[category]\n", "c.ini:1: the category has no name"},
        {"[program]\n", "c.ini:1: the section names no program"},
        {"[program tests/a]\n", "has a folder"},
        {"[program a]\nfunction = f\n", "c.ini:2: unknown key 'function'; [program GLOB] takes m"},
        {"[program a]\nmalloc_peak = 1\n[program b, a]\nmalloc_peak = 2\n",
         "c.ini:4: malloc_peak is"},
        {"[suppress leaks]\n", "c.ini:1: unknown section"},
        {"[suppress]\nthread = t\n", "[suppress] takes function, module"},
        {"[suppress]\nmalloc_live = 0\n", "c.ini:2: unknown key"},
        {"[total]\nnew_programs = yes\n", "takes pass or inconclusive"},
        {"[total]\nnew_programs = pass\nnew_programs = pass\n", "already set on line 2"},
        {"[total\n", "c.ini:1: a section's header"},
        {"[total]\nmaloc_peak = 1\n", "c.ini:2: unknown key 'maloc_peak'"},
        {"[total]\nfunction = f\n", "c.ini:2: unknown key 'function'"},
        {"[category A]\nprocess = f\n", "c.ini:2: unknown key 'process'"},
        {"[total]\nmalloc_peak 1\n", "c.ini:2: expected 'key = value'"},
        {"[total]\nmalloc_peak = ; none\n", "c.ini:2: 'malloc_peak' has no value"},
        {"[total]\nmalloc_peak = 1\n[total]\nMALLOC_PEAK = 2\n", "c.ini:4: malloc_peak is already"},
        {"[total]\nmalloc_peak = 1,500 KB\n", "thousands or decimals"},
        {"[total]\nmalloc_peak = +1,5%\n", "thousands or decimals"},
        {"[total]\nmalloc_peak = 1.000\n", "not a whole number"},
        {"[total]\nmalloc_peak = 1 000\n", "unknown unit"},
        {"[total]\nmalloc_peak = 10 MBit\n", "unknown unit"},
        {"[total]\nmalloc_peak = -1\n", "is not a size"},
        {"[total]\nmalloc_peak = 1e3\n", "is not a size"},
        {"[total]\nmalloc_peak = 0x10\n", "is not a size"},
        {"[total]\nmalloc_peak = 99999999 TB\n", "too large"},
        {"[total]\nmalloc_peak = 5%\n", "with a '+'"},
        {"[total]\nmalloc_peak = 1 MB, 2 MB\n", "one amount"},
        {"[total]\nmalloc_live_count = 10K\n", "not a count"},
        {"[category A]\nignore = maybe\n", "true or false"},
        {"[category A]\nfunction = \"f\n", "not closed"},
        {"[category A]\nfunction = f; g\n", "separate items with commas"},
        {"[category A]\nfunction = ,\n", "no pattern"},
        {"[category \x1b[2J]\n", "c.ini:1: a control character"},
        {"[category caf\xe9]\n", "not UTF-8"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

static void utf16_is_named(void **state)
{
    (void)state;
    char text[] = "\xff\xfe[\0t\0";
    struct config config;
    struct error err;

    assert_int_not_equal(config_parse("c.ini", text, sizeof(text) - 1, &config, &err), 0);
    assert_non_null(strstr(err.text, "UTF-16"));
}

/* `count` sections or lines, each with its number between `before` and `after`. */
static char *repeat(const char *before, const char *after, int count)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    fputs("[category first]\n", out);
    for (int i = 0; i < count; i++)
        fprintf(out, "%s%d%s\n", before, i, after);
    fclose(out);
    return text;
}

static void assert_limit(const char *before, const char *after, int most)
{
    AUTO_FREE char *full = repeat(before, after, most), *over = repeat(before, after, most + 1);
    AUTO_FREE char *message = mem_printf("more than %d", most);
    struct config config = must_parse(full);

    config_release(&config);
    assert_refused(over, message);
}

static void the_trackers_limits_are_enforced(void **state)
{
    (void)state;
    assert_limit("[category C", "]\nmodule = m", MAX_RULE_CATEGORIES);
    assert_limit("thread = t", "", MAX_THREAD_RULES);
    assert_limit("function = f", "", 4096);
    assert_limit("[suppress]\nfunction = f", "\n[category c]\nmodule = m", 4096);
}

static void damaged_files_parse_or_name_a_line(void **state)
{
    (void)state;
    static const char marks[] = "[]=:;#,\"'+%<(\n\r 0.\xc2";
    uint64_t seed = 4;

    for (int round = 0; round < 20000; round++) {
        char text[] = CLEAN;
        struct config config;
        struct error err;

        for (uint64_t edits = 1 + random_below(&seed, 4); edits--;)
            text[random_below(&seed, sizeof(text) - 1)] = marks[random_below(&seed, sizeof(marks))];
        if (parse(text, &config, &err))
            assert_true(starts_with(err.text, "c.ini"));
        vec_for_each (limit, &config.limits)
            assert_true(limit->amount >= 0 && limit->millionths >= 0);
        config_release(&config);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(untidy_files_read_like_clean_ones),
        cmocka_unit_test(patterns_keep_their_punctuation),
        cmocka_unit_test(programs_and_suppressions_are_read_however_they_are_typed),
        cmocka_unit_test(long_lines_are_read_whole),
        cmocka_unit_test(mistakes_give_the_line_and_the_cause),
        cmocka_unit_test(utf16_is_named),
        cmocka_unit_test(the_trackers_limits_are_enforced),
        cmocka_unit_test(damaged_files_parse_or_name_a_line),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
