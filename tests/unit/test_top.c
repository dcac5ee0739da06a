/* `top` on a made-up /proc with cgroup v2, and its screen on made-up snapshots. */
#include "fake_terminal.h"

#include "../../src/output/top/screen.h"
#include "nmtbpf/host/host_watch.h"

#include <ftw.h>
#include <inttypes.h>
#include <stdarg.h>
#include <sys/stat.h>

#define MIB (1LL << 20)
#define ELEVEN_FIELDS " 0 0 0 0 0 0 0 0 0 0 0"
#define HOSTILE "a\033]0;title\a\r\x9b\xc2\x9b\xff\xe2\x80\xae漢字 and then some more words"

struct rig {
    char root[32];
    struct host_watch *watch;
    struct host_snapshot *snapshot;
    int64_t now_ms;
};

__attribute__((format(printf, 4, 5))) static void put(const struct rig *rig, const char *folder,
                                                      const char *name, const char *format, ...)
{
    AUTO_FREE char *parent = mem_printf("%s/%s", rig->root, folder);
    AUTO_FREE char *path = mem_printf("%s/%s", parent, name);
    va_list args;

    mkdir(parent, 0700);

    AUTO_FCLOSE FILE *file = fopen(path, "w");

    assert_non_null(file);
    va_start(args, format);
    vfprintf(file, format, args);
    va_end(args);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *where)
{
    (void)info, (void)kind, (void)where;
    return remove(path);
}

static void put_host(const struct rig *rig, int64_t available_mb)
{
    put(rig, ".", "meminfo",
        "MemTotal: 8388608 kB\nMemFree: 1024 kB\nMemAvailable: %" PRId64
        " kB\nSwapTotal: 1048576 kB\nSwapFree: 524288 kB\n",
        available_mb * 1024);
}

static void put_process(const struct rig *rig, const char *pid, const char *cgroup, int64_t mb,
                        int64_t swap_mb)
{
    int64_t pages = mb * MIB / (int64_t)page_size();

    put(rig, pid, "statm", "%" PRId64 " %" PRId64 " 10 5 0 %" PRId64 " 0\n",
        pages + (int64_t)(swap_mb * MIB / page_size()) + 100, pages + 10, pages);
    put(rig, pid, "status",
        "Name:\tVmSwap: 9 " HOSTILE
        "\nState:\tS\nPPid:\t1\nUid:\t0\t0\nVmSize:\t1 kB\nVmHWM:\t%" PRId64
        " kB\nVmSwap:\t%" PRId64 " kB\n",
        mb * 1024, swap_mb * 1024);
    put(rig, pid, "cgroup", "0::%s\n", cgroup);
    put(rig, pid, "cmdline", "%s", HOSTILE);
}

static void put_cgroup(const struct rig *rig, const char *folder, int64_t held_mb, int64_t cache_mb)
{
    put(rig, folder, "memory.current", "%lld\n", (held_mb + cache_mb) * MIB);
    put(rig, folder, "memory.stat", "anon %lld\nactive_file 0\ninactive_file %lld\n", held_mb * MIB,
        cache_mb * MIB);
}

static int set_up(void **state)
{
    struct rig *rig = *state = mem_alloc(1, sizeof(*rig));

    assert_non_null(mkdtemp(memcpy(rig->root, "/tmp/test_top.XXXXXX", 21)));
    put(rig, "self", "statm", "1\n");
    put(rig, "self", "mountinfo", "30 25 0:26 / %s/cg rw - cgroup2 cgroup2 rw\n", rig->root);
    put(rig, "cg", "cgroup.procs", "1\n");
    put_host(rig, 4096);
    put_process(rig, "1", "/", 1, 0);
    return host_watch_create(rig->root, &rig->watch, NULL);
}

static int tear_down(void **state)
{
    struct rig *rig = *state;

    host_watch_await_commands(rig->watch, 60000);
    host_snapshot_destroy(rig->snapshot);
    host_watch_destroy(rig->watch);
    nftw(rig->root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(rig);
    return 0;
}

static void scan(struct rig *rig)
{
    host_watch_scan(rig->watch, rig->now_ms += 1000, false);
    host_watch_await_commands(rig->watch, 60000);
    host_snapshot_destroy(rig->snapshot);
    rig->snapshot = host_watch_snapshot(rig->watch);
}

/* By pid, or by path. */
static const struct host_entry *find(const struct rig *rig, int64_t pid, const char *path)
{
    for (size_t i = 0; i < rig->snapshot->count; i++) {
        const struct host_entry *entry = &rig->snapshot->entries[i];

        if (path ? strcmp(entry->name, path) == 0 : entry->pid == pid)
            return entry;
    }
    fail_msg("neither %" PRId64 " nor %s is listed", pid, path ?: "a path");
}

static void shared_room_goes_at_the_pace_of_all(void **state)
{
    struct rig *rig = *state;

    put(rig, "cg/pod", "memory.max", "%lld\n", 1000 * MIB);
    put(rig, "cg/pod/a", "memory.max", "max\n");
    for (int second = 0; second <= 10; second++) {
        put_cgroup(rig, "cg/pod", 370 + 3 * second, 600 - 3 * second);
        put_cgroup(rig, "cg/pod/a", 100 + second, 0);
        put_process(rig, "10", "/pod/a/without-controller", 100 + second, 0);
        put_process(rig, "11", "/pod", 100 + 2 * second, 0);
        put_process(rig, "12", "/pod", 170, 0);
        scan(rig);
    }

    const struct host_entry *pod = find(rig, 0, "/pod"), *slow = find(rig, 10, NULL);

    assert_int_equal(rig->snapshot->cgroup_count, 2);
    assert_int_equal(pod->memory_bytes, 970 * MIB);
    assert_int_equal(pod->bytes_per_second, 3 * MIB);
    assert_int_equal(pod->process_count, 3);
    assert_int_equal(pod->limit.room, 600 * MIB);
    assert_int_equal(pod->limit.time_to_limit_ms, 200000);
    assert_string_equal(slow->cgroup->name, "/pod/a");
    assert_string_equal(slow->limit.cgroup, "/pod");
    assert_int_equal(slow->bytes_per_second, MIB);
    assert_int_equal(slow->limit.time_to_limit_ms, 200000);
    assert_int_equal(find(rig, 12, NULL)->limit.room, 600 * MIB);
    assert_int_equal(find(rig, 12, NULL)->limit.time_to_limit_ms, FIGURE_UNKNOWN);
    assert_string_equal(find(rig, 1, NULL)->limit.kind, HEADROOM_HOST);
    assert_int_equal(find(rig, 1, NULL)->limit.room, (4096 + 512) * MIB);
    assert_string_equal(slow->command, "a?]0;title?????????漢字 and then some more words");

    put(rig, "cg/pod/a", "memory.high", "%lld\n", 131 * MIB);
    put_cgroup(rig, "cg/pod/a", 111, 0);
    scan(rig);
    assert_string_equal(find(rig, 10, NULL)->limit.kind, HEADROOM_CGROUP_HIGH);
    assert_int_equal(find(rig, 10, NULL)->limit.time_to_limit_ms, 20000);
}

static void what_another_gives_up_is_not_running_out(void **state)
{
    struct rig *rig = *state;

    put(rig, "cg/pod", "memory.max", "%lld\n", 1000 * MIB);
    for (int second = 0; second <= 12; second++) {
        put_cgroup(rig, "cg/pod", 500, 20LL * second);
        put_process(rig, "10", "/pod", 100 + 10 * second, 0);
        put_process(rig, "11", "/pod", 400 - 10 * second, 0);
        scan(rig);
    }
    assert_int_equal(find(rig, 0, "/pod")->trend, TREND_STEADY);
    assert_int_equal(find(rig, 11, NULL)->bytes_per_second, -10 * MIB);
    assert_int_equal(find(rig, 10, NULL)->bytes_per_second, 10 * MIB);
    assert_int_equal(find(rig, 10, NULL)->limit.time_to_limit_ms, FIGURE_UNKNOWN);
}

static void a_row_must_outgrow_the_swings_of_its_cgroup(void **state)
{
    struct rig *rig = *state;

    put(rig, "cg/pod", "memory.max", "%lld\n", 1000 * MIB);
    for (int second = 0; second <= 45; second++) {
        put_cgroup(rig, "cg/pod", (second < 3 ? 220 : 200) + second, 0);
        put_process(rig, "10", "/pod", 100 + second, 0);
        scan(rig);
        if (second <= 35 || second == 45)
            assert_int_equal(find(rig, 10, NULL)->limit.time_to_limit_ms,
                             second < 45 ? FIGURE_UNKNOWN : 755000);
    }
}

static void growth_goes_on_in_swap(void **state)
{
    struct rig *rig = *state;

    for (int second = 0; second <= 10; second++) {
        put_host(rig, 588 - 10 * second);
        put_process(rig, "10", "/", 500, 10LL * second + 1);
        put_process(rig, "11", "/", 500 - 10 * second, 10LL * second);
        scan(rig);
    }
    assert_int_equal(find(rig, 10, NULL)->bytes_per_second, 10 * MIB);
    assert_int_equal(find(rig, 10, NULL)->limit.time_to_limit_ms, 100000);
    assert_int_equal(rig->snapshot->whole.limit.time_to_limit_ms, 100000);
    assert_int_equal(find(rig, 11, NULL)->trend, TREND_STEADY);
    /* Nothing says that its arguments are in RAM. */
    assert_null(find(rig, 10, NULL)->command);
}

static void arguments_in_swap_are_left_there(void **state)
{
    struct rig *rig = *state;

    /* They are on pages 1 to 3. Process 10 + N has page N in swap. */
    for (int page = 0; page < 5; page++) {
        AUTO_FREE char *pid = mem_printf("%d", 10 + page);
        AUTO_FREE char *path = mem_printf("%s/%s/pagemap", rig->root, pid);
        uint64_t entries[5] = {0};

        put_process(rig, pid, "/", 1, 1);
        put(rig, pid, "stat", "1 (a) b) S%s%s%s%s %" PRIu64 " %" PRIu64 " 0\n", ELEVEN_FIELDS,
            ELEVEN_FIELDS, ELEVEN_FIELDS, ELEVEN_FIELDS, page_size() + 9, 4 * page_size());
        entries[page] = 1ULL << 62;

        AUTO_FCLOSE FILE *pagemap = fopen(path, "w");

        assert_int_equal(fwrite(entries, sizeof(entries), 1, pagemap), 1);
    }
    scan(rig);
    for (int page = 0; page < 5; page++)
        assert_int_equal(!find(rig, 10 + page, NULL)->command, page >= 1 && page <= 3);
}

/* A pipe with no writer holds its reader as the lock on a process's mappings would. */
static void a_command_line_that_never_comes_holds_up_nothing(void **state)
{
    struct rig *rig = *state;
    AUTO_FREE char *path = mem_printf("%s/11/cmdline", rig->root);

    put_process(rig, "10", "/", 1, 0);
    put_process(rig, "11", "/", 1, 0);
    put_process(rig, "12", "/", 1, 0);
    assert_int_equal(unlink(path) | mkfifo(path, 0600), 0);
    do {
        host_watch_scan(rig->watch, rig->now_ms += 1000, false);
        host_watch_await_commands(rig->watch, 60);
        host_snapshot_destroy(rig->snapshot);
        rig->snapshot = host_watch_snapshot(rig->watch);
        assert_true(rig->now_ms < 1000000);
    } while (!find(rig, 1, NULL)->command || !find(rig, 10, NULL)->command ||
             !find(rig, 12, NULL)->command);
    assert_null(find(rig, 11, NULL)->command);
    assert_int_equal(find(rig, 11, NULL)->held_bytes, MIB);
    put(rig, "11", "cmdline", "at last");
}

static void a_new_cgroup_at_an_old_path_has_no_past(void **state)
{
    struct rig *rig = *state;
    AUTO_FREE char *folder = mem_printf("%s/cg/unit", rig->root);
    AUTO_FREE char *aside = mem_printf("%s/aside", rig->root);

    put_process(rig, "10", "/unit", 1, 0);
    for (int second = 0; second <= 10; second++) {
        put_cgroup(rig, "cg/unit", 10LL * second, 0);
        scan(rig);
    }
    assert_int_equal(find(rig, 0, "/unit")->trend, TREND_GROWING);
    assert_int_equal(rename(folder, aside), 0);
    put_cgroup(rig, "cg/unit", 110, 0);
    scan(rig);
    scan(rig);
    assert_ptr_equal(find(rig, 10, NULL)->cgroup, find(rig, 0, "/unit"));
    assert_int_equal(find(rig, 0, "/unit")->trend, TREND_UNKNOWN);
}

static void in_a_crowd_one_that_wakes_is_soon_seen(void **state)
{
    struct rig *rig = *state;

    for (int pid = 100; pid < 700; pid++) {
        AUTO_FREE char *name = mem_printf("%d", pid);

        put_process(rig, name, "/", pid == 100 ? 100 : 1, 0);
    }
    for (int second = 0; second < 8; second++)
        scan(rig);
    for (int second = 1; second <= 16; second++) {
        put_process(rig, "100", "/", 100 + second, 0);
        put_process(rig, "101", "/", 1 + second, 0);
        scan(rig);
        assert_int_equal(find(rig, 100, NULL)->held_bytes, (100 + second) * MIB);
        if (second >= 4)
            assert_int_equal(find(rig, 101, NULL)->held_bytes, (1 + second) * MIB);
    }
    assert_int_equal(rig->snapshot->count, 601);
    assert_int_equal(find(rig, 101, NULL)->bytes_per_second, MIB);
}

/* Its processes have any parents, circles too. */
static struct host_snapshot *any_snapshot(uint64_t *seed)
{
    struct host_snapshot *snapshot = mem_alloc(1, sizeof(*snapshot));

    snapshot->cgroup_count = random_below(seed, 25);
    snapshot->count = snapshot->cgroup_count + random_below(seed, 60);
    snapshot->total_bytes = random_below(seed, 5) ? 1 << 30 : FIGURE_UNKNOWN;
    snapshot->swap_total_bytes = (int64_t)random_below(seed, 2) << 30;
    snapshot->entries = arena_alloc(&snapshot->arena, snapshot->count, sizeof(struct host_entry));
    for (size_t i = 0, cgroups = snapshot->cgroup_count; i < snapshot->count; i++) {
        struct host_entry *entry = &snapshot->entries[i];
        size_t around = MIN(i, cgroups);

        *entry = (struct host_entry){
            .kind = i < cgroups ? HOST_CGROUP : HOST_PROCESS,
            .id = i + 1,
            .pid = (int64_t)i,
            .memory_bytes =
                random_below(seed, 9) ? (int64_t)random_below(seed, 1ULL << 50) : FIGURE_UNKNOWN,
            .trend = random_below(seed, 5),
            .bytes_per_second = (int64_t)random_below(seed, 1 << 30) - (1 << 29),
            .limit = {HEADROOM_CGROUP, HOSTILE, "bytes", 100, 90, 10, 60,
                      random_below(seed, 3) ? FIGURE_UNKNOWN
                                            : (int64_t)random_below(seed, 1 << 22)},
            .user = HOSTILE,
            .name = random_below(seed, 2) ? "/bin/odd" : HOSTILE,
            .cgroup = around && random_below(seed, 20)
                          ? &snapshot->entries[around - 1 - random_below(seed, MIN(around, 2))]
                          : NULL,
        };
        if (i < cgroups) {
            entry->parent = entry->cgroup;
            entry->name = arena_printf(&snapshot->arena, "%s/漢%zu",
                                       entry->parent ? entry->parent->name : "", i);
        } else if (random_below(seed, 10)) {
            entry->parent =
                &snapshot->entries[cgroups + random_below(seed, snapshot->count - cgroups)];
        }
    }
    return snapshot;
}

static void a_tree_has_each_process_once_and_the_largest_branch_first(void **state)
{
    uint64_t seed = 1;
    struct top_rows rows = {0};

    (void)state;
    for (int round = 0; round < 1000; round++) {
        struct host_snapshot *snapshot = any_snapshot(&seed);
        struct top_order order = {HOST_PROCESS, TOP_MEMORY, .as_tree = true};
        const struct host_entry *path[100];
        int64_t largest = INT64_MIN, largest_in_first = INT64_MIN;
        bool seen[100] = {0};
        int roots = 0;

        top_arrange(snapshot, &order, &rows);
        assert_int_equal(rows.list.count, snapshot->count - snapshot->cgroup_count);
        vec_for_each (row, &rows.list) {
            assert_false(seen[row->entry->id]);
            seen[row->entry->id] = true;
            path[row->depth] = row->entry;
            if (row->depth)
                assert_ptr_equal(row->entry->parent, path[row->depth - 1]);
            roots += !row->depth;
            largest = MAX(largest, row->entry->memory_bytes);
            largest_in_first = roots == 1 ? largest : largest_in_first;
        }
        assert_int_equal(largest_in_first, largest);
        host_snapshot_destroy(snapshot);
    }
    vec_free(&rows.list);
}

static void any_keys_and_clicks_at_any_size_attach_to_what_is_selected(void **state)
{
    static const int keys[] = {'j', 'j', 'j', 'k', 'G',  'g',    's',      'S',       'r', 'M',
                               'R', 'T', 'N', 't', 't',  '/',    '\n',     '\n',      ' ', '-',
                               '+', 'p', '?', 'o', '\t', ESCAPE, KEY_LEFT, KEY_NPAGE, 127, 0xe6};
    AUTO_FCLOSE FILE *output = fopen("/dev/null", "r+");
    struct spots spots = {0};
    struct top_screen screen;
    uint64_t seed = 2;
    int attaches = 0;

    (void)state;
    SCREEN *terminal = terminal_open("C.UTF-8", output);

    top_screen_init(&screen);
    look_init(&screen.look);
    screen.look.spots = &spots;
    for (int step = 0; step < 5000; step++) {
        int key = random_below(&seed, 4)
                      ? keys[random_below(&seed, ARRAY_SIZE(keys))]
                      : spots_key_at(&spots, (int)random_below(&seed, (uint64_t)LINES),
                                     (int)random_below(&seed, (uint64_t)COLS));

        if (step % 20 == 0) {
            top_screen_show(&screen, any_snapshot(&seed));
        } else if (step % 50 == 1) {
            terminal_resize_at_random(&seed);
        } else if (key != NO_KEY) {
            const struct host_entry *entry = top_screen_press(&screen, key).attach;
            size_t cursor = screen.tabs[screen.kind].scroller.cursor;

            attaches += entry != NULL;
            if (entry)
                assert_ptr_equal(entry, screen.rows.list.items[cursor].entry);
        }
        erase();
        spots.list.count = 0;
        top_screen_draw(&screen, COLS, LINES);
    }
    assert_in_range(attaches, 50, 500);
    terminal_close(terminal);
    top_screen_release(&screen);
    vec_free(&spots.list);
}

#define with_rig(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        with_rig(shared_room_goes_at_the_pace_of_all),
        with_rig(what_another_gives_up_is_not_running_out),
        with_rig(a_row_must_outgrow_the_swings_of_its_cgroup),
        with_rig(growth_goes_on_in_swap),
        with_rig(arguments_in_swap_are_left_there),
        with_rig(a_command_line_that_never_comes_holds_up_nothing),
        with_rig(in_a_crowd_one_that_wakes_is_soon_seen),
        with_rig(a_new_cgroup_at_an_old_path_has_no_past),
        cmocka_unit_test(a_tree_has_each_process_once_and_the_largest_branch_first),
        cmocka_unit_test(any_keys_and_clicks_at_any_size_attach_to_what_is_selected),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
