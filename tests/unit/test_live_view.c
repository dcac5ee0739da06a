#include "fake_terminal.h"

#include "../../src/output/live/view.h"
#include "nmtbpf/model/cgroup_charge.h"
#include "nmtbpf/model/family.h"
#include "nmtbpf/model/headroom.h"
#include "nmtbpf/model/history.h"
#include "nmtbpf/model/jit_summary.h"
#include "nmtbpf/model/objects.h"
#include "nmtbpf/model/outside_rss.h"
#include "nmtbpf/model/row_parts.h"
#include "nmtbpf/model/set_summary.h"

/* A report's text is clean already, but the view does not count on it. */
#define HOSTILE "a\033]0;title\a\r\n\x9b\xc2\x9b\xff\xe2\x80\xae漢字 and then some more words"

static int largest_key_first(const void *left, const void *right)
{
    const struct row *a = left, *b = right;

    return a->key != b->key ? COMPARE(b->key, a->key) : COMPARE(a->id, b->id);
}

static void the_window_holds_what_a_full_sort_would(void **state)
{
    uint64_t seed = 1;

    (void)state;
    for (int round = 0; round < 1000; round++) {
        size_t count = 1 + random_below(&seed, 300), height = 1 + random_below(&seed, 40);
        struct list list = {.scroller.step = (int64_t)random_below(&seed, 400)};
        AUTO_FREE struct row *sorted = mem_alloc(count, sizeof(*sorted));

        for (size_t i = 0; i < count; i++) {
            sorted[i] = (struct row){(int64_t)random_below(&seed, 1 + round), i, i};
            vec_push(&list.rows, sorted[i]);
        }
        qsort(sorted, count, sizeof(*sorted), largest_key_first);
        size_t end = list_arrange(&list, height);

        assert_int_equal(end - list.scroller.first, MIN(count, height));
        assert_in_range(list.scroller.cursor, list.scroller.first, end - 1);
        for (size_t i = list.scroller.first; i < end; i++)
            assert_int_equal(list.rows.items[i].id, sorted[i].id);
        vec_free(&list.rows);
    }
}

static void the_cursor_stays_with_its_row(void **state)
{
    struct list list = {.scroller.step = 2};

    (void)state;
    for (size_t i = 0; i < 50; i++)
        vec_push(&list.rows, (struct row){(int64_t)i, i, i});
    list_arrange(&list, 10);
    assert_int_equal(list.selected_id, 47);
    vec_for_each (row, &list.rows)
        row->key = -row->key;
    list_arrange(&list, 10);
    assert_int_equal(list.selected_id, 47);
    assert_int_equal(list.scroller.cursor, 47);
    vec_free(&list.rows);
}

static void compact_figures_take_five_columns(void **state)
{
    (void)state;
    assert_string_equal(bytes_figure(FIGURE_UNKNOWN, true).text, "-");
    assert_string_equal(bytes_figure(1023, true).text, "1.00K");
    assert_string_equal(change_figure(-3 * 1024 * 1024 / 2, true).text, "-1.50M");
    assert_string_equal(count_figure(1234567, false).text, "1,234,567");
    for (int64_t figure = 1; figure < INT64_MAX / 2; figure += figure / 3000 + 1) {
        assert_in_range(strlen(bytes_figure(figure, true).text), 1, 5);
        assert_in_range(strlen(count_figure(figure, true).text), 1, 5);
        assert_in_range(strlen(bytes_estimate(figure, false, true).text), 2, 5);
        assert_in_range(strlen(count_estimate(figure).text), 2, 5);
    }
}

static int64_t any_figure(uint64_t *seed)
{
    if (random_below(seed, 8) == 0)
        return FIGURE_UNKNOWN;
    return (int64_t)random_below(seed, 1ULL << random_below(seed, 48));
}

static void add_sites(struct report *report, uint64_t *seed)
{
    static const struct frame named = {HOSTILE HOSTILE HOSTILE, HOSTILE, HOSTILE, 1, 2, true}, bare;
    static const struct frame *const frames[] = {&named, &bare, &named, &named};

    for (size_t i = random_below(seed, 40); i > 0; i--) {
        vec_push(&report->sites, (struct site){
                                     .id = i,
                                     .category = i % 2 ? HOSTILE : "libz",
                                     .stack = (enum stack_state)random_below(seed, 4),
                                     .live_bytes = any_figure(seed),
                                     .live_count = any_figure(seed),
                                     .resident_bytes = any_figure(seed),
                                     .mean_age_ms = any_figure(seed),
                                     .frames = frames,
                                     .frame_count = random_below(seed, 5),
                                 });
        if (i % 4 == 0) {
            vec_push(&report->findings, (struct finding){.site = (int64_t)report->sites.count - 1,
                                                         .text = HOSTILE HOSTILE HOSTILE});
        }
    }
}

static const struct cgroup_charge *any_cgroup(uint64_t *seed, struct arena *arena)
{
    struct cgroup_charge cgroup = {.path = HOSTILE};

    cgroup.charged_bytes = any_figure(seed);
    cgroup.limit_bytes = any_figure(seed);
    cgroup.other_bytes = any_figure(seed);
    cgroup.bytes_per_second = any_figure(seed);
    cgroup.time_to_limit_ms = any_figure(seed);
    return arena_copy(arena, &cgroup, sizeof(cgroup));
}

static void add_limits(struct report *report, uint64_t *seed)
{
    struct headroom headroom = {HOSTILE, HOSTILE, .unit = "bytes"};
    struct failed_allocations failed = {.last_where = HOSTILE};

    headroom.limit = any_figure(seed);
    headroom.used = any_figure(seed);
    headroom.growth_per_minute = any_figure(seed);
    headroom.time_to_limit_ms = any_figure(seed);
    failed.malloc_count = any_figure(seed);
    failed.last_bytes = any_figure(seed);
    report->headroom = arena_copy(&report->arena, &headroom, sizeof(headroom));
    report->headroom_count = random_below(seed, 2);
    report->failed_allocations = arena_copy(&report->arena, &failed, sizeof(failed));
}

static void add_row_parts(struct report *report, uint64_t *seed)
{
    static const struct mapped_file files[] = {
        {HOSTILE HOSTILE HOSTILE, CATEGORY_PROGRAM_IMAGES, .dirty_bytes = FIGURE_UNKNOWN},
        {NULL, CATEGORY_PROGRAM_IMAGES, .path_count = 3}};
    static const struct thread_stack thread = {1, HOSTILE, FIGURE_UNKNOWN};
    static const struct held_file held = {HOSTILE HOSTILE HOSTILE, 1, 1};
    struct thread_totals totals = {any_figure(seed), any_figure(seed)};
    struct outside_rss outside = {.held_files = &held, .listed_count = random_below(seed, 2)};

    for (size_t kind = 0; kind < OUTSIDE_KINDS; kind++)
        outside.parts[kind] =
            (struct outside_part){any_figure(seed), any_figure(seed), any_figure(seed)};
    if (random_below(seed, 4) == 0)
        return;
    vec_push(&report->categories,
             (struct category){random_below(seed, 2) ? CATEGORY_THREAD : CATEGORY_PROGRAM_IMAGES,
                               {.resident_bytes = any_figure(seed)}});
    report->files = files;
    report->other_files = files + 1;
    report->threads = &thread;
    report->file_count = report->other_file_count = report->listed_thread_count = 1;
    report->thread_totals = arena_copy(&report->arena, &totals, sizeof(totals));
    report->outside_rss = arena_copy(&report->arena, &outside, sizeof(outside));
}

static const struct object_summary *any_objects(uint64_t *seed, struct arena *arena)
{
    static const char *const texts[] = {HOSTILE "<" HOSTILE ", " HOSTILE ">", HOSTILE};
    static const struct object_type types[] = {
        {HOSTILE "<int>", HOSTILE, .bytes = 9, .chain = texts, 2, .previews = texts, 2},
        {"", .is_rest = true, .maker = FIGURE_UNKNOWN}};
    static const struct object_holder holders[] = {{HOSTILE HOSTILE, .types = {types, 2}},
                                                   {"", .is_rest = true}};
    struct object_summary objects = {
        .types = {types, 2}, .holders = holders, .unreachable = {.roots = {types, 1}}};

    objects.holder_count = random_below(seed, 3);
    objects.bytes = any_figure(seed);
    objects.typed_bytes = any_figure(seed);
    objects.unreachable.count = any_figure(seed);
    return arena_copy(arena, &objects, sizeof(objects));
}

static struct report *any_report(uint64_t *seed)
{
    static const uint8_t pages[5000] = {0x80, 0x81, 0xe4, 50, [4000] = 0xa0};
    static const struct heap_region region = {0x7000, HOSTILE, pages, .page_count = sizeof(pages)};
    static const struct heap_kind heap_kind = {.name = HOSTILE};
    static const struct heap_summary heaps[] = {{.kind = &heap_kind,
                                                 .name = HOSTILE,
                                                 .note = HOSTILE,
                                                 .regions = &region,
                                                 .region_count = 1},
                                                {.kind = &heap_kind, .name = ""}};
    static const struct jit_kind kind = {HOSTILE, 10, 1};
    static const struct jit_summary jit = {HOSTILE, 10, 1, HOSTILE, &kind, 1};
    struct report *report = report_create();

    report->target.command = report->target.allocator = report->mode = HOSTILE;
    report->total.resident_bytes = any_figure(seed);
    report->total.malloc.live_bytes = any_figure(seed);
    for (size_t i = random_below(seed, 3); i > 0; i--) {
        vec_push(&report->categories,
                 (struct category){i % 2 ? HOSTILE : "libz", {.resident_bytes = any_figure(seed)}});
    }
    add_sites(report, seed);
    add_limits(report, seed);
    add_row_parts(report, seed);
    vec_push(&report->warnings, HOSTILE);
    report_add_loss(report, "table_full", (int64_t)random_below(seed, 2));
    report->heaps = heaps;
    report->heap_count = random_below(seed, 3);
    report->estimated = random_below(seed, 2);
    report->overhead_ppm = any_figure(seed);
    report->total.swap_bytes = any_figure(seed);
    report->cgroup = random_below(seed, 3) ? any_cgroup(seed, &report->arena) : NULL;
    vec_push(&report->categories, (struct category){.name = CATEGORY_UNKNOWN});
    for (size_t i = random_below(seed, 30); i > 0; i--)
        vec_push(&report->unknown_regions, (struct unknown_region){.end = i, .name = HOSTILE});
    report->objects = random_below(seed, 5) ? any_objects(seed, &report->arena) : NULL;
    vec_push(&report->categories, (struct category){.name = CATEGORY_MALLOC_BEFORE_ATTACH});
    report->jit = random_below(seed, 4) ? &jit : NULL;
    return report;
}

/* Its pids come and go from one report to the next. */
static void add_family(struct report *report, uint64_t *seed)
{
    static const struct untracked_process untracked = {
        .pid = 99, .program = HOSTILE, .reason = HOSTILE};
    static const struct set_summary set = {
        .untracked_count = 1, .untracked = &untracked, .listed_count = 1};

    for (int64_t pid = (int64_t)random_below(seed, 4) + 1; pid > 0; pid--) {
        struct report *child = any_report(seed);

        child->target.pid = pid;
        child->target.exited = random_below(seed, 3) == 0;
        vec_push(&report->children, child);
    }
    report->set = &set;
    report->family = report_create();
    report->family->members.process_count = (int64_t)random_below(seed, 3);
    report->family->members.ended_count = 1;
    vec_push(&report->family->categories, (struct category){.name = HOSTILE});
    add_sites(report->family, seed);
    family_complete(report);
}

static int refuse_to_save(void *context, const struct report *report, const char *path,
                          struct error *err)
{
    (void)context, (void)report;
    return fail(err, -EIO, "%s %s", path, HOSTILE HOSTILE HOSTILE);
}

static void press_at_random(struct view *view, uint64_t *seed)
{
    static const int keys[] = {
        KEY_UP, KEY_DOWN, KEY_DOWN, KEY_NPAGE, KEY_END, KEY_LEFT, KEY_BTAB, '\n', '\n', '\n', '\t',
        27,     127,      '1',      '2',       '3',     '4',      '5',      '6',  's',  'S',  'r',
        '/',    'b',      'm',      'p',       'w',     '?',      0xe6,     '7',  '8'};

    view_press(view, keys[random_below(seed, ARRAY_SIZE(keys))]);
}

/* Returns all that was sent to the terminal. */
static char *use_at_random(const char *locale)
{
    struct view view = {.callbacks.save = refuse_to_save};
    struct history_recorder *recorder = history_recorder_create();
    AUTO_FCLOSE FILE *output = tmpfile();
    uint64_t seed = 3;

    SCREEN *screen = terminal_open(locale, output);

    look_init(&view.look);
    for (int step = 0; step < 5000; step++) {
        if (step % 20 == 5) {
            struct report *report = any_report(&seed);

            if (step > 2500)
                add_family(report, &seed);
            report->duration_ms = step * 100;
            history_record(recorder, report);
            report->history = history_copy(recorder, &report->arena);
            view_receive(&view, report);
        } else if (step % 50 == 0) {
            terminal_resize_at_random(&seed);
        } else {
            press_at_random(&view, &seed);
        }
        erase();
        view_draw(&view, COLS, LINES);
        if (step % 5 == 0)
            refresh();
    }
    terminal_close(screen);
    view_release(&view);
    history_recorder_destroy(recorder);

    size_t size = (size_t)lseek(fileno(output), 0, SEEK_END);
    char *sent = mem_alloc(size + 1, 1);

    assert_int_equal(pread(fileno(output), sent, size, 0), size);
    return sent;
}

static void any_keys_and_sizes_send_no_control_character_of_a_name(void **state)
{
    AUTO_FREE char *sent = use_at_random("C.UTF-8");

    (void)state;
    assert_non_null(strstr(sent, "a?]0;title?"));
    assert_non_null(strstr(sent, "漢字"));
    assert_non_null(strstr(sent, "Via"));
    assert_non_null(strstr(sent, "UNTRACKED"));
    assert_null(strstr(sent, "\033]0"));
    assert_null(strstr(sent, "\xc2\x9b"));
    assert_null(strstr(sent, "\xe2\x80\xae"));
    assert_null(strpbrk(sent, "\a\xff"));
}

static void without_utf8_only_ascii_is_sent(void **state)
{
    AUTO_FREE char *sent = use_at_random("C");

    (void)state;
    assert_non_null(strstr(sent, "a?]0;title?"));
    assert_null(strstr(sent, "M-")); /* how curses spells a byte that it cannot print */
    for (const char *at = sent; *at; at++)
        assert_in_range((unsigned char)*at, 1, 126);
}

/* Worker N has N MB of Pss, and has grown by `growth` KB if N is 7. */
static struct report *pool_of_workers(int64_t last_pid, int64_t growth)
{
    static const struct untracked_process untracked = {
        .pid = 4000000, .resident_bytes = 5 << 20, .program = "helper", .reason = "it is 32-bit"};
    static const struct set_summary set = {
        .untracked_count = 1, .untracked = &untracked, .listed_count = 1};
    struct report *root = NULL, *family = report_create();

    for (int64_t pid = 1; pid <= last_pid; pid++) {
        struct report *process = report_create();

        process->mode = "exact";
        process->target.pid = pid;
        process->target.command = "/usr/bin/worker --serve";
        process->total.pss_bytes = pid << 20;
        process->total.resident_bytes = (pid << 21) + (pid == 7 ? growth << 10 : 0);
        report_warn(process, "%d threads are odd", (int)pid);
        family->total.pss_bytes += process->total.pss_bytes;
        if (root)
            vec_push(&root->children, process);
        root = root ?: process;
    }
    family->members.process_count = last_pid;
    root->family = family;
    root->set = &set;
    family_complete(root);
    return root;
}

/* Presses the keys. Whether a row of the screen then has the text, with single spaces. */
static bool shows(struct view *view, const char *keys, const char *text)
{
    bool found = false;

    do {
        erase();
        view_draw(view, COLS, LINES);
    } while (*keys && (view_press(view, *keys++), true));
    for (int y = 0; y < LINES; y++) {
        char row[256], *to = row;

        mvinnstr(y, 0, row, sizeof(row) - 1);
        for (const char *from = row; *from; from++) {
            if (from[0] != ' ' || from[1] != ' ')
                *to++ = *from;
        }
        *to = '\0';
        found |= strstr(row, text) != NULL;
    }
    return found;
}

static void two_hundred_workers_fit_eighty_columns(void **state)
{
    struct view view = {0};
    AUTO_FCLOSE FILE *output = tmpfile();

    (void)state;
    SCREEN *screen = terminal_open("C", output);

    look_init(&view.look);
    view_receive(&view, pool_of_workers(200, 0));
    view_receive(&view, pool_of_workers(200, 300));
    assert_true(shows(&view, "", " Pss 19.6 GB"));
    assert_true(shows(&view, "", "in 200 processes +1 untracked"));
    assert_true(shows(&view, "", "WARNING pid 1 and 199 more: 1 threads are odd"));
    assert_true(shows(&view, "", "> 200 200M 0 400M 0 0 0 worker --serve"));
    assert_true(shows(&view, "G\n", ">4000000 - - 5.00M - - - UNTRACKED helper"));
    assert_true(shows(&view, "", "201/201 Not tracked: it is 32-bit"));
    assert_true(shows(&view, "sssss", "> 7 7.00M 0 14.3M 0 0 +300K worker"));

    /* The baseline, the order and the cursor outlast a step down. */
    assert_true(shows(&view, "\n", "family > 7 "));
    assert_true(shows(&view, "", " Total 14.3M 0 0 0 0 0 +300K"));
    assert_true(shows(&view, "2\033\033", "> 7 7.00M"));
    assert_true(shows(&view, "/150\n\n", " RSS 300.0 MB"));
    view_receive(&view, pool_of_workers(100, 0));
    assert_true(shows(&view, "", "This process is no longer tracked"));
    assert_true(shows(&view, "\033\033", "in 100 processes"));
    terminal_close(screen);
    view_release(&view);
}

#define LONG_CATEGORY "libgrpc_plugin_support_extra"
#define WORDS "and a good many more words than fit a row, "

static struct report *wordy_report(void)
{
    static const struct frame lead = {
        .function = "billing::storage::detail::InvoiceCache<billing::Invoice>::remember(std::"
                    "string const&, int)",
        .module = "billing",
        .file = "/home/build/src/billing/storage/detail/and/many/more/folders/invoice_cache.cc",
        .line = 1234};
    static const struct frame *const frames[] = {&lead};
    static const int64_t sites[] = {0, 1};
    static const struct cgroup_charge cgroup = {
        .path = "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod0123456789.slice/"
                "app.scope",
        .oom_kills = 2};
    static const struct jit_summary jit = {.runtime = "hotspot"};
    static const struct outside_rss outside;
    static const struct object_holder holder = {
        .path = "billing::storage::detail::all_the_invoices_so_far.by_customer"};
    static const struct object_summary objects = {.holders = &holder, .holder_count = 1};
    struct report *report = report_create();

    report->mode = "sampled";
    report->estimated = true;
    report->overhead_ppm = 12000;
    report->target = (struct report_target){.pid = 1234567,
                                            .command = "/opt/billing/bin/billing-server --port 80",
                                            .runtime = "hotspot",
                                            .allocator = "jemalloc"};
    report->cgroup = &cgroup;
    report->jit = &jit;
    report->outside_rss = &outside;
    report->objects = &objects;
    vec_push(&report->categories, (struct category){.name = LONG_CATEGORY});
    for (uint64_t id = 1; id <= 2; id++)
        vec_push(
            &report->sites,
            (struct site){.id = id, .category = LONG_CATEGORY, .frames = frames, .frame_count = 1});
    vec_push(&report->findings,
             (struct finding){.site = 1,
                              .sites = sites,
                              .site_count = 2,
                              .text = WORDS WORDS
                              "9.1 MB/s " WORDS WORDS WORDS WORDS WORDS WORDS WORDS WORDS,
                              .advice = "Bound-it."});
    return report;
}

static void eighty_columns_cut_off_nothing_that_matters(void **state)
{
    struct view view = {0};
    struct spots spots = {0};
    AUTO_FCLOSE FILE *output = tmpfile();

    (void)state;
    SCREEN *screen = terminal_open("C", output);

    look_init(&view.look);
    view_receive(&view, wordy_report());
    assert_true(shows(&view, "", " 1234567 billing-server "));
    assert_true(shows(&view, "", "9.1 MB/s"));
    assert_true(shows(&view, "", "8 Obj ESTIMATED"));
    assert_true(shows(&view, "", ">" LONG_CATEGORY " "));
    assert_true(shows(&view, "", "w Save m Malloc ? Help"));
    assert_true(shows(&view, "2", "> 0 0 0 0 0 LEAK ..InvoiceCache<...>::remember:1234"));
    assert_true(shows(&view, "", "::remember at invoice_cache.cc:1234"));
    assert_true(shows(&view, "", " In " LONG_CATEGORY));
    assert_true(shows(&view, "\n", "::remember invoice_cache.cc:1234"));
    assert_true(shows(&view, "", "/folders/invoice_cache.cc:1234"));
    assert_true(shows(&view, "3", "Bound-it."));
    assert_true(shows(&view, "5", ".slice/app.scope"));
    assert_true(shows(&view, "", "OOM kills so far: 2"));
    assert_true(shows(&view, "8j", "so_far.by_customer"));

    /* The second row of an alert leads to its finding, and a click on the selected row opens it. */
    view.look.spots = &spots;
    assert_true(shows(&view, "", "9.1 MB/s"));
    view_press(&view, spots_key_at(&spots, 5, 10));
    assert_true(shows(&view, "", "FINDINGS AND WARNINGS"));
    view_press(&view, spots_key_at(&spots, 8, 20));
    assert_true(shows(&view, "", "STACK IN"));
    terminal_close(screen);
    view_release(&view);
    vec_free(&spots.list);
}

static void sorting_passes_over_absent_columns(void **state)
{
    struct order order = {.column = 1};
    const struct {
        int key;
        struct order order;
    } steps[] = {{'s', {4, false}},
                 {'r', {4, true}},
                 {'s', {1, false}},
                 {'S', {4, false}},
                 {KEY_OF_COLUMN(4), {4, true}},
                 {KEY_OF_COLUMN(1), {1, false}}};

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
        assert_true(key_sort(steps[i].key, &order, 0x12));
        assert_int_equal(order.column, steps[i].order.column);
        assert_int_equal(order.reversed, steps[i].order.reversed);
    }
    assert_false(key_sort(KEY_OF_COLUMN(2), &order, 0x12));
    assert_false(key_sort('x', &order, 0x12));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_window_holds_what_a_full_sort_would),
        cmocka_unit_test(the_cursor_stays_with_its_row),
        cmocka_unit_test(compact_figures_take_five_columns),
        cmocka_unit_test(any_keys_and_sizes_send_no_control_character_of_a_name),
        cmocka_unit_test(without_utf8_only_ascii_is_sent),
        cmocka_unit_test(two_hundred_workers_fit_eighty_columns),
        cmocka_unit_test(eighty_columns_cut_off_nothing_that_matters),
        cmocka_unit_test(sorting_passes_over_absent_columns),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
