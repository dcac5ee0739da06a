/* A system call of arm64, as the sys_exit tracepoint sees it. */
#pragma once

#define SYSCALL_MMAP 222
#define SYSCALL_MPROTECT 226
#define SYSCALL_MUNMAP 215
#define SYSCALL_MREMAP 216

/* These take a copy of the registers, or a typed pointer to them. */

static __always_inline long syscall_number(const struct pt_regs *regs)
{
    return regs->syscallno;
}

/* `i` is a constant from 0 to 4. The result has replaced the first. */
static __always_inline __u64 syscall_argument(const struct pt_regs *regs, int i)
{
    return i ? regs->regs[i] : regs->orig_x0;
}

/* The frame of the code that made the call. It counts as interrupted at the svc instruction. */
static __always_inline struct cursor cursor_at_syscall(const struct pt_regs *regs)
{
    return (struct cursor){.ip = regs->pc - 3,
                           .sp = regs->sp,
                           .fp = regs->regs[FRAME_REGISTER],
                           .lr = regs->regs[LINK_REGISTER],
                           .address_mask = address_mask()};
}
