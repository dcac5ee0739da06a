/* Whom a finding blames, given the sites that grow. */
#include "made_sites.h"
#include "nmtbpf/analysis/leaks.h"
#include "unit.h"

#define MAX_ROWS 7

struct row {
    const char *stack;
    int64_t size, count;
    enum {
        GROWS,
        IS_FREED,
        RESTS
    } fate;
    enum site_kind kind;
};

struct example {
    const char *beginning, *part; /* of the one finding's text */
    struct row rows[MAX_ROWS];
};

static struct report *report_of(const struct row *rows)
{
    struct report *report = report_create();
    leak_suspect_list suspects = {0};

    report->target.program = "app";
    vec_push(&report->modules, (struct report_module){"libz", "/usr/lib/libz.so.1", NULL});
    vec_push(&report->modules, (struct report_module){"libown", "/opt/app/libown.so", NULL});
    for (const struct row *row = rows; row < rows + MAX_ROWS && row->stack; row++) {
        struct site site = made_site(&report->arena, row->stack);

        site.id = row - rows;
        site.kind = row->kind;
        site.allocated_count = row->count;
        site.allocated_bytes = row->size * row->count;
        site.live_count = row->fate == IS_FREED ? 0 : row->count;
        site.live_bytes = row->size * site.live_count;
        site.resident_bytes = row->kind == SITE_MMAP ? site.live_bytes / 1024 : site.live_bytes;
        vec_push(&report->sites, site);
        if (row->fate == GROWS)
            vec_push(&suspects, (struct leak_suspect){site.id, site.kind, .bytes_per_second = 100,
                                                      .for_ms = 9000});
    }
    report_add_leaks(report, &suspects, NULL, NULL);
    report_sort(report);
    vec_free(&suspects);
    return report;
}

static void check(const struct example *examples, size_t count, bool are_pools)
{
    for (const struct example *example = examples; example < examples + count; example++) {
        struct report *report = report_of(example->rows);
        const struct finding *finding = report->findings.items;

        if (report->findings.count != 1 || !starts_with(finding->text, example->beginning) ||
            !strstr(finding->text, example->part) || finding->pool != are_pools ||
            strstr(finding->text, "innocent"))
            fail_msg("%zu findings for %s: %s", report->findings.count, example->beginning,
                     finding ? finding->text : "");
        report_release(report);
    }
}

#define ROW(text, bytes, ...)                                                                      \
    {                                                                                              \
        (text), (bytes), .count = __VA_ARGS__                                                      \
    }

static void the_applications_line_leads(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"pack at a.c:7, through deflateInit_, holds",
         "from 2 sites",
         {ROW("libz!deflateInit2_@deflate.c:9 < libz!deflateInit_ < pack@a.c:7 < main", 64, 9),
          ROW("libz! < libz!deflateInit_ < pack@a.c:7 < main", 640, 9)}},
        {"store at own.c:3, for serve at a.c:8, holds",
         "",
         {ROW("libown!store@own.c:3 < serve@a.c:8 < main", 64, 9)}},
        {"serve at a.c:8, through store, holds", "", {ROW("libown!store < serve@a.c:8", 64, 9)}},
        {"on_command, for dispatch, holds", "", {ROW("plugin!on_command < dispatch", 64, 9)}},
        {"app::watch, through tokio::spawn, holds",
         "",
         {ROW("alloc::alloc::alloc < tokio::Cell::new < tokio::spawn < app::watch", 64, 9)}},
        {"app::load at main.rs:4, through lru::put, holds",
         "",
         {ROW("lru::put@/u/.cargo/registry/lru/lib.rs:1 < app::load@src/main.rs:4", 64, 9)}},
        {"db.Find, through db._Cfunc_CString, holds",
         "",
         {ROW("_cgo_1_Cfunc__Cmalloc < runtime.asmcgocall < db._Cfunc_CString < db.Find", 64, 9)}},
        {"A.sniff at A.java:5, through java.Inflater.init, holds",
         "",
         {ROW("libz! < !java.Inflater.init@I.java:1 < !A.sniff@A.java:5", 64, 9)}},
        {"array_new holds",
         "",
         {ROW("libz!array_new < python3.11!_PyEval_EvalFrameDefault", 64, 9)}},
        {"load at a.py:3, through read at csv.py:8 and on to parse in _csv, holds",
         "from 2 sites",
         {ROW("python3!PyMem_Malloc < ~!read@/lib/python3.9/csv.py:7 < ~!load@a.py:3", 64, 9),
          ROW("_csv.abi3!grow < _csv.abi3!parse < python3!call < ~!row@/lib/python3.9/csv.py:2 < "
              "~!read@/lib/python3.9/csv.py:8 < ~!load@a.py:3 < ~!<module>@a.py:9",
              640, 9)}},
        {"load at a.py:3, through __init__ at <string>:2, holds",
         "",
         {ROW("python3! < ~!__init__@<string>:2 < ~!load@a.py:3", 64, 9)}},
        /* The application is itself an installed package. */
        {"poll at job.py:4, through loads at json.py:1, holds",
         "",
         {ROW("~!loads@/lib/python3.9/json.py:1 < ~!poll@/lib/python3.9/site-packages/t/job.py:4 < "
              "~!main@/lib/python3.9/site-packages/t/cli.py:2 < ~!<module>@/venv/bin/t:8",
              64, 9)}},
        /* An event loop's main asked for nothing. */
        {"on_read holds",
         "",
         {ROW("libz!on_read < libz!a < libz!a < libz!a < libz!a < libz!a < libz!a < libz!a < "
              "libz!run < main@a.c:1",
              64, 9)}},
        {"make at a.c:3 and other lines holds",
         "",
         {ROW("make@a.c:1 < f", 8, 9), ROW("make@a.c:4 < f", 101, 9),
          ROW("make@a.c:3 < f", 99, 9)}},
    };

    check(examples, ARRAY_SIZE(examples), false);
}

static void other_callers_show_a_wrapper_for_what_it_is(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"login, through must_alloc, holds",
         "",
         {ROW("must_alloc < login", 65536, 50),
          ROW("must_alloc < innocent", 65536, 900, IS_FREED)}},
        {"login, through get, holds",
         "",
         {ROW("get < login", 4096, 50), ROW("get < innocent", 16, 900, IS_FREED),
          ROW("get < innocent_too", 300, 900, IS_FREED)}},
        {"new_node, for login, holds",
         "",
         {ROW("new_node < login", 48, 50), ROW("new_node < innocent", 48, 900, IS_FREED)}},
        {"grow_alloc holds",
         "1 block",
         {ROW("grow_alloc < f", 1 << 20, 1), ROW("grow_alloc < innocent", 900, 90, IS_FREED)}},
    };

    check(examples, ARRAY_SIZE(examples), false);
}

static void a_pools_chunks_blame_no_caller(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"The pool of _obstack_newchunk holds",
         "50 chunks",
         {ROW("xmalloc < libc!_obstack_newchunk < innocent", 4064, 50)}},
        {"The pool of palloc holds",
         "from 2 sites",
         {ROW(" < palloc < innocent", 8192, 50), ROW(" < MemoryContextAlloc < f", 8192, 5)}},
        {"The pool of arena_alloc holds", "", {ROW("arena_alloc < innocent", 4096, 50)}},
        {"The pool of add holds",
         "",
         {ROW("add < Arena::get < innocent", 8208, 5), ROW("add < Arena::get < f", 8208, 5),
          ROW("add < Arena::get < g", 8208, 9)}},
        {"The pool of take holds",
         "4 chunks",
         {ROW("take < f", 4096, 1, RESTS), ROW("take < g", 8192, 1), ROW("take < h", 16384, 1),
          ROW("take < innocent", 32768, 1)}},
        {"The pool of python3.11+0x0 holds",
         "",
         {ROW("python3.11! < _json!innocent", 1 << 20, 9, GROWS, SITE_MMAP)}},
    };

    check(examples, ARRAY_SIZE(examples), true);
}

static void plain_leaks_and_lost_pools_are_no_pools_chunks(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"note holds",
         "so far",
         {ROW("note < f", 4096, 9), ROW("note < g", 4096, 9), ROW("note < h", 4096, 9)}},
        {"thread_pool_grow holds", "", {ROW("thread_pool_grow < f", 65536, 9)}},
        {"pool_alloc holds", "", {ROW("pool_alloc < f", 48, 900)}},
        {"spool_block holds", "", {ROW("spool_block < f", 65536, 9)}},
        {"carve holds",
         "as a pool's chunks would be",
         {ROW("carve < f", 65536, 9), ROW("carve < g", 65536, 9), ROW("carve < h", 65536, 9)}},
        {"Prepare holds",
         "from 3 sites",
         {ROW("AllocSetContextCreateInternal < Create < Prepare", 1024, 90),
          ROW("AllocSetContextCreateInternal < Complete < Prepare", 1024, 91),
          ROW(" < palloc < innocent < Complete < Prepare", 4096, 90)}},
    };

    check(examples, ARRAY_SIZE(examples), false);
}

static void a_tier_that_has_been_left_still_counts_but_a_table_does_not(void **state)
{
    (void)state;
    static const struct example examples[] = {
        {"keep at a.js:2 holds 1000 B",
         "from 2 sites",
         {ROW("!keep@a.js:2 < !f", 10, 90, RESTS), ROW("!keep@a.js:2 < !f", 10, 10)}},
        {"keep at a.js:3 and other lines holds 1010 B",
         "",
         {ROW("!keep@a.js:2", 1, 10), ROW("!keep@a.js:3", 10, 10),
          ROW("!keep@a.js:3 < !f", 10, 90, RESTS), ROW("!keep@a.js:9", 10, 90, RESTS)}},
        {"make holds 100 B", "", {ROW("make < load", 10, 90, RESTS), ROW("make < f", 10, 10)}},
    };

    check(examples, ARRAY_SIZE(examples), false);
}

static void findings_are_ranked_by_resident_bytes(void **state)
{
    (void)state;
    struct report *report = report_of((struct row[MAX_ROWS]){
        ROW("libc!pthread_create < start@a.c:3", 8 << 20, 128, GROWS, SITE_MMAP),
        ROW("note < f", 1 << 20, 2), ROW("libc!pthread_create < start@a.c:3", 64, 128)});
    const struct finding *threads = &report->findings.items[1];

    assert_int_equal(report->findings.count, 2);
    assert_int_equal(threads->bytes, (1 << 30) + 8192);
    assert_int_equal(threads->resident_bytes, (1 << 20) + 8192);
    assert_int_equal(threads->owner->line, 3);
    assert_int_equal(threads->site_count, 2);
    assert_memory_equal(threads->sites, ((int64_t[]){0, 2}), 2 * sizeof(int64_t));
    assert_non_null(
        strstr(threads->text, "1.0 GB in 128 blocks and 128 mappings from 2 sites (1.0 MB"));
    report_release(report);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_applications_line_leads),
        cmocka_unit_test(other_callers_show_a_wrapper_for_what_it_is),
        cmocka_unit_test(a_pools_chunks_blame_no_caller),
        cmocka_unit_test(plain_leaks_and_lost_pools_are_no_pools_chunks),
        cmocka_unit_test(a_tier_that_has_been_left_still_counts_but_a_table_does_not),
        cmocka_unit_test(findings_are_ranked_by_resident_bytes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
