#include "launch.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#define STATUS_LAUNCH_FAILED 125
#define STATUS_NOT_EXECUTABLE 126
#define STATUS_NOT_FOUND 127

struct launch {
    const char *name;
    pid_t pid;
    int go_fd, error_fd;
    bool ended;
    int wait_status;
};

static int become(const struct run_as *user)
{
    const struct passwd *account = user->name ? getpwnam(user->name) : NULL;

    if (account) {
        setenv("HOME", account->pw_dir, true);
        setenv("USER", account->pw_name, true);
        setenv("LOGNAME", account->pw_name, true);
    }
    if (user->uid == geteuid() && user->gid == getegid())
        return 0;
    return (user->name ? initgroups(user->name, user->gid) : setgroups(0, NULL)) ||
           setgid(user->gid) || setuid(user->uid);
}

static _Noreturn void run_command(const struct tracker_options *options,
                                  const struct signals *signals, int go_fd, int error_fd)
{
    int status = STATUS_LAUNCH_FAILED;
    char go;

    /* If nmtbpf dies first, the pipe closes and the command never starts. */
    if (read(go_fd, &go, 1) != 1)
        _exit(status);
    signals_restore(signals);
    if (!options->run_as || become(options->run_as) == 0) {
        execvp(options->command[0], options->command);
        status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_NOT_EXECUTABLE;
    }

    int cause = errno;

    _exit(write(error_fd, &cause, sizeof(cause)) < 0 ? STATUS_LAUNCH_FAILED : status);
}

int launch_fork(const struct tracker_options *options, const struct signals *signals,
                struct launch **out, struct error *err)
{
    int go[2], error[2];

    if (pipe2(go, O_CLOEXEC) || pipe2(error, O_CLOEXEC))
        return fail_errno(err, "cannot make a pipe");

    pid_t pid = fork();

    if (pid == 0) {
        close(go[1]);
        run_command(options, signals, go[0], error[1]);
    }
    if (pid < 0)
        return fail_errno(err, "cannot start a process");
    close(go[0]);
    close(error[1]);
    *out = mem_alloc(1, sizeof(**out));
    **out = (struct launch){options->command[0], pid, .go_fd = go[1], .error_fd = error[0]};
    return 0;
}

void launch_destroy(struct launch *launch)
{
    int status = 0;

    if (!launch)
        return;
    launch_signal(launch, SIGKILL);
    while (!launch->ended && waitpid(launch->pid, &status, __WALL) > 0 && WIFSTOPPED(status))
        ptrace(PTRACE_CONT, launch->pid, NULL, NULL);
    close(launch->go_fd);
    close(launch->error_fd);
    free(launch);
}

pid_t launch_pid(const struct launch *launch)
{
    return launch->pid;
}

int launch_release(struct launch *launch, struct error *err)
{
    return write(launch->go_fd, "", 1) == 1 ? 0 : fail_errno(err, "the command died early");
}

void launch_signal(const struct launch *launch, int signal)
{
    if (!launch->ended)
        kill(launch->pid, signal);
}

void launch_note_death(struct launch *launch, pid_t pid, int wait_status)
{
    if (pid != launch->pid)
        return;
    launch->ended = true;
    launch->wait_status = wait_status;
}

bool launch_has_ended(const struct launch *launch)
{
    return launch->ended;
}

int launch_status(const struct launch *launch)
{
    const char *name = launch->name;
    int status = launch->wait_status, cause;

    if (WIFSIGNALED(status))
        return 128 + WTERMSIG(status);
    if (read(launch->error_fd, &cause, sizeof(cause)) != sizeof(cause))
        return WEXITSTATUS(status);
    if (WEXITSTATUS(status) == STATUS_LAUNCH_FAILED)
        log_message("cannot change to the command's user: %s; run nmtbpf with sudo",
                    strerror(cause));
    else
        log_message("cannot run %s: %s%s", name, strerror(cause),
                    cause == ENOENT && !strchr(name, '/')
                        ? "; sudo has its own PATH, so give the full path"
                        : "");
    return WEXITSTATUS(status);
}
