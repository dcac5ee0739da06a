#include "unit.h"

#include "nmtbpf/ledger/cgroup.h"
#include "nmtbpf/model/headroom.h"

#include <ftw.h>
#include <sys/stat.h>

#define MIB (1LL << 20)
#define V2_MOUNT "30 25 0:26 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n"
#define V1_MOUNTS                                                                                  \
    "31 30 0:27 / /cg/cpu rw - cgroup cgroup rw,cpu\n"                                             \
    "32 30 0:28 /docker/ab /cg/my\\040memory rw - cgroup cgroup rw,cpuset,memory\n"

static void a_cgroup_is_found_under_its_mount(void **state)
{
    static const struct {
        const char *membership, *mounts, *folder;
    } cases[] = {
        {"0::/a/b:c\n", V2_MOUNT, "/sys/fs/cgroup/a/b:c"},
        {"0::/\n", V2_MOUNT, "/sys/fs/cgroup"},
        {"0::/x\n4:cpuset,memory:/docker/ab/c\n", V2_MOUNT V1_MOUNTS, "/cg/my memory/c"},
        {"4:memory:/docker/ab\n0::/x\n", V2_MOUNT V1_MOUNTS, "/cg/my memory"},
        {"4:memory:/docker/abc\n", V1_MOUNTS, NULL},
        {"4:memory:/a\n0::/a\n", V2_MOUNT, NULL},
        {"0::/../outside\n", V2_MOUNT, NULL},
        {"1:name=memory:/a\n", V2_MOUNT V1_MOUNTS, NULL},
        {"", V2_MOUNT, NULL},
    };
    struct cgroup_place place;

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_int_equal(cgroup_locate(cases[i].membership, cases[i].mounts, &place),
                         cases[i].folder != NULL);
        if (cases[i].folder)
            assert_string_equal(place.folder, cases[i].folder);
    }
}

static void damaged_text_never_leads_outside_a_mount(void **state)
{
    uint64_t seed = 3;
    struct cgroup_place place;

    (void)state;
    for (int round = 0; round < 20000; round++) {
        char membership[] = "4:memory:/docker/ab/c\n0::/x\n", mounts[] = V1_MOUNTS V2_MOUNT;

        membership[random_below(&seed, sizeof(membership) - 1)] = ":/,\n"[random_below(&seed, 5)];
        for (int i = 0; i < 3; i++)
            mounts[random_below(&seed, sizeof(mounts) - 1)] = " -\\/\n7"[random_below(&seed, 7)];
        if (cgroup_locate(membership, mounts, &place)) {
            assert_in_range(place.mount_length, 0, strlen(place.folder));
            assert_true(strchr("/", place.folder[place.mount_length]) != NULL);
        }
    }
}

static void put(const char *root, const char *name, const char *text)
{
    AUTO_FREE char *path = mem_printf("%s/%s", root, name);

    if (!text) {
        assert_int_equal(mkdir(path, 0700), 0);
        return;
    }

    AUTO_FCLOSE FILE *file = fopen(path, "w");

    assert_non_null(file);
    fputs(text, file);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *where)
{
    (void)info, (void)kind, (void)where;
    return remove(path);
}

static void v2_is_read_up_to_the_ancestor_with_least_room(void **state)
{
    static const char *const files[][2] = {
        {"pod"},
        {"pod/memory.current", "9000\n"},
        {"pod/memory.max", "10000\n"},
        {"pod/memory.stat", "anon 5000\nfile 2500\nshmem 500\n"},
        {"pod/app"},
        {"pod/app/memory.current", "4000\n"},
        {"pod/app/memory.max", "8000\n"},
        {"pod/app/memory.stat", "anon_thp 7\nanon 1500\nfile_mapped 9\nfile 1900\nkernel_stack 3\n"
                                "kernel 400\nsock 100\nshmem 500\n"},
        {"pod/app/memory.events", "oom 5\noom_kill 2\noom_group_kill 0\n"},
        {"pod/app/memory.swap.current", "77\n"},
        {"pod/app/cgroup.procs", "12\n13\n"},
        {"pod/app/no-controller"},
    };
    char root[] = "/tmp/nmtbpf-cgroup-XXXXXX";
    struct cgroup_place place, sidecar;
    struct cgroup_reading reading = {0};

    (void)state;
    assert_non_null(mkdtemp(root));
    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        put(root, files[i][0], files[i][1]);

    AUTO_FREE char *mounts = mem_printf("1 1 0:1 / %s rw - cgroup2 none rw\n", root);

    assert_true(cgroup_locate("0::/pod/app/no-controller\n", mounts, &place));
    assert_true(cgroup_locate("0::/pod/app2\n", mounts, &sidecar));
    assert_true(cgroup_read(&place, 1000, &sidecar, &reading));

    struct cgroup_parts parts = cgroup_parts(&reading.charge);
    const int64_t expected[CGROUP_PART_COUNT] = {1000, 500, 1400, 500, 500, 100};

    assert_string_equal(reading.charge.path, "/pod/app");
    for (size_t i = 0; i < CGROUP_PART_COUNT; i++)
        assert_int_equal(parts.items[i].bytes, expected[i]);
    assert_int_equal(reading.charge.limit_bytes, 10000);
    assert_int_equal(reading.charge.room_bytes, 3000);
    assert_int_equal(reading.shared_limit_bytes, 10000);
    assert_int_equal(reading.charge.oom_kills, 2);
    assert_int_equal(reading.charge.swap_bytes, 77);
    assert_true(cgroup_locate("0::/\n", mounts, &place));
    assert_false(cgroup_read(&place, 1000, NULL, &reading));
    vec_free(&reading.ceilings);
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

/* A pod with a limit of 1000, and in it an app. Each is given as its charge, then its statistics.
 */
static struct cgroup_reading read_tree(const char *const pod[2], const char *const app[2],
                                       const char *app_high)
{
    const char *const files[][2] = {
        {"pod"},
        {"pod/memory.max", "1000\n"},
        {"pod/memory.high", "max\n"},
        {"pod/memory.current", pod[0]},
        {"pod/memory.stat", pod[1]},
        {"pod/app"},
        {"pod/app/memory.max", "max\n"},
        {"pod/app/memory.high", app_high},
        {"pod/app/memory.current", app[0]},
        {"pod/app/memory.stat", app[1]},
    };
    char root[] = "/tmp/nmtbpf-cgroup-XXXXXX";
    struct cgroup_reading reading = {0};
    struct cgroup_place place;

    assert_non_null(mkdtemp(root));
    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        put(root, files[i][0], files[i][1]);

    AUTO_FREE char *mounts = mem_printf("1 1 0:1 / %s rw - cgroup2 none rw\n", root);

    assert_true(cgroup_locate("0::/pod/app\n", mounts, &place));
    assert_true(cgroup_read(&place, 100, NULL, &reading));
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    reading.charge.path = NULL;
    return reading;
}

static void room_is_what_the_kernel_could_free_where_the_limit_is(void **state)
{
    static const char *const app[] = {"300", "anon 300\nfile 0\nshmem 0\n"};
    static const struct {
        const char *pod[2];
        int64_t room;
    } cases[] = {
        {{"980", "anon 980\nfile 0\nshmem 0\n"}, 20},
        {{"980", "file 800\nshmem 0\nactive_file 300\ninactive_file 500\nunevictable 0\n"}, 820},
        {{"980", "file 800\nshmem 0\nactive_file 0\ninactive_file 0\nunevictable 800\n"}, 20},
        {{"980", "file 800\nshmem 0\nunevictable 800\n"}, 20},
        /* Locked anonymous memory takes nothing from the page cache. */
        {{"980", "file 100\nshmem 0\nactive_file 0\ninactive_file 100\nunevictable 800\n"}, 120},
        {{"980", "file 0\nshmem 0\nkernel 650\nslab_reclaimable 600\nslab_unreclaimable 50\n"},
         620},
        {{"1010", "anon 1010\nfile 0\nshmem 0\n"}, 0},
    };

    (void)state;
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct cgroup_reading reading = read_tree(cases[i].pod, app, "max\n");

        assert_int_equal(reading.charge.room_bytes, cases[i].room);
        assert_int_equal(reading.ceilings.count, 1);
        assert_int_equal(reading.ceilings.items->path_length, strlen("/pod"));
        assert_int_equal(MIN(reading.ceilings.items->held_bytes, 1000), 1000 - cases[i].room);
        vec_free(&reading.ceilings);
    }
}

static void memory_high_is_a_limit_of_its_own_and_slab_stays_kernel_memory(void **state)
{
    static const char *const both[] = {
        "500", "anon 300\nfile 0\nshmem 0\nkernel 200\nslab_reclaimable 190\n"};
    struct cgroup_reading reading = read_tree(both, both, "320\n");
    const struct cgroup_ceiling *high = reading.ceilings.items;

    (void)state;
    assert_int_equal(reading.ceilings.count, 2);
    assert_true(high->throttles && !high[1].throttles);
    assert_int_equal(high->limit_bytes - high->held_bytes, 10);
    assert_int_equal(reading.charge.limit_bytes, 1000);
    assert_int_equal(reading.charge.kernel_bytes, 200);
    assert_int_equal(reading.charge.reclaimable_bytes, 190);
    vec_free(&reading.ceilings);
}

static void the_limit_that_is_reached_first_comes_first(void **state)
{
    const int64_t week_ms = 7LL * 24 * 3600 * 1000;
    struct headroom all[] = {
        {"d", .limit = 100, .used = 50, .room = 50, .time_to_limit_ms = week_ms},
        {"c", .limit = 100, .used = 98, .room = 2, .time_to_limit_ms = FIGURE_UNKNOWN},
        {"b", .limit = 100, .used = 10, .room = 90, .time_to_limit_ms = 5000},
        {"a", .limit = 100, .used = 101, .room = 0, .time_to_limit_ms = FIGURE_UNKNOWN},
    };

    (void)state;
    qsort(all, ARRAY_SIZE(all), sizeof(*all), headroom_compare);
    for (size_t i = 0; i < ARRAY_SIZE(all); i++)
        assert_int_equal(*all[i].kind, 'a' + i);
}

static struct cgroup_charge observe(struct series *history, int64_t second, int64_t held,
                                    int64_t reclaimable)
{
    struct cgroup_charge charge = {.charged_bytes = held + reclaimable,
                                   .reclaimable_bytes = reclaimable,
                                   .room_bytes = 600 * MIB};

    charge_history_add(history, second * 1000, &charge);
    return charge;
}

static void growth_is_that_of_the_last_minute_without_the_page_cache(void **state)
{
    struct series history = {0};
    struct cgroup_charge charge = observe(&history, 0, 0, 0);
    int64_t second = 1;

    (void)state;
    assert_int_equal(charge.bytes_per_second, FIGURE_UNKNOWN);
    for (; second <= 100; second++)
        charge = observe(&history, second, second * 2 * MIB, 0);
    assert_in_range(charge.bytes_per_second, 2 * MIB - 1, 2 * MIB);
    assert_in_range(charge.time_to_limit_ms, 299999, 300000);
    for (; second <= 162; second++)
        charge = observe(&history, second, 200 * MIB + second % 2 * 4096, second * MIB);
    assert_int_equal(charge.bytes_per_second, 0);
    assert_int_equal(charge.time_to_limit_ms, FIGURE_UNKNOWN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cgroup_is_found_under_its_mount),
        cmocka_unit_test(damaged_text_never_leads_outside_a_mount),
        cmocka_unit_test(v2_is_read_up_to_the_ancestor_with_least_room),
        cmocka_unit_test(room_is_what_the_kernel_could_free_where_the_limit_is),
        cmocka_unit_test(memory_high_is_a_limit_of_its_own_and_slab_stays_kernel_memory),
        cmocka_unit_test(the_limit_that_is_reached_first_comes_first),
        cmocka_unit_test(growth_is_that_of_the_last_minute_without_the_page_cache),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
