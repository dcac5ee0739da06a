/* A scan costs one read of statm for each process. Its other files cost twenty times as much, and
 * seldom change, so it is studied only now and then. */
#include "processes.h"

#include "nmtbpf/base/text.h"

/* Scans from one study to the next. A newcomer's begin at 1, and double: it may yet take a title, a
 * user or a cgroup. */
#define PATIENCE_WITH_IDLE 32
#define PATIENCE_WITH_BUSY 16
/* Among so many, one that is smaller than this and has been still for so many scans is read, and
 * studied, a quarter as often. Any other process with its pid has another inode. */
#define CROWD 500
#define SMALL_BYTES (32 << 20)
#define STILL_SCANS 4
#define TURNS 4

static void destroy(struct processes *processes, struct process *process)
{
    processes->spare_fds += process->fd >= 0;
    cleanup_close(&process->fd);
    for (size_t i = 0; i < RESOURCE_COUNT; i++)
        free(process->resources[i]);
    free(process->trend);
    free(process->command);
    free(process);
}

void processes_release(struct processes *processes)
{
    vec_for_each (process, &processes->all)
        destroy(processes, *process);
    vec_free(&processes->all);
    table_release(&processes->by_pid);
}

static void read_limits(int proc_fd, struct process *process)
{
    static const char *const labels[RESOURCE_COUNT] = {"\nMax address space", "\nMax data size"};
    AUTO_FREE char *text = glance_file(proc_fd, process->pid, "limits");

    for (size_t i = 0; i < RESOURCE_COUNT; i++) {
        int64_t limit = glance_number(text, labels[i]);

        /* The kernel lets mappings pass a soft limit of 0 on data. */
        if (limit > 0) {
            process->resources[i] = process->resources[i] ?: mem_alloc(1, sizeof(struct resource));
            process->resources[i]->limit = limit;
        } else {
            free(process->resources[i]);
            process->resources[i] = NULL;
        }
    }
}

static void study(struct processes *processes, struct process *process)
{
    int proc_fd = dirfd(processes->proc);
    AUTO_FREE char *membership = glance_file(proc_fd, process->status.live_thread, "cgroup");

    process->group = membership ? groups_find(processes->groups, membership) : NULL;
    read_limits(proc_fd, process);
    /* The page that holds it would never grow cold, so an idle process's is left alone. */
    if (process->has_stirred && !process->awaits_command) {
        commands_ask(processes->commands, process->pid, process->id);
        process->awaits_command = true;
    }
    process->has_stirred = process->patience < PATIENCE_WITH_BUSY / 2;
}

static bool takes_turns(const struct processes *processes, const struct process *process)
{
    return processes->all.count > CROWD && process->fd >= 0 &&
           process->sizes.resident < SMALL_BYTES &&
           processes->scans - process->changed_at > STILL_SCANS;
}

static bool is_due(const struct processes *processes, const struct process *process)
{
    uint64_t waited = processes->scans - process->studied_at;
    pid_t parent = process->status.parent;
    const struct process *known = table_get(&processes->by_pid, (uint64_t)parent);

    /* An orphan has been given another parent. */
    return waited >= process->patience * (takes_turns(processes, process) ? TURNS : 1) ||
           (process->has_stirred && waited >= PATIENCE_WITH_BUSY) ||
           (process->parent_id && (!known || known->id != process->parent_id));
}

static void record(struct process *process, int64_t now_ms)
{
    const struct glance_sizes *sizes = &process->sizes;
    const int64_t used[RESOURCE_COUNT] = {sizes->mapped,
                                          sizes->data_and_stack - process->status.stack_bytes};
    int64_t held = sizes->anonymous + process->status.swap_bytes;
    int64_t below_peak = process->status.peak_resident_bytes - sizes->resident;
    /* With a quarter more, since no two teeth of a saw are alike. */
    int64_t to_regain = below_peak > OUTLOOK_NOISE_BYTES ? below_peak + below_peak / 4 : 0;

    if (!process->trend) {
        process->trend = mem_alloc(1, sizeof(*process->trend));
        process->trend->known_high = held + to_regain;
    }
    process->peak_bytes = MAX(process->peak_bytes, sizes->resident);
    trend_add(process->trend, now_ms, held);
    for (size_t i = 0; i < RESOURCE_COUNT; i++) {
        struct resource *resource = process->resources[i];

        if (!resource)
            continue;
        if (!resource->trend.recent.slots.count)
            resource->trend.known_high = used[i] + to_regain;
        resource->used = used[i];
        trend_add(&resource->trend, now_ms, used[i]);
    }
}

/* It is new, or runs another program. */
static void begin_again(struct processes *processes, struct process *process)
{
    for (size_t i = 0; i < RESOURCE_COUNT; i++) {
        free(process->resources[i]);
        process->resources[i] = NULL;
    }
    free(process->trend);
    free(process->command);
    process->trend = NULL;
    process->command = NULL;
    process->peak_bytes = 0;
    process->has_stirred = true;
    process->patience = 0;
    process->studied_at = processes->scans;
}

static void refresh(struct processes *processes, struct process *process, struct glance_sizes sizes,
                    bool swap_is_in_use)
{
    bool has_changed = memcmp(&sizes, &process->sizes, sizeof(sizes)) != 0;
    /* Then statm tells nothing: its main thread has gone, or all of it has just now. */
    bool is_headless = !sizes.mapped && process->status.live_thread;

    if (sizes.code && sizes.code != process->sizes.code)
        begin_again(processes, process);
    process->has_stirred |= has_changed;
    process->changed_at = has_changed ? processes->scans : process->changed_at;

    bool due = is_due(processes, process);

    if (due || is_headless || (has_changed && (swap_is_in_use || process->status.swap_bytes)))
        process->error = -glance_status(dirfd(processes->proc), process->pid, &process->status);
    process->sizes = sizes.mapped ? sizes : process->status.sizes;
    if (due) {
        process->studied_at = processes->scans;
        process->parent_id = 0;
        /* Those that were there from the start take turns. */
        process->patience = processes->scans == 1
                                ? PATIENCE_WITH_IDLE / 4 + process->id % PATIENCE_WITH_IDLE
                                : MIN(MAX(2 * process->patience, 1), PATIENCE_WITH_IDLE);
    }
    if (process->error || !process->status.live_thread)
        process->group = NULL;
    else if (due)
        study(processes, process);
    if (has_changed)
        group_stir(process->group);
}

static struct process *add(struct processes *processes, pid_t pid, struct glance_sizes *sizes)
{
    struct process *process = mem_alloc(1, sizeof(*process));
    int fd = glance_open(dirfd(processes->proc), pid);

    *process = (struct process){.pid = pid, .id = ++processes->made, .fd = -1};
    process->error = fd < 0 ? -fd : -glance_sizes(fd, sizes);
    begin_again(processes, process);
    if (!process->error && processes->spare_fds) {
        processes->spare_fds--;
        process->fd = fd;
    } else {
        cleanup_close(&fd);
    }
    vec_push(&processes->all, process);
    table_put(&processes->by_pid, (uint64_t)pid, process);
    return process;
}

static void visit(struct processes *processes, pid_t pid, ino_t inode, struct scan scan)
{
    struct process *process = table_get(&processes->by_pid, (uint64_t)pid);
    struct glance_sizes sizes = {0};

    if (process && process->inode == inode && !scan.reads_all && takes_turns(processes, process) &&
        (processes->scans + process->id) % TURNS) {
        process->seen_at = processes->scans;
        return;
    }
    /* The descriptor fails if the pid is another's by now. */
    if (!process || process->error || process->fd < 0 || glance_sizes(process->fd, &sizes)) {
        uint64_t id = process && process->error ? process->id : 0;

        process = add(processes, pid, &sizes);
        process->id = process->error && id ? id : process->id;
    }
    process->inode = inode;
    if (!process->error)
        refresh(processes, process, sizes, scan.swap_is_in_use);
    if (!process->error && process->status.live_thread)
        record(process, scan.now_ms);
    if (process->error != ESRCH && process->error != ENOENT)
        process->seen_at = processes->scans;
}

static void sweep(struct processes *processes)
{
    size_t kept = 0;

    vec_for_each (each, &processes->all) {
        struct process *process = *each;

        if (process->seen_at == processes->scans) {
            processes->all.items[kept++] = process;
            continue;
        }
        if (table_get(&processes->by_pid, (uint64_t)process->pid) == process)
            table_remove(&processes->by_pid, (uint64_t)process->pid);
        group_stir(process->group);
        destroy(processes, process);
    }
    processes->all.count = kept;
}

void processes_scan(struct processes *processes, struct scan scan)
{
    int64_t pid;

    processes->scans++;
    rewinddir(processes->proc);
    for (struct dirent *entry; (entry = readdir(processes->proc));) {
        if (parse_integer(entry->d_name, 1, INT_MAX, &pid))
            visit(processes, (pid_t)pid, entry->d_ino, scan);
    }
    sweep(processes);
    vec_for_each (each, &processes->all) {
        struct process *process = *each;
        const struct process *parent =
            process->studied_at == processes->scans
                ? table_get(&processes->by_pid, (uint64_t)process->status.parent)
                : NULL;

        if (parent)
            process->parent_id = parent->id;
    }
    commands_run(processes->commands, 0);
}

void processes_leave_gone_groups(struct processes *processes)
{
    vec_for_each (process, &processes->all) {
        if ((*process)->group && (*process)->group->is_gone) {
            (*process)->group = NULL;
            (*process)->patience = 0;
        }
    }
}

void processes_take_commands(struct processes *processes)
{
    for (struct command_line line; commands_take(processes->commands, &line);) {
        struct process *process = table_get(&processes->by_pid, (uint64_t)line.pid);

        if (process && process->id == line.id) {
            char *old = process->command;

            process->awaits_command = false;
            process->command = line.text ?: old;
            line.text = line.text ? old : NULL;
        }
        free(line.text);
    }
}
