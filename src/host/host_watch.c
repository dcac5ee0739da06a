#include "nmtbpf/host/host_watch.h"

#include "nmtbpf/base/file.h"
#include "nmtbpf/base/text.h"
#include "snapshot.h"

#include <pwd.h>
#include <sys/resource.h>

#define MEMINFO_LIMIT (1 << 20)
/* For the readers of command lines, the terminal and the outputs. */
#define RESERVED_FDS 64

struct host_watch {
    struct processes processes;
    struct groups groups;
    struct table users; /* names, by uid */
    struct arena arena;
    int64_t first_ms, last_ms;

    struct machine machine;
};

/* The file alone: getpwuid might ask a daemon, which is one of the processes. */
static void read_users(struct host_watch *watch)
{
    AUTO_FCLOSE FILE *file = fopen("/etc/passwd", "re");

    for (const struct passwd *user; file && (user = fgetpwent(file));) {
        if (!table_get(&watch->users, user->pw_uid))
            table_put(&watch->users, user->pw_uid,
                      text_clean(arena_strdup(&watch->arena, user->pw_name)));
    }
}

static void read_memory(struct host_watch *watch)
{
    AUTO_FREE char *text = NULL;

    file_read(watch->groups.proc_fd, "meminfo", MEMINFO_LIMIT, &text, NULL);
    watch->machine.total = glance_number(text, "MemTotal:") * 1024;
    watch->machine.free = glance_number(text, "\nMemFree:") * 1024;
    watch->machine.available = glance_number(text, "\nMemAvailable:") * 1024;
    watch->machine.swap_total = glance_number(text, "\nSwapTotal:") * 1024;
    watch->machine.swap_free = glance_number(text, "\nSwapFree:") * 1024;
}

int host_watch_create(const char *proc, struct host_watch **out, struct error *err)
{
    DIR *folder = opendir(proc);
    struct rlimit files = {0};

    if (!folder)
        return fail_errno(err, "cannot open %s", proc);
    if (faccessat(dirfd(folder), "self/statm", R_OK, 0)) {
        closedir(folder);
        return fail(err, -ENOENT,
                    "%s is missing, or belongs to another pid namespace than nmtbpf's; mount this "
                    "one's (with unshare, give --mount-proc)",
                    proc);
    }

    struct host_watch *watch = *out = mem_alloc(1, sizeof(*watch));

    getrlimit(RLIMIT_NOFILE, &files);
    watch->groups.proc_fd = dirfd(folder);
    watch->processes =
        (struct processes){.proc = folder,
                           .groups = &watch->groups,
                           .commands = commands_create(dirfd(folder)),
                           .spare_fds = MAX(files.rlim_cur, RESERVED_FDS) - RESERVED_FDS};
    read_users(watch);
    return 0;
}

void host_watch_destroy(struct host_watch *watch)
{
    if (!watch)
        return;
    commands_destroy(watch->processes.commands);
    processes_release(&watch->processes);
    groups_release(&watch->groups);
    closedir(watch->processes.proc);
    table_release(&watch->users);
    arena_release(&watch->arena);
    free(watch);
}

static int64_t host_used(const struct host_watch *watch)
{
    return watch->machine.total - watch->machine.available + watch->machine.swap_total -
           watch->machine.swap_free;
}

void host_watch_scan(struct host_watch *watch, int64_t now_ms, bool reads_all)
{
    watch->first_ms = watch->processes.scans ? watch->first_ms : now_ms;
    watch->last_ms = now_ms;
    read_memory(watch);
    if (watch->machine.available >= 0)
        trend_add(&watch->machine.trend, now_ms, host_used(watch));
    processes_scan(
        &watch->processes,
        (struct scan){now_ms, watch->machine.swap_free != watch->machine.swap_total, reads_all});
    if (groups_scan(&watch->groups, now_ms)) {
        processes_leave_gone_groups(&watch->processes);
        groups_sweep(&watch->groups);
    }
}

void host_watch_await_commands(struct host_watch *watch, int most_ms)
{
    commands_run(watch->processes.commands, most_ms);
}

bool host_watch_still_has(const struct host_watch *watch, const struct host_entry *entry)
{
    const struct process *process = table_get(&watch->processes.by_pid, (uint64_t)entry->pid);

    return process && process->id == entry->id &&
           (process->fd < 0 || glance_sizes(process->fd, &(struct glance_sizes){0}) == 0);
}

struct host_snapshot *host_watch_snapshot(struct host_watch *watch)
{
    processes_take_commands(&watch->processes);

    struct host_snapshot *snapshot =
        snapshot_of_host(&watch->machine, &watch->processes, &watch->users);

    snapshot->duration_ms = watch->last_ms - watch->first_ms;
    return snapshot;
}
