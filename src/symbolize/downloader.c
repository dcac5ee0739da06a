/* libdebuginfod brings curl, TLS and thirty libraries, waits for as long as a server likes, and
 * writes to a cache. So it is loaded only by a process that has given up nmtbpf's privileges, and
 * that can be ended at any moment. */
#include "downloader.h"

#include "debug_files.h"
#include "nmtbpf/base/file.h"
#include "nmtbpf/base/text.h"
#include "nmtbpf/symbolize/downloads.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* No more DWARF than this is ever read. */
#define DEFAULT_MAX_BYTES ((int64_t)2 << 30)
/* For libdebuginfod to remove a file that has come in part. */
#define CLEAN_UP_MS 100

/* It goes through a pipe in one piece. */
struct answer {
    int rc;
    char path[PIPE_BUF - sizeof(int)];
};

/* Under sudo the cache is the caller's, as it is for their gdb, and root leaves no file in it. */
static int give_up_privileges(void)
{
    struct file_owner caller = file_owner_of_sudo();
    bool is_sudo = caller.uid != (uid_t)-1;
    const struct passwd *account = getpwuid(is_sudo ? caller.uid : getuid());
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    if (account)
        setenv("HOME", account->pw_dir, is_sudo);
    if ((is_sudo && (setgroups(0, NULL) || setgid(caller.gid) || setuid(caller.uid))) ||
        syscall(SYS_capset, &header, none) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
        return -errno;
    return 0;
}

/* The library's own limit takes the server's word for the size. */
static void limit_file_size(void)
{
    const char *text = getenv("DEBUGINFOD_MAXSIZE");
    int64_t most;

    if (!text || !parse_integer(text, 1, INT64_MAX, &most))
        most = DEFAULT_MAX_BYTES;
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){most, most});
}

/* It interrupts the library's wait, which then asks is_abandoned. The alarm ends any other. */
static void on_terminate(int signal)
{
    (void)signal;
    alarm(1);
}

static int is_abandoned(void *client, long done, long total)
{
    struct pollfd answer = {.fd = STDOUT_FILENO};

    (void)client, (void)done, (void)total;
    return poll(&answer, 1, 0) > 0;
}

static int ask_library(const char *build_id, char **path)
{
    /* A static program has no loader, and cannot safely load the host's libraries. */
    if (!getauxval(AT_BASE))
        return -ELIBEXEC;

    void *library = dlopen("libdebuginfod.so.1", RTLD_NOW);

    if (!library)
        return -ELIBACC;

    void *(*begin)(void) = dlsym(library, "debuginfod_begin");
    void (*watch)(void *, int (*)(void *, long, long)) =
        dlsym(library, "debuginfod_set_progressfn");
    int (*find)(void *, const char *, int, char **) = dlsym(library, "debuginfod_find_debuginfo");
    void *client = begin && watch && find ? begin() : NULL;

    if (!client)
        return -ELIBACC;
    watch(client, is_abandoned);

    int fd = find(client, build_id, 0, path);

    return MIN(fd, 0);
}

int downloader_main(const char *build_id)
{
    struct answer answer = {.rc = give_up_privileges()};
    AUTO_FREE char *path = NULL;

    prctl(PR_SET_NAME, DOWNLOADER_NAME);
    signal(SIGTERM, on_terminate);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    limit_file_size();
    if (!answer.rc)
        answer.rc = ask_library(build_id, &path);
    if (!answer.rc && path) {
        struct elf_file *file = debug_files_open_if_built_as(path, build_id);

        /* The library keeps whatever came, and would never ask a server again. */
        if (!file)
            unlink(path);
        elf_file_close(file);
        snprintf(answer.path, sizeof(answer.path), "%s", path);
    }
    return write(STDOUT_FILENO, &answer, sizeof(answer)) != sizeof(answer);
}

/* In a session of its own, so that it has no terminal. Returns its pid or -errno. */
static pid_t spawn(const char *build_id, int answer_fd)
{
    char *arguments[] = {DOWNLOADER_NAME, (char *)build_id, NULL};
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t none;
    pid_t pid;

    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, answer_fd, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDWR, 0);
    posix_spawn_file_actions_adddup2(&files, STDIN_FILENO, STDERR_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);

    int rc = posix_spawn(&pid, "/proc/self/exe", &files, &attributes, arguments, environ);

    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    return rc ? -rc : pid;
}

/* One that is stuck in the kernel is left behind. */
static void end_process(pid_t pid)
{
    AUTO_CLOSE int handle = (int)syscall(SYS_pidfd_open, pid, 0);
    struct pollfd ended = {handle, POLLIN, 0};

    kill(pid, SIGTERM);
    if (poll(&ended, 1, CLEAN_UP_MS) <= 0) {
        kill(pid, SIGKILL);
        poll(&ended, 1, CLEAN_UP_MS);
    }
    waitpid(pid, NULL, WNOHANG);
}

int downloader_fetch(const char *build_id, int stop_fd, struct elf_file **out)
{
    struct answer answer;
    int ends[2];

    if (pipe2(ends, O_CLOEXEC))
        return -errno;

    pid_t pid = spawn(build_id, ends[1]);
    struct pollfd sources[] = {{ends[0], POLLIN, 0}, {stop_fd, POLLIN, 0}};

    close(ends[1]);
    while (pid > 0 && poll(sources, ARRAY_SIZE(sources), -1) < 0 && errno == EINTR)
        continue;
    if (!sources[0].revents || read(ends[0], &answer, sizeof(answer)) != sizeof(answer))
        answer.rc = pid < 0 ? pid : -ECANCELED;
    close(ends[0]);
    if (pid > 0)
        end_process(pid);
    if (answer.rc)
        return answer.rc;
    answer.path[sizeof(answer.path) - 1] = '\0';
    *out = debug_files_open_if_built_as(answer.path, build_id);
    return *out ? 0 : -ENOEXEC;
}

const char *downloader_strerror(int rc)
{
    switch (rc) {
    case -ENOENT:
        return "no server has the debug file";
    case -ENOEXEC:
        return "what came is not the debug file of that build";
    case -ELIBACC:
        return "libdebuginfod is not installed";
    case -ELIBEXEC:
        return "the static build of nmtbpf cannot use libdebuginfod";
    case -EACCES:
    case -EROFS:
        return "access was denied; if to the cache, set DEBUGINFOD_CACHE_PATH";
    default:
        return strerror(-rc);
    }
}
