#include "unit.h"

#include "nmtbpf/ledger/cgroup.h"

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
    struct cgroup_reading reading;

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
    assert_int_equal(reading.room_bytes, 3000);
    assert_int_equal(reading.shared_limit_bytes, 10000);
    assert_int_equal(reading.charge.oom_kills, 2);
    assert_int_equal(reading.charge.swap_bytes, 77);
    assert_true(cgroup_locate("0::/\n", mounts, &place));
    assert_false(cgroup_read(&place, 1000, NULL, &reading));
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

static struct cgroup_charge observe(struct series *history, int64_t second, int64_t held,
                                    int64_t page_cache)
{
    struct cgroup_reading reading = {
        .charge = {.charged_bytes = held + page_cache,
                   .page_cache_bytes = page_cache,
                   .bytes_per_second = FIGURE_UNKNOWN,
                   .time_to_limit_ms = FIGURE_UNKNOWN},
        .room_bytes = 600 * MIB,
    };

    charge_history_add(history, second * 1000, &reading);
    return reading.charge;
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
        cmocka_unit_test(growth_is_that_of_the_last_minute_without_the_page_cache),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
