/* What the BPF programs need to know about x86-64. */
#pragma once

#include <bpf/bpf_core_read.h>

/* The words of pt_regs that an operand can name: r15 to di, and one more for a power of two. */
#define REGISTER_WORDS 16
#define FIRST_ARGUMENT_WORD 14
#define RESULT_WORD 10

/* At a function's entry, the stack pointer points to it. */
#define RETURN_ADDRESS_ON_STACK

/* Where a signal frame's ucontext_t keeps the interrupted registers. */
#define UCONTEXT_FP 120
#define UCONTEXT_SP 160
#define UCONTEXT_IP 168

/* The registers that unwinding follows. */
struct cursor {
    __u64 ip, sp, fp;
};

struct task_struct___x86 {
    struct thread_struct___x86 {
        unsigned long fsbase;
    } thread;
} __attribute__((preserve_access_index));

/* Whether that is what pthread_self gives. */
static __always_inline bool is_current_thread(__u64 id)
{
    const struct task_struct___x86 *task = (const void *)bpf_get_current_task_btf();

    return id == task->thread.fsbase;
}

/* The helpers below say "entry": the stack and frame pointers are as the caller left them. */

static __always_inline __u64 return_address_of(__u64 entry_sp)
{
    __u64 address = 0;

    bpf_probe_read_user(&address, sizeof(address), (void *)entry_sp);
    return address;
}

static __always_inline __u64 return_address_at_entry(const struct pt_regs *regs)
{
    return return_address_of(regs->sp);
}

/* The caller's frame. */
static __always_inline struct cursor cursor_at_entry(const struct pt_regs *regs, __u64 returns_to)
{
    return (struct cursor){.ip = returns_to, .sp = regs->sp + 8, .fp = regs->bp};
}

/* The frame of the probed instruction itself. It is no return address, but is looked up as one. */
static __always_inline struct cursor cursor_within(const struct pt_regs *regs)
{
    return (struct cursor){.ip = regs->ip + 1, .sp = regs->sp, .fp = regs->bp};
}

/* The stack pointer at the entry of the call that returns to this frame. */
static __always_inline __u64 callee_entry_sp(const struct cursor *at)
{
    return at->sp - 8;
}

/* Return addresses are not signed here. */
static __always_inline void strip_signature(struct cursor *at)
{
}

/* Signal handlers return into the C library, which has a rule for that. */
static __always_inline bool is_signal_return(__u64 ip)
{
    return false;
}

/* Whether the call that was entered at `entry_sp` is still on the stack, to return to `address`. */
static __always_inline bool call_returns_to(__u64 entry_sp, __u64 address)
{
    return return_address_of(entry_sp) == address;
}

static __always_inline __u64 instruction_pointer(const struct pt_regs *regs)
{
    return regs->ip;
}

static __always_inline __u64 stack_pointer(const struct pt_regs *regs)
{
    return regs->sp;
}

/* `condition` is the low nibble of a conditional jump's opcode. */
static __always_inline bool condition_holds(const struct pt_regs *regs, __u32 condition)
{
    __u32 flags = regs->flags;
    __u32 carry = flags & 1, parity = flags >> 2 & 1, zero = flags >> 6 & 1;
    __u32 sign = flags >> 7 & 1, overflow = flags >> 11 & 1, less = sign ^ overflow;
    __u32 truths = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 |
                   parity << 5 | less << 6 | (less | zero) << 7;

    return (truths >> (condition >> 1) ^ condition) & 1;
}
