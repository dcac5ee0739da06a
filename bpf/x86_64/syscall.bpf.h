/* A system call of x86-64, as the sys_exit tracepoint sees it. */
#pragma once

#define SYSCALL_MMAP 9
#define SYSCALL_MPROTECT 10
#define SYSCALL_MUNMAP 11
#define SYSCALL_MREMAP 25

/* These take a copy of the registers, or a typed pointer to them. */

static __always_inline long syscall_number(const struct pt_regs *regs)
{
    return (long)regs->orig_ax;
}

/* `i` is a constant from 0 to 4. */
static __always_inline __u64 syscall_argument(const struct pt_regs *regs, int i)
{
    const __u64 arguments[] = {regs->di, regs->si, regs->dx, regs->r10, regs->r8};

    return arguments[i];
}

/* The frame of the code that made the call. */
static __always_inline struct cursor cursor_at_syscall(const struct pt_regs *regs)
{
    return (struct cursor){.ip = regs->ip, .sp = regs->sp, .fp = regs->bp};
}
