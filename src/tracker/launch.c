/* Starts the command. It waits, short of its exec, until it is under ptrace and BPF is loaded. */
#include "internal.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#define STATUS_LAUNCH_FAILED 125
#define STATUS_NOT_EXECUTABLE 126
#define STATUS_NOT_FOUND 127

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

static _Noreturn void run_command(const struct tracker *tracker, int go_fd, int error_fd)
{
    const struct tracker_options *options = &tracker->options;
    int status = STATUS_LAUNCH_FAILED;
    char go;

    /* If nmtbpf dies first, the pipe closes and the command never starts. */
    if (read(go_fd, &go, 1) != 1)
        _exit(status);
    sigaction(SIGCHLD, &tracker->inherited_sigchld, NULL);
    sigprocmask(SIG_SETMASK, &tracker->inherited_mask, NULL);
    if (!options->run_as || become(options->run_as) == 0) {
        execvp(options->command[0], options->command);
        status = errno == ENOENT ? STATUS_NOT_FOUND : STATUS_NOT_EXECUTABLE;
    }

    int cause = errno;

    _exit(write(error_fd, &cause, sizeof(cause)) < 0 ? STATUS_LAUNCH_FAILED : status);
}

long launch_ptrace_options(bool with_children)
{
    return PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT | PTRACE_O_TRACECLONE |
           (with_children ? PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK : 0);
}

int launch_fork(struct tracker *tracker, struct error *err)
{
    struct launch *launch = &tracker->launch;
    int go[2], error[2];

    if (pipe2(go, O_CLOEXEC) || pipe2(error, O_CLOEXEC))
        return fail_errno(err, "cannot make a pipe");

    pid_t pid = fork();

    if (pid == 0) {
        close(go[1]);
        run_command(tracker, go[0], error[1]);
    }
    launch->go_fd = go[1];
    launch->error_fd = error[0];
    close(go[0]);
    close(error[1]);
    if (pid < 0)
        return fail_errno(err, "cannot start a process");
    launch->pid = pid;

    /* Seized, not attached: nothing is stopped, and nothing stays stopped if nmtbpf dies. */
    if (ptrace(PTRACE_SEIZE, pid, NULL, launch_ptrace_options(tracker->options.follow)))
        return fail(err, -EPERM,
                    "cannot hold the command with ptrace (%s); launch needs "
                    "CAP_SYS_PTRACE and no other tracer, so use -p instead",
                    strerror(errno));
    return 0;
}

int launch_release(struct launch *launch, struct error *err)
{
    return write(launch->go_fd, "", 1) == 1 ? 0 : fail_errno(err, "the command died early");
}

void launch_abort(struct launch *launch)
{
    int status = 0;

    if (!launch->pid || launch->ended)
        return;
    kill(launch->pid, SIGKILL);
    while (waitpid(launch->pid, &status, __WALL) > 0 && WIFSTOPPED(status))
        ptrace(PTRACE_CONT, launch->pid, NULL, NULL);
    launch->ended = true;
}

int launch_status(const struct tracker *tracker)
{
    const struct launch *launch = &tracker->launch;
    const char *name = tracker->options.command[0];
    int status = launch->wait_status, cause;

    if (WIFSIGNALED(status))
        return 128 + WTERMSIG(status);
    if (launch->executed || read(launch->error_fd, &cause, sizeof(cause)) != sizeof(cause))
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

void launch_destroy(struct launch *launch)
{
    cleanup_close(&launch->go_fd);
    cleanup_close(&launch->error_fd);
    vec_free(&launch->held);
    vec_free(&launch->forked);
}
