#include "nmtbpf/target/glance.h"

#include "nmtbpf/base/file.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/base/util.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <time.h>

#define FILE_LIMIT (1 << 20) /* status lists up to 65,536 groups */
#define COMMAND_BYTES 1024
#define THREADS_TRIED 8
#define STAT_ARGUMENTS_START 48
#define PAGEMAP_SWAPPED (1ULL << 62)

static int open_file(int proc_fd, pid_t pid, const char *name)
{
    char path[64];

    snprintf(path, sizeof(path), "%d/%s", pid, name);

    int fd = openat(proc_fd, path, O_RDONLY | O_CLOEXEC);

    return fd < 0 ? -errno : fd;
}

int glance_open(int proc_fd, pid_t pid)
{
    return open_file(proc_fd, pid, "statm");
}

int glance_sizes(int fd, struct glance_sizes *sizes)
{
    char text[160], *at = text;
    ssize_t length = pread(fd, text, sizeof(text) - 1, 0);
    int64_t bytes[6];

    if (length <= 0)
        return length ? -errno : -ESRCH;
    text[length] = '\0';
    for (size_t i = 0; i < ARRAY_SIZE(bytes); i++)
        bytes[i] = (int64_t)(strtoull(at, &at, 10) * page_size());
    *sizes = (struct glance_sizes){bytes[0], bytes[1], bytes[1] - bytes[2], bytes[3], bytes[5]};
    return 0;
}

static int read_file(int proc_fd, pid_t pid, const char *name, char **text)
{
    char path[64];

    snprintf(path, sizeof(path), "%d/%s", pid, name);
    return file_read(proc_fd, path, FILE_LIMIT, text, NULL);
}

char *glance_file(int proc_fd, pid_t pid, const char *name)
{
    char *text;

    return read_file(proc_fd, pid, name, &text) ? NULL : text;
}

int64_t glance_number(const char *text, const char *label)
{
    const char *at = text ? strstr(text, label) : NULL;

    if (!at)
        return -1;
    at += strlen(label);
    at += strspn(at, " \t");
    return isdigit((unsigned char)*at) ? strtoll(at, NULL, 10) : -1;
}

uint64_t glance_stat_field(const char *stat, enum stat_field number)
{
    const char *at = stat ? strrchr(stat, ')') : NULL;

    for (unsigned field = 2; at && field < number; field++)
        at = strchr(at + 1, ' ');
    return at ? strtoull(at, NULL, 10) : 0;
}

int64_t glance_started_ms(const char *stat)
{
    return (int64_t)glance_stat_field(stat, STAT_START_TIME) * 1000 / sysconf(_SC_CLK_TCK);
}

int64_t glance_age_ms(int64_t started_ms)
{
    struct timespec uptime;

    clock_gettime(CLOCK_BOOTTIME, &uptime);
    return uptime.tv_sec * 1000 + uptime.tv_nsec / 1000000 - started_ms;
}

/* Each label begins with a line feed, which the kernel lets no name put there. */
static bool take_memory(const char *text, pid_t thread, struct glance_status *status)
{
    const struct {
        const char *label;
        int64_t *bytes;
    } fields[] = {
        {"\nVmSize:", &status->sizes.mapped},         {"\nVmHWM:", &status->peak_resident_bytes},
        {"\nVmRSS:", &status->sizes.resident},        {"\nRssAnon:", &status->sizes.anonymous},
        {"\nVmData:", &status->sizes.data_and_stack}, {"\nVmStk:", &status->stack_bytes},
        {"\nVmSwap:", &status->swap_bytes},
    };

    if (!text || !(text = strstr(text, fields[0].label)))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
        int64_t kb = glance_number(text, fields[i].label);

        *fields[i].bytes = MAX(kb, 0) * 1024;
    }
    status->sizes.data_and_stack += status->stack_bytes;
    status->live_thread = thread;
    return true;
}

/* A main thread that has exited has no memory, while the others may run on. */
static void take_memory_of_thread(int proc_fd, pid_t pid, struct glance_status *status)
{
    int fd = open_file(proc_fd, pid, "task"), tried = 0;
    DIR *tasks = fd < 0 ? NULL : fdopendir(fd);
    int64_t tid;

    if (!tasks) {
        cleanup_close(&fd);
        return;
    }
    for (struct dirent *task; tried < THREADS_TRIED && (task = readdir(tasks));) {
        if (!parse_integer(task->d_name, 1, INT_MAX, &tid) || tid == pid)
            continue;

        AUTO_FREE char *text = glance_file(fd, (pid_t)tid, "status");

        tried = take_memory(text, (pid_t)tid, status) ? THREADS_TRIED : tried + 1;
    }
    closedir(tasks);
}

int glance_status(int proc_fd, pid_t pid, struct glance_status *status)
{
    AUTO_FREE char *text = NULL;
    int rc = read_file(proc_fd, pid, "status", &text);

    if (rc || !starts_with(text, "Name:\t"))
        return rc ?: -ESRCH;

    const char *name = text + strlen("Name:\t");

    *status = (struct glance_status){.parent = (pid_t)glance_number(text, "\nPPid:"),
                                     .uid = (uid_t)glance_number(text, "\nUid:"),
                                     .is_zombie = strstr(text, "\nState:\tZ") != NULL};
    snprintf(status->name, sizeof(status->name), "%.*s", (int)strcspn(name, "\n"), name);
    text_clean(status->name);
    if (!take_memory(text, pid, status) && glance_number(text, "\nThreads:") > 1)
        take_memory_of_thread(proc_fd, pid, status);
    return 0;
}

/* Reading cmdline would bring its pages back. The kernel looks at the end of the arguments too, to
 * see whether they have been replaced by a title. */
static bool arguments_may_be_in_swap(int proc_fd, pid_t pid)
{
    AUTO_FREE char *stat = glance_file(proc_fd, pid, "stat");
    AUTO_CLOSE int pagemap = open_file(proc_fd, pid, "pagemap");
    char *at = stat ? strrchr(stat, ')') : NULL;

    for (int field = 2; at && field < STAT_ARGUMENTS_START; field++)
        at = strchr(at + 1, ' ');
    if (!at)
        return true;

    uint64_t start = strtoull(at, &at, 10), end = strtoull(at, NULL, 10), entry;
    const uint64_t touched[] = {start, start + page_size() - 1, end - 1};

    for (size_t i = 0; i < ARRAY_SIZE(touched); i++) {
        if (pread(pagemap, &entry, sizeof(entry),
                  (off_t)(touched[i] / page_size() * sizeof(entry))) <= 0 ||
            entry & PAGEMAP_SWAPPED)
            return true;
    }
    return false;
}

char *glance_command(int proc_fd, pid_t pid)
{
    struct glance_status status;
    char text[COMMAND_BYTES + 1];

    if (glance_status(proc_fd, pid, &status) || !status.live_thread ||
        (status.swap_bytes && arguments_may_be_in_swap(proc_fd, status.live_thread)))
        return NULL;

    AUTO_CLOSE int fd = open_file(proc_fd, status.live_thread, "cmdline");
    ssize_t length = fd < 0 ? 0 : read(fd, text, COMMAND_BYTES);

    while (length > 0 && (!text[length - 1] || text[length - 1] == ' '))
        length--;
    if (length <= 0)
        return NULL;
    for (ssize_t i = 0; i < length; i++)
        text[i] = text[i] ?: ' ';
    text[length] = '\0';
    return text_clean(mem_strdup(text));
}
