#include "system_calls.h"

#include <errno.h>
#include <stddef.h>
#include <sys/ptrace.h>
#include <sys/user.h>

/* The kernel's own error: it starts the call again, unless a handler runs first. */
#define ERESTARTNOHAND 514

bool system_call_restart(pid_t tid)
{
    struct user_regs_struct regs;

    if (ptrace(PTRACE_GETREGS, tid, NULL, &regs) || (long)regs.orig_rax < 0 ||
        (long)regs.rax != -EINTR)
        return false;
    regs.rax = -ERESTARTNOHAND;
    return ptrace(PTRACE_SETREGS, tid, NULL, &regs) == 0;
}
