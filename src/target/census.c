#include "nmtbpf/target/census.h"

#include "nmtbpf/base/file.h"
#include "nmtbpf/base/table.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/target/glance.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#define PF_KTHREAD 0x00200000
#define STAT_LIMIT 4096
#define LISTING_LIMIT (64 << 20)

/* Where systemd and others mount the hierarchies of v2 and v1. */
static const char *const hierarchies[] = {"/sys/fs/cgroup", "/sys/fs/cgroup/memory",
                                          "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd"};

typedef VEC(char *) folder_list;

static char *read_proc(pid_t pid, const char *name)
{
    AUTO_FREE char *path = mem_printf("/proc/%d/%s", pid, name);
    char *text;

    return file_read(AT_FDCWD, path, STAT_LIMIT, &text, NULL) ? NULL : text;
}

bool census_read(pid_t pid, struct process_facts *facts)
{
    AUTO_FREE char *stat = read_proc(pid, "stat");
    const char *name = stat ? strchr(stat, '(') : NULL, *rest = name ? strrchr(name, ')') : NULL;

    if (!rest)
        return false;
    snprintf(facts->name, sizeof(facts->name), "%.*s", (int)(rest - name - 1), name + 1);
    text_clean(facts->name);
    facts->parent = (pid_t)glance_stat_field(stat, STAT_PARENT);
    facts->is_kernel_thread = glance_stat_field(stat, STAT_FLAGS) & PF_KTHREAD;
    facts->started_ms = glance_started_ms(stat);
    facts->resident_bytes = (int64_t)(glance_stat_field(stat, STAT_RESIDENT_PAGES) * page_size());
    return true;
}

int64_t census_anonymous_bytes(pid_t pid)
{
    AUTO_FREE char *statm = read_proc(pid, "statm");
    int64_t resident, of_files;

    if (!statm || sscanf(statm, "%*s %" SCNd64 " %" SCNd64, &resident, &of_files) != 2 || !resident)
        return -1;
    return (resident - of_files) * (int64_t)page_size();
}

struct lineage {
    pid_t pid, parent;
};

void census_add_descendants(pid_list *pids)
{
    VEC(struct lineage) others = {0};
    struct table known = {0};
    DIR *proc = opendir("/proc");

    for (struct dirent *entry; proc && (entry = readdir(proc));) {
        struct process_facts facts;
        int64_t pid;

        if (parse_integer(entry->d_name, 1, INT_MAX, &pid) && pid != getpid() &&
            census_read((pid_t)pid, &facts))
            vec_push(&others, (struct lineage){.pid = (pid_t)pid, .parent = facts.parent});
    }
    if (proc)
        closedir(proc);
    vec_for_each (pid, pids)
        table_put(&known, *pid, pids);
    /* A child has the higher pid, unless they have wrapped. */
    for (size_t before = 0; before != pids->count;) {
        before = pids->count;
        vec_for_each (other, &others) {
            if (table_get(&known, other->parent) && !table_get(&known, other->pid)) {
                table_put(&known, other->pid, pids);
                vec_push(pids, other->pid);
            }
        }
    }
    table_release(&known);
    vec_free(&others);
}

/* Takes `path`. */
static bool take_if_cgroup(char *path, char **folder)
{
    AUTO_FREE char *listing = mem_printf("%s/cgroup.procs", path);
    struct statfs system;

    *folder = statfs(listing, &system) == 0 &&
                      (system.f_type == CGROUP_SUPER_MAGIC || system.f_type == CGROUP2_SUPER_MAGIC)
                  ? realpath(path, NULL)
                  : NULL;
    free(path);
    return *folder;
}

int census_find_cgroup(const char *path, char **folder, struct error *err)
{
    if (take_if_cgroup(mem_strdup(path), folder))
        return 0;
    for (size_t i = 0; i < ARRAY_SIZE(hierarchies); i++) {
        if (take_if_cgroup(mem_printf("%s/%s", hierarchies[i], path), folder))
            return 0;
    }
    return fail(err, -ENOENT,
                "there is no cgroup '%s'; give its folder, or its path as in /proc/PID/cgroup",
                path);
}

/* `top` and the folders below it whose names end in `suffix`, the nearest first. False if there are
 * too many. */
static bool list_folders(const char *top, const char *suffix, folder_list *folders)
{
    bool is_whole = true;

    vec_push(folders, mem_strdup(top));
    for (size_t i = 0; i < folders->count; i++) {
        DIR *folder = opendir(folders->items[i]);

        for (struct dirent *entry; folder && (entry = readdir(folder));) {
            size_t stem = strlen(entry->d_name) - MIN(strlen(suffix), strlen(entry->d_name));

            if (entry->d_type != DT_DIR || !strcmp(entry->d_name, ".") ||
                !strcmp(entry->d_name, "..") || strcmp(entry->d_name + stem, suffix) != 0)
                continue;

            char *path = mem_printf("%s/%s", folders->items[i], entry->d_name);

            is_whole &= folders->count < CENSUS_MOST_CGROUPS && strlen(path) < PATH_MAX - NAME_MAX;
            if (is_whole)
                vec_push(folders, path);
            else
                free(path);
        }
        if (folder)
            closedir(folder);
    }
    return is_whole;
}

static void release_folders(folder_list *folders)
{
    vec_for_each (folder, folders)
        free(*folder);
    vec_free(folders);
}

/* Only slices are searched: inside a service or a scope, a user or a container chooses the names.
 * systemd puts "_" before a name that could be taken for a controller's file. */
static bool find_in_slices(const char *hierarchy, const char *unit, char **folder)
{
    folder_list slices = {0};

    *folder = NULL;
    list_folders(hierarchy, ".slice", &slices);
    vec_for_each (slice, &slices) {
        if (take_if_cgroup(mem_printf("%s/%s", *slice, unit), folder) ||
            take_if_cgroup(mem_printf("%s/_%s", *slice, unit), folder))
            break;
    }
    release_folders(&slices);
    return *folder;
}

int census_find_unit(const char *name, char **folder, struct error *err)
{
    static const char *const types[] = {".service", ".scope", ".slice",
                                        ".socket",  ".mount", ".swap"};
    const char *dot = strrchr(name, '.'), *type = ".service";

    for (size_t i = 0; dot && i < ARRAY_SIZE(types); i++)
        type = strcmp(dot, types[i]) == 0 ? "" : type;

    AUTO_FREE char *unit = mem_printf("%s%s", name, type);

    if (strchr(name, '/'))
        return fail(err, -EINVAL, "'%s' is no unit's name; for a path, use --cgroup", name);
    /* Under v1, a unit need have no folder of its own for memory, or may share it. */
    for (size_t i = ARRAY_SIZE(hierarchies); i-- > 0;) {
        if (find_in_slices(hierarchies[i], unit, folder))
            return 0;
    }
    return fail(err, -ENOENT,
                "the system's unit %s is not running; for an alias or a user's unit, give "
                "--cgroup the path that `systemctl status` shows",
                unit);
}

bool census_add_cgroup(const char *folder, pid_list *pids)
{
    folder_list folders = {0};
    bool is_whole = list_folders(folder, "", &folders);

    vec_for_each (each, &folders) {
        AUTO_FREE char *path = mem_printf("%s/cgroup.procs", *each), *listing = NULL;
        int64_t pid;

        if (file_read(AT_FDCWD, path, LISTING_LIMIT, &listing, NULL))
            continue;
        for (char *rest = listing, *line; (line = strsep(&rest, "\n"));) {
            if (parse_integer(line, 1, INT_MAX, &pid))
                vec_push(pids, (pid_t)pid);
            else
                is_whole &= !*line;
        }
    }
    release_folders(&folders);
    return is_whole;
}
