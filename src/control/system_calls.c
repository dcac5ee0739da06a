#include "system_calls.h"

#include "nmtbpf/base/file.h"
#include "nmtbpf/base/util.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#define STATUS_LIMIT (1 << 20)
#define SIGNAL_BIT(number) (1ULL << ((number)-1))
#define IGNORED_BY_DEFAULT                                                                         \
    (SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH) | SIGNAL_BIT(SIGCONT))

static const unsigned spawning_calls[] = {
    SYS_clone, SYS_clone3,   SYS_execve,    SYS_execveat,       SYS_mmap,
    SYS_pipe2, SYS_mprotect, SYS_prlimit64, SYS_rt_sigprocmask,
#ifdef SYS_fork
    SYS_fork,  SYS_vfork,
#endif
};

enum call_stop system_call_at_stop(pid_t tid)
{
    struct __ptrace_syscall_info call = {0};

    ptrace(PTRACE_GET_SYSCALL_INFO, tid, sizeof(call), &call);
    if (call.op == PTRACE_SYSCALL_INFO_EXIT)
        return CALL_RETURNS;
    for (size_t i = 0; i < ARRAY_SIZE(spawning_calls); i++) {
        if (call.entry.nr == spawning_calls[i])
            return CALL_SPAWNS;
    }
    if (call.entry.nr == SYS_rt_sigreturn)
        return CALL_ENDS_HANDLER;
    return call.entry.nr == SYS_ptrace ? CALL_PTRACE : CALL_OTHER;
}

/* The number after `key` in a file of the thread's, or 0. */
static uint64_t thread_fact(pid_t tid, const char *file, const char *key, int base)
{
    AUTO_FREE char *path = mem_printf("/proc/%d/%s", tid, file);
    AUTO_FREE char *text = NULL;
    const char *at =
        file_read(AT_FDCWD, path, STATUS_LIMIT, &text, NULL) ? NULL : strstr(text, key);

    return at ? strtoull(at + strlen(key), NULL, base) : 0;
}

bool system_call_ends_thread_alone(pid_t tid)
{
    return thread_fact(tid, "syscall", "", 10) == SYS_exit &&
           thread_fact(tid, "status", "\nThreads:", 10) > 1;
}

bool thread_catches(pid_t tid, int signal)
{
    return SIGNAL_BIT(signal) & thread_fact(tid, "status", "\nSigCgt:", 16);
}

static bool ignores(pid_t tid, int signal)
{
    return !thread_catches(tid, signal) &&
           SIGNAL_BIT(signal) & (IGNORED_BY_DEFAULT | thread_fact(tid, "status", "\nSigIgn:", 16));
}

bool system_call_undo_interruption(pid_t tid, int signal)
{
    return (!signal || ignores(tid, signal)) && system_call_restart(tid);
}

pid_t thread_group_of(pid_t tid)
{
    return (pid_t)thread_fact(tid, "status", "\nTgid:", 10);
}

pid_t parent_of(pid_t pid)
{
    return (pid_t)thread_fact(pid, "status", "\nPPid:", 10);
}
