#include "../../src/analysis/gate/pairing.h"
#include "unit.h"

/* Every process has figures of its own, so that only its command line can pair it. */
struct runs {
    struct process_list news, olds;
    struct pairing pairing;
    int64_t figure;
};

/* "DIRECTORY$ COMMAND", or a command alone. */
static void add(struct runs *runs, struct process_list *list, const char *line, int64_t pid)
{
    struct report *process = report_create();
    const char *prompt = strstr(line, "$ ");

    process->target = (struct report_target){
        .pid = pid,
        .program = "t",
        .command = arena_strdup(&process->arena, prompt ? prompt + 2 : line),
        .directory =
            prompt ? arena_printf(&process->arena, "%.*s", (int)(prompt - line), line) : NULL};
    process->total.malloc.allocated_count = ++runs->figure;
    vec_push(list, process);
}

static void release(struct runs *runs)
{
    pairing_release(&runs->pairing);
    vec_for_each (process, &runs->news)
        report_release((struct report *)*process);
    vec_for_each (process, &runs->olds)
        report_release((struct report *)*process);
    vec_free(&runs->news);
    vec_free(&runs->olds);
}

static void assert_own(const struct runs *runs, const struct report *process)
{
    const struct peers *peers = pairing_find(&runs->pairing, process);

    assert_non_null(peers);
    if (peers->olds.count != 1 || peers->olds.items[0]->target.pid != process->target.pid ||
        peers->is_guess || peers->olds_are_taken)
        fail_msg("'%s' is paired with %zu, such as '%s'%s", process->target.command,
                 peers->olds.count, peers->olds.items[0]->target.command,
                 peers->is_guess ? ", as a guess" : "");
}

/* Each format takes the name of a case. */
static void assert_paired(const char *old_format, const char *new_format)
{
    static const char *const cases[] = {"empty", "a", "1", "10", "test", "deep-nest", "src"};
    struct runs runs = {0};

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        for (int is_new = 0; is_new < 2; is_new++) {
            const char *format = is_new ? new_format : old_format, *mark = strchr(format, '@');
            size_t which = is_new ? ARRAY_SIZE(cases) - 1 - i : i;
            AUTO_FREE char *line =
                mem_printf("%.*s%s%s", (int)(mark - format), format, cases[which], mark + 1);

            add(&runs, is_new ? &runs.news : &runs.olds, line, (int64_t)which);
        }
    }
    pairing_init(&runs.pairing, &runs.news, &runs.olds);
    vec_for_each (process, &runs.news)
        assert_own(&runs, *process);
    assert_int_equal(runs.pairing.gone.count, 0);
    release(&runs);
}

static void folders_and_temporary_names_do_not_matter(void **state)
{
    (void)state;
    const char *pairs[][2] = {
        {"./t @", "./t @"},
        {"/a/b/t /a/data/@", "/home/ci/x/b/t /home/ci/x/data/@"},
        {"/ci/1/t /ci/1/@", "/ci/10/t /ci/10/@"},
        {"/w/t /w/@.json", "/w/test/t /w/test/@.json"},
        {"/a/p/t /a/p/@", "/b/a/p/t /b/a/p/@"},
        {"/a/src/build/bin/t /a/src/data/@", "/b/out/bin/t /b/src/data/@"},
        {"/x/p/build$ /x/p/build/bin/t /x/p/d/@", "/y/out$ /y/out/bin/t /y/q/d/@"},
        {"/w/a/t /w/a/d/@", "/w/My New Folder/t /w/My New Folder/d/@"},
        {"/a/t --in=/a/d/@ -I/a/include", "/b/t --in=/b/d/@ -I/b/include"},
        {"./t ../main/d/@", "./t ../pull/d/@"},
        {"/a/main$ ./t @", "/b/pull$ ./t @"},
        {"/a/main/@$ ../t", "/b/pull/@$ ../t"},
        {"/a/main$ ./t --root /a/main @", "/b/pull$ ./t --root /b/pull @"},
        {"./t @", "/b/pull$ ./t @"},
        {"/tmp/tmp.Xk3j9a$ /a/t @", "/tmp/tmp.abcdef$ /b/t @"},
        {"./t @ /tmp/tmpk_2j3x9a", "./t @ /tmp/tmpzzzzzzzz"},
        {"./t /tmp/pytest-3/@/in", "./t /tmp/pytest-41/@/in"},
        {"/a/t /a/@/run.Xk3j9a/out", "/b/t /b/@/run.77fQ2b/out"},
        {"./t -o @.Xk3j9a", "./t -o @.77fQ2b"},
        {"./t --port 43117 @", "./t --port 39001 @"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
        assert_paired(pairs[i][0], pairs[i][1]);
        assert_paired(pairs[i][1], pairs[i][0]);
    }
}

static void a_test_for_another_is_a_guess(void **state)
{
    (void)state;
    const char *lines[][4] = {
        {"./t one", "./t two", "./t one", "./t three"},
        {"./t case1", "./t case2", "./t case1", "./t case3"},
        {"/a/t /a/one/in", "/a/t /a/two/in", "/a/t /a/one/in", "/a/t /a/three/in"},
        {"/a/t /a/one/in", "/a/t /a/two/in", "/b/t /b/one/in", "/b/t /b/three/in"},
        {"/a/one$ ../t", "/a/two$ ../t", "/b/one$ ../t", "/b/three$ ../t"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
        struct runs runs = {0};

        for (int line = 0; line < 4; line++)
            add(&runs, line < 2 ? &runs.olds : &runs.news, lines[i][line], line % 2);
        pairing_init(&runs.pairing, &runs.news, &runs.olds);
        assert_own(&runs, runs.news.items[0]);
        assert_true(pairing_find(&runs.pairing, runs.news.items[1])->may_be_new);
        release(&runs);
    }
}

static char *random_folder(uint64_t *seed)
{
    static const char *const names[] = {"home", "ci", "work", "build", "tests", "1", "2", "pr 7"};
    char *folder = mem_strdup("");

    for (uint64_t depth = 1 + random_below(seed, 4); depth--;) {
        AUTO_FREE char *outer = folder;

        folder = mem_printf("%s/%s", outer, names[random_below(seed, ARRAY_SIZE(names))]);
    }
    return folder;
}

/* Pids come again in the next run, for other tests. */
static void random_suites_pair_up(void **state)
{
    (void)state;
    for (uint64_t round = 0, seed = 21; round < 300; round++) {
        struct runs runs = {0};
        int count = 3 + (int)random_below(&seed, 30);
        bool has_pids = round % 2;

        for (int is_new = 0; is_new < 2; is_new++) {
            AUTO_FREE char *folder = random_folder(&seed);
            int first = (int)random_below(&seed, count);

            for (int i = 0; i < count; i++) {
                int test = (first + i) % count;
                int pid = has_pids ? 4000 + (int)random_below(&seed, 50) : 0;
                AUTO_FREE char *line = mem_printf("%s/build$ %s/build/t %s/tests/case%d out.%d",
                                                  folder, folder, folder, test, pid);

                add(&runs, is_new ? &runs.news : &runs.olds, line, test);
            }
        }
        pairing_init(&runs.pairing, &runs.news, &runs.olds);
        vec_for_each (process, &runs.news)
            assert_own(&runs, *process);
        release(&runs);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(folders_and_temporary_names_do_not_matter),
        cmocka_unit_test(a_test_for_another_is_a_guess),
        cmocka_unit_test(random_suites_pair_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
