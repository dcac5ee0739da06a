#include "nmtbpf/symbolize/demangle.h"
#include "nmtbpf/symbolize/perf_names.h"
#include "nmtbpf/symbolize/symbolize.h"
#include "unit.h"

#include <fcntl.h>
#include <sys/stat.h>

static void symbols_read_as_they_were_written(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"parse", "parse"},
        {"parse.constprop.0.cold", "parse"},
        {"main.partition", "main.partition"},
        {"_Znot_mangled", "_Znot_mangled"},
        {"clear\x1b[2J", "clear?[2J"},
        {"_ZN2ns4Tree4growEi.isra.0", "ns::Tree::grow(int)"},
        {"_Z4makeIiEPT_v", "make<int>()"},
        {"_ZN3app4tree4grow17h0123456789abcdefE.llvm.42", "app::tree::grow"},
        {"_RNvNtCs1234_3app4tree4grow", "app::tree::grow"},
    };
    struct demangler demangler = {0};

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_string_equal(demangle(&demangler, cases[i][0]), cases[i][1]);
}

/* Types that each hold the one before twice, so that the last stands for 2^60 of the first. */
static void write_doubling_types(FILE *out)
{
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";

    fputs("1aIiiE", out);
    for (int i = 0; i < 60; i++)
        fprintf(out, "S_IS%c%c_S%c%c_E", digits[i / 36], digits[i % 36], digits[i / 36],
                digits[i % 36]);
}

static void endless_names_are_cut_short(void **state)
{
    (void)state;
    struct demangler demangler = {0};
    char name[1024] = "_Z1f";
    FILE *out = fmemopen(name, sizeof(name), "a");

    write_doubling_types(out);
    fclose(out);
    assert_true(starts_with(demangle(&demangler, name), "f(a<int, int>, a<a<int, int>, "));
    assert_string_equal(demangler.text + MAX_NAME_BYTES - 4, "...");

    /* A binder of 2^60 lifetimes, in a part that is not printed. */
    const char *silent = "_RNvMINtC1a1bFGzzzzzzzzzz_EuEu1c";

    assert_string_equal(demangle(&demangler, silent), silent);
    assert_int_equal(demangler.timeouts, 1);
    assert_string_equal(demangle(&demangler, "_Z1fv"), "f()");
}

static void patterns_may_leave_out_what_people_do(void **state)
{
    (void)state;
    static const struct {
        const char *pattern, *name;
        bool fits;
    } cases[] = {
        {"parse_*", "parse_expr", true},
        {"parse_*", "reparse_expr", false},
        {"leak_strings", "leak_strings(int)", true},
        {"leak_strings", "leak_strings_later(int)", false},
        {"leak_strings", "(anonymous namespace)::leak_strings[abi:cxx11](void (*)(int))", true},
        {"leak_strings(int)", "leak_strings(int)", true},
        {"leak_strings(int)", "leak_strings(long)", false},
        {"ns::Class::*", "ns::Class::get() const", true},
        {"ns::Class::*", "ns::Class<std::pair<int, int> >::operator<(int)", true},
        {"ns::Class::operator<<", "ns::Class<int>::operator<<(int)", true},
        {"ns::Class<int>::get", "ns::Class<int>::get()", true},
        {"*Parser*", "run(Parser&)", false},
        {"operator new[]", "operator new[](unsigned long)", true},
        {"app::parse", "app::parse::<u8>", true},
        {"*", NULL, false},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        if (function_matches(cases[i].pattern, cases[i].name) != cases[i].fits)
            fail_msg("%s against %s", cases[i].pattern, cases[i].name);
    }
}

/* This process plays the runtime that writes a map. */
struct map {
    char *path;
    struct target *target;
    struct perf_names *names;
};

static int create_map(void **state)
{
    struct map *map = *state = mem_alloc(1, sizeof(*map));

    map->path = mem_printf("/tmp/perf-%d.map", getpid());
    map->names = perf_names_create();
    unlink(map->path);
    return target_open(getpid(), &map->target, NULL);
}

static int destroy_map(void **state)
{
    struct map *map = *state;

    unlink(map->path);
    perf_names_destroy(map->names);
    target_close(map->target);
    free(map->path);
    free(map);
    return 0;
}

static void write_text(const char *path, const char *mode, const char *text)
{
    AUTO_FCLOSE FILE *file = fopen(path, mode);

    assert_non_null(file);
    fputs(text, file);
}

static const char *name_at(struct map *map, uint64_t address)
{
    perf_names_refresh(map->names, map->target);

    const struct frame *frame = perf_names_find(map->names, address + 1);

    return frame ? frame->function : "";
}

static void a_map_is_followed_as_it_grows_and_is_rewritten(void **state)
{
    struct map *map = *state;

    assert_string_equal(name_at(map, 0x1000), "");
    write_text(map->path, "w", "nonsense\n0x1000 0x10 JS:*f a.js:1\r\n2000 10 unfin");
    assert_string_equal(name_at(map, 0x100f), "JS:*f a.js:1");
    assert_string_equal(name_at(map, 0x1010), "");
    assert_string_equal(name_at(map, 0x2000), "");
    write_text(map->path, "a", "ished\x1b\n");
    assert_string_equal(name_at(map, 0x2000), "unfinished?");
    write_text(map->path, "w",
               "1000 10 a name that is long enough to make the file larger than it was\n");
    assert_true(starts_with(name_at(map, 0x100f), "a name"));
}

static void the_later_line_wins(void **state)
{
    struct map *map = *state;
    int expected[300] = {0};
    uint64_t seed = 3;

    for (int line = 1; line < 400; line++) {
        uint64_t start = random_below(&seed, 260), size = random_below(&seed, 40);
        AUTO_FREE char *text = mem_printf("%lx %lx %d\n", start, size, line);

        write_text(map->path, "a", text);
        for (uint64_t i = start; i < start + size; i++)
            expected[i] = line;
        for (size_t i = 0; line % 23 == 0 && i < ARRAY_SIZE(expected); i++)
            assert_int_equal(strtol(name_at(map, i), NULL, 10), expected[i]);
    }
}

static void a_planted_or_stale_map_is_ignored(void **state)
{
    struct map *map = *state;
    AUTO_FREE char *other = mem_printf("%s.other", map->path);
    const struct timespec long_ago[2] = {{.tv_sec = 1}, {.tv_sec = 1}};

    assert_int_equal(mkfifo(map->path, 0600), 0);
    assert_string_equal(name_at(map, 0x1000), "");
    unlink(map->path);
    write_text(other, "w", "1000 10 planted\n");
    assert_int_equal(symlink(other, map->path), 0);
    assert_string_equal(name_at(map, 0x1000), "");
    assert_int_equal(rename(other, map->path), 0);
    assert_int_equal(utimensat(AT_FDCWD, map->path, long_ago, 0), 0);
    assert_string_equal(name_at(map, 0x1000), "");
    assert_int_equal(utimensat(AT_FDCWD, map->path, NULL, 0), 0);
    assert_string_equal(name_at(map, 0x1000), "planted");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(symbols_read_as_they_were_written),
        cmocka_unit_test(endless_names_are_cut_short),
        cmocka_unit_test(patterns_may_leave_out_what_people_do),
        cmocka_unit_test_setup_teardown(a_map_is_followed_as_it_grows_and_is_rewritten, create_map,
                                        destroy_map),
        cmocka_unit_test_setup_teardown(the_later_line_wins, create_map, destroy_map),
        cmocka_unit_test_setup_teardown(a_planted_or_stale_map_is_ignored, create_map, destroy_map),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
