#include "../../src/output/type_names.h"
#include "nmtbpf/base/util.h"
#include "unit.h"

#define STRING "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >"
#define MAP                                                                                        \
    "std::map<" STRING ", std::vector<Session, std::allocator<Session> >, std::less<" STRING       \
    " > > node"

static void the_least_telling_goes_first(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        size_t most;
        const char *shown;
    } cases[] = {
        {MAP, 1000, MAP},
        {MAP, 60, "std::map<std::string, std::vector<Session>> node"},
        {MAP, 45, "std::map<std::string, ...> node"},
        {MAP, 20, "std::map<...> node"},
        {MAP, 5, "std::map<std::string, ...> node"},
        {"Box<Pair<Left, Right>, Tag>.member", 32, "Box<Pair<Left, ...>, ...>.member"},
        {"Task<void (int, long), Executor>", 28, "Task<void (int, long), ...>"},
        {"a_long_name_with_no_arguments", 10, "a_long_name_with_no_arguments"},
        {"Tree::operator<(Tree const&)::cache", 10, "Tree::operator<(Tree const&)::cache"},
        {"list->head<int, int>", 10, "list->head<int, int>"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_FREE char *shown = type_name_shorten(cases[i].name, cases[i].most);

        assert_string_equal(shown, cases[i].shown);
    }
}

static void any_text_is_safe_and_keeps_its_start(void **state)
{
    (void)state;
    static const char *const pieces[] = {"<", "<", ">", ">", "(", ")", ", ", "T", ", std::less<"};
    uint64_t seed = 1;

    for (int round = 0; round < 5000; round++) {
        char name[2048] = "Name", *end = name + strlen(name);

        for (uint64_t count = random_below(&seed, round % 10 ? 8 : 150); count--;)
            end = stpcpy(end, pieces[random_below(&seed, round % 100 ? ARRAY_SIZE(pieces) : 1)]);

        AUTO_FREE char *shown = type_name_shorten(name, random_below(&seed, 20));
        AUTO_FREE char *function = function_name_shorten(name, random_below(&seed, 20));

        assert_true(starts_with(shown, "Name"));
        assert_true(starts_with(function, "Name") || starts_with(function, ".."));
    }
}

static void a_function_keeps_its_own_name(void **state)
{
    static const struct {
        const char *name;
        size_t most;
        const char *shown;
    } cases[] = {
        {"db::Table::load(int) const", 26, "db::Table::load(int) const"},
        {"db::Table::load(int) const", 20, "db::Table::load"},
        {"db::Table::load(int) const", 14, "..Table::load"},
        {"db::Table::load(int) const", 1, "..load"},
        {"db::(anonymous namespace)::Map<a::Key, b::Value>::put(void (*)(int))", 20,
         "db::Map<...>::put"},
        {"db::Table::load(int)::{lambda(int)#1}::operator()(int) const", 10,
         "..load::{lambda#1}::operator()"},
        {"java.util.zip.Inflater.init", 16, "..Inflater.init"},
        {"main.(*Server).handle", 18, "..(*Server).handle"},
        {"<module>", 3, "<module>"},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_FREE char *shown = function_name_shorten(cases[i].name, cases[i].most);

        assert_string_equal(shown, cases[i].shown);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_least_telling_goes_first),
        cmocka_unit_test(a_function_keeps_its_own_name),
        cmocka_unit_test(any_text_is_safe_and_keeps_its_start),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
