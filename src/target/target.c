/* Opening a process, and the small files of its /proc folder. */
#include "handle.h"
#include "memory_view.h"

#include "mounts.h"
#include "nmtbpf/base/file.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/target/glance.h"
#include "nmtbpf/target/opener.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/syscall.h>
#include <time.h>

#define PROC_FILE_LIMIT (16 << 20)
#define COMMAND_LIMIT 4096
#define PF_KTHREAD 0x00200000
#define PF_FORKNOEXEC 0x40

/* The text after "NAME:" in a status file, or "". */
static const char *status_field(const char *status, const char *name)
{
    char key[32];

    snprintf(key, sizeof(key), "\n%s:", name);

    const char *found = strstr(status, key);

    return found ? found + strlen(key) : "";
}

static int64_t status_number(const char *status, const char *name)
{
    return strtoll(status_field(status, name), NULL, 10);
}

static char *read_at(int dir_fd, const char *name, size_t *size)
{
    char *text;

    return file_read(dir_fd, name, PROC_FILE_LIMIT, &text, size) ? NULL : text;
}

static bool is_kernel_thread(int proc_fd)
{
    AUTO_FREE char *stat = read_at(proc_fd, "stat", NULL);
    const char *after_name = stat ? strrchr(stat, ')') : NULL;
    unsigned long flags;

    return after_name && sscanf(after_name, ") %*c %*d %*d %*d %*d %*d %lu", &flags) == 1 &&
           (flags & PF_KTHREAD);
}

/* A thread without memory (a main thread that has exited) has no executable. */
static bool has_memory(int proc_fd, const char *link)
{
    char first;

    return readlinkat(proc_fd, link, &first, 1) >= 0 || errno != ENOENT;
}

DIR *target_open_threads(const struct target *target)
{
    int fd = openat(target->proc_fd, "task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *tasks = fd < 0 ? NULL : fdopendir(fd);

    if (!tasks)
        cleanup_close(&fd);
    return tasks;
}

pid_t target_other_thread(const struct target *target, pid_t except)
{
    DIR *tasks = target_open_threads(target);
    pid_t found = 0;

    if (!tasks)
        return 0;
    for (struct dirent *task; !found && (task = readdir(tasks));) {
        AUTO_FREE char *link = mem_printf("%s/exe", task->d_name);
        int64_t tid;

        if (parse_integer(task->d_name, 1, INT_MAX, &tid) && tid != except &&
            has_memory(dirfd(tasks), link))
            found = (pid_t)tid;
    }
    closedir(tasks);
    return found;
}

pid_t target_live_thread(const struct target *target)
{
    pid_t other = has_memory(target->proc_fd, "exe") ? 0 : target_other_thread(target, target->pid);

    return other ? other : target->pid;
}

char *target_live_name(const struct target *target, const char *name)
{
    pid_t tid = target_live_thread(target);

    return tid == target->pid ? mem_strdup(name) : mem_printf("task/%d/%s", tid, name);
}

int target_open_proc(const struct target *target, const char *name)
{
    AUTO_FREE char *path = target_live_name(target, name);
    int fd = openat(target->proc_fd, path, O_RDONLY | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

char *target_read_proc(const struct target *target, const char *name, size_t *size)
{
    AUTO_FREE char *path = target_live_name(target, name);

    return read_at(target->proc_fd, path, size);
}

static int check_executable(struct target *target, struct error *err)
{
    AUTO_CLOSE_FILE struct target_file *program = NULL;
    AUTO_CLOSE int pagemap = target_open_proc(target, "pagemap");
    unsigned char ident[EI_NIDENT] = {0};
    ssize_t rc = target_open_link(target, "exe", &program);

    /* A file that cannot be read for another reason costs only its own names and probes. */
    if (!rc) {
        target_file_read(program, 0, ident, sizeof(ident));
        target->program_device = target_file_info(program)->st_dev;
        target->program_inode = target_file_info(program)->st_ino;
    }
    if (rc == -EACCES || rc == -EPERM || (!rc && pagemap == -EACCES))
        return fail(err, -EPERM,
                    "no permission to inspect process %d; run nmtbpf with sudo, or give it "
                    "CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH",
                    target->pid);
    if (rc == -ENOENT || rc == -ESRCH)
        return fail(err, -ESRCH, "process %d has already exited; give the pid of a running one",
                    target->pid);
    if (ident[EI_CLASS] == ELFCLASS32)
        return fail(err, -ENOEXEC,
                    "process %d is a 32-bit program; nmtbpf tracks only 64-bit ones, so use a "
                    "64-bit build of it",
                    target->pid);
    return 0;
}

static int open_handles(struct target *target, struct error *err)
{
    AUTO_FREE char *path = mem_printf("/proc/%d", target->pid);

    target->proc_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    target->pidfd = (int)syscall(SYS_pidfd_open, target->pid, 0);
    if ((target->proc_fd < 0 || target->pidfd < 0) && is_shortage(errno))
        return fail_errno(err, "cannot open process %d", target->pid);

    /* Read last: that it works shows that both handles are of one process. */
    AUTO_FREE char *status = read_at(target->proc_fd, "status", NULL);

    if (!status && is_shortage(errno))
        return fail_errno(err, "cannot open process %d", target->pid);
    if (!status)
        return fail(err, -ESRCH, "no such process: %d; find the pid with ps or pgrep", target->pid);

    int owner = (int)status_number(status, "Tgid");

    if (owner != target->pid)
        return fail(err, -EINVAL, "%d is a thread of process %d; use -p %d", target->pid, owner,
                    owner);
    if (is_kernel_thread(target->proc_fd))
        return fail(err, -EINVAL,
                    "%d is a kernel thread, which has no user memory; give the pid of a program",
                    target->pid);

    int rc = check_executable(target, err);

    if (rc)
        return rc;
    if (target->pidfd < 0)
        return fail(err, -ENOSYS, "cannot open a pidfd for process %d; nmtbpf needs Linux 6.1",
                    target->pid);

    AUTO_FREE char *root = target_live_name(target, "root");

    target->root_fd = openat(target->proc_fd, root, O_PATH | O_CLOEXEC);
    return 0;
}

/* In a new pid namespace, the old /proc gives another process for the same number. */
static bool proc_is_of_our_namespace(void)
{
    AUTO_FREE char *status = read_at(AT_FDCWD, "/proc/self/status", NULL);
    char *after;

    return status && strtol(status_field(status, "NSpid"), &after, 10) == getpid() &&
           *after != '\t';
}

/* Takes `mounts`. */
static int create(pid_t pid, struct mounts *mounts, struct target **out, struct error *err)
{
    struct target *target = mem_alloc(1, sizeof(*target));

    *target =
        (struct target){.pid = pid, .pidfd = -1, .proc_fd = -1, .root_fd = -1, .mounts = mounts};

    int rc = open_handles(target, err);

    if (rc) {
        target_close(target);
        return rc;
    }
    target->views = view_keeper_create();
    *out = target;
    return 0;
}

int target_open(pid_t pid, struct target **out, struct error *err)
{
    errno = 0;

    bool is_ours = proc_is_of_our_namespace();

    if (!is_ours && is_shortage(errno))
        return fail_errno(err, "cannot read /proc/self/status");
    if (!is_ours)
        return fail(err, -EINVAL,
                    "/proc is missing, or belongs to another pid namespace than nmtbpf's; mount "
                    "this one's (with unshare, give --mount-proc)");

    int rc = create(pid, mounts_create(), out, err);

    if (!rc)
        target_find_zero_frames(*out);
    return rc;
}

int target_open_beside(const struct target *first, pid_t pid, struct target **out,
                       struct error *err)
{
    errno = 0;

    int rc = create(pid, mounts_share(first->mounts), out, err);

    if (!rc) {
        (*out)->zero_frame = first->zero_frame;
        (*out)->huge_zero_frame = first->huge_zero_frame;
    }
    return rc;
}

void target_close(struct target *target)
{
    if (!target)
        return;
    view_keeper_destroy(target->views);
    cleanup_close(&target->pidfd);
    cleanup_close(&target->proc_fd);
    cleanup_close(&target->root_fd);
    mounts_release(target->mounts);
    free(target);
}

pid_t target_pid(const struct target *target)
{
    return target->pid;
}

int target_pidfd(const struct target *target)
{
    return target->pidfd;
}

bool target_has_exited(const struct target *target)
{
    struct pollfd exited = {.fd = target->pidfd, .events = POLLIN};

    return poll(&exited, 1, 0) > 0;
}

/* The last of a line's numbers, or `otherwise`. */
static int64_t status_last_number(const char *status, const char *name, int64_t otherwise)
{
    for (char *at = (char *)status_field(status, name); *at == '\t';)
        otherwise = strtoll(at + 1, &at, 10);
    return otherwise;
}

int target_read_status(const struct target *target, struct target_status *status)
{
    AUTO_FREE char *leader = read_at(target->proc_fd, "status", NULL);
    /* A main thread that has exited has no memory, while the others may run on. */
    bool has_figures = leader && *status_field(leader, "VmRSS");
    AUTO_FREE char *other = has_figures ? NULL : target_read_proc(target, "status", NULL);
    const char *text = has_figures ? leader : other;

    if (!text || !leader)
        return -ESRCH;
    *status = (struct target_status){
        /* One pid for each namespace, the innermost last. */
        .namespace_pid = (pid_t)status_last_number(leader, "NSpid", target->pid),
        .file_uid = (uid_t)status_last_number(text, "Uid", 0),
        .file_gid = (gid_t)status_last_number(text, "Gid", 0),
        .threads = status_number(text, "Threads"),
        .resident_bytes = status_number(text, "VmRSS") * 1024,
        .peak_resident_bytes = status_number(text, "VmHWM") * 1024,
        .page_table_bytes = status_number(text, "VmPTE") * 1024,
        .anonymous_bytes = status_number(text, "RssAnon") * 1024,
        .hugetlb_bytes =
            *status_field(text, "HugetlbPages") ? status_number(text, "HugetlbPages") * 1024 : -1,
    };
    return 0;
}

/* The kernel reads cmdline from the process's stack, and would bring that back from swap. A process
 * that sets its title may have let it run on into the environment, which follows. */
char *target_read_arguments(const struct target *target, size_t *size)
{
    AUTO_FREE char *stat = target_read_proc(target, "stat", NULL);
    uint64_t start = align_down(glance_stat_field(stat, STAT_ARGUMENTS_START), page_size());
    uint64_t end = MAX(glance_stat_field(stat, STAT_ARGUMENTS_END), start + 2 * page_size());
    size_t pages = (MIN(end - start, PROC_FILE_LIMIT) - 1) / page_size() + 1;
    AUTO_FREE uint8_t *states = mem_alloc(pages, 1);

    if (target_page_states(target, start, pages, states) || memchr(states, PAGE_SWAPPED, pages))
        return NULL;
    return target_read_proc(target, "cmdline", size);
}

char *target_command(const struct target *target)
{
    size_t size = 0;
    AUTO_FREE char *text = target_read_arguments(target, &size);
    size_t length = text ? MIN(size, COMMAND_LIMIT) : 0;

    while (length > 0 && !text[length - 1])
        length--;
    if (!length)
        return target_program(target);
    for (size_t i = 0; i < length; i++)
        text[i] = text[i] ? text[i] : ' ';
    text[length] = '\0';
    return text_clean(mem_strdup(text));
}

char *target_directory(const struct target *target)
{
    AUTO_FREE char *link = target_live_name(target, "cwd");
    char path[PATH_MAX];
    ssize_t length = readlinkat(target->proc_fd, link, path, sizeof(path));

    return length > 0 ? text_clean(mem_printf("%.*s", (int)length, path)) : NULL;
}

/* The path that was given to exec, unless that is a script. Unlike argv[0], it is not overwritten
 * by programs that set their title. */
static bool read_started_path(const struct target *target, char path[PATH_MAX])
{
    size_t size = 0;
    AUTO_FREE Elf64_auxv_t *vector = (Elf64_auxv_t *)target_read_proc(target, "auxv", &size);

    memset(path, 0, PATH_MAX);
    for (size_t i = 0; vector && i < size / sizeof(*vector); i++) {
        if (vector[i].a_type == AT_EXECFN)
            target_read(target, vector[i].a_un.a_val, path,
                        PATH_MAX - 1); /* or to the stack's end */
    }

    AUTO_CLOSE_FILE struct target_file *file = NULL;

    return target_open_path(target, path, &file) == 0 && target_runs_file(target, file);
}

char *target_program(const struct target *target)
{
    AUTO_FREE char *link = target_live_name(target, "exe");
    char path[PATH_MAX] = {0}, started[PATH_MAX];

    if (readlinkat(target->proc_fd, link, path, sizeof(path) - 1) <= 0)
        return mem_strdup("?");

    char *deleted = strstr(path, " (deleted)");

    if (deleted)
        *deleted = '\0';
    /* One file may be several programs: Debian's redis-server is a link to redis-check-rdb. A name
     * that only says more, as python3.11 does for python3, is kept. */
    bool is_alias =
        read_started_path(target, started) && !strstr(basename(path), basename(started));

    return text_clean(mem_strdup(basename(is_alias ? started : path)));
}

bool target_is_forked(const struct target *target)
{
    AUTO_FREE char *stat = read_at(target->proc_fd, "stat", NULL);

    return glance_stat_field(stat, STAT_FLAGS) & PF_FORKNOEXEC;
}

int64_t target_minor_faults(const struct target *target)
{
    AUTO_FREE char *stat = read_at(target->proc_fd, "stat", NULL);

    return (int64_t)glance_stat_field(stat, STAT_MINOR_FAULTS);
}

time_t target_start_time(const struct target *target)
{
    AUTO_FREE char *stat = target_read_proc(target, "stat", NULL);

    return stat ? time(NULL) - glance_age_ms(glance_started_ms(stat)) / 1000 : 0;
}
