/* What the BPF programs need to know about arm64. */
#pragma once

#include <bpf/bpf_core_read.h>

#include "nmtbpf/abi/abi.h"

/* The words of pt_regs that an operand can name: x0 to x15. */
#define REGISTER_WORDS 16
#define FRAME_REGISTER 29
#define LINK_REGISTER 30

/* mov x8, #139; svc #0 */
#define SIGNAL_RETURN_CODE 0xd4000001d2801168ULL

#define MAX_RECORDS_FOLLOWED 64
#define MAX_WORDS_SEARCHED 512
/* glibc's has about 1,900. */
#define MAX_THREAD_RECORD_BYTES 2560

struct mm_struct___arm64 {
    unsigned long task_size;
} __attribute__((preserve_access_index));

/* The registers that unwinding follows. */
struct cursor {
    __u64 ip, sp, fp;
    __u64 lr; /* of the last frame that was interrupted */
    __u64 address_mask;
};

struct task_struct___arm64 {
    struct thread_struct___arm64 {
        struct {
            unsigned long tp_value;
        } uw;
    } thread;
} __attribute__((preserve_access_index));

/* Whether that is what pthread_self gives: the C library's record, just below the thread pointer.
 */
static __always_inline bool is_current_thread(__u64 id)
{
    const struct task_struct___arm64 *task = (const void *)bpf_get_current_task_btf();

    return task->thread.uw.tp_value - id <= MAX_THREAD_RECORD_BYTES;
}

/* Pointer authentication keeps its signature in the bits that addresses leave free. How many those
 * are depends on the kernel's configuration. */
static __always_inline __u64 address_mask(void)
{
    struct task_struct *task = bpf_get_current_task_btf();
    const struct mm_struct___arm64 *mm = (const void *)task->mm;

    return BPF_CORE_READ(mm, task_size) - 1;
}

static __always_inline void strip_signature(struct cursor *at)
{
    at->ip &= at->address_mask;
}

/* The helpers below say "entry": the link register is as the caller left it, or signed. The probe's
 * cookie says what the prologue has done to the stack and frame pointers. */

static __always_inline __u64 return_address_at_entry(const struct pt_regs *regs)
{
    return regs->regs[LINK_REGISTER] & address_mask();
}

/* The caller's frame. */
static __always_inline struct cursor cursor_at_entry(const struct pt_regs *regs, __u64 returns_to)
{
    __u64 cookie = bpf_get_attach_cookie((void *)regs), fp = regs->regs[FRAME_REGISTER];
    __u64 frame_words = cookie >> COOKIE_FRAME_SHIFT & COOKIE_MAX_FRAME_WORDS;

    if (cookie & COOKIE_FRAME_LINKED)
        bpf_probe_read_user(&fp, sizeof(fp), (void *)fp);
    return (struct cursor){.ip = returns_to,
                           .sp = regs->sp + 8 * frame_words,
                           .fp = fp,
                           .address_mask = address_mask()};
}

/* The frame of the probed instruction itself, as if it had been interrupted there. */
static __always_inline struct cursor cursor_within(const struct pt_regs *regs)
{
    return (struct cursor){regs->pc + 1, regs->sp, regs->regs[FRAME_REGISTER],
                           regs->regs[LINK_REGISTER], address_mask()};
}

/* The stack pointer at the entry of the call that returns to this frame. */
static __always_inline __u64 callee_entry_sp(const struct cursor *at)
{
    return at->sp;
}

/* Signal handlers return into the vDSO or into musl, and neither has a rule for that. */
static __always_inline bool is_signal_return(__u64 ip)
{
    __u64 code = 0;

    bpf_probe_read_user(&code, sizeof(code), (void *)ip);
    return code == SIGNAL_RETURN_CODE;
}

struct saved_return_search {
    __u64 address, mask;
    __u64 low, high; /* the part of the stack that the call has used */
    __u64 fp;
    bool found;
};

static long follow_frame_record(__u32 step, struct saved_return_search *search)
{
    __u64 record[2];

    if (search->fp - search->low >= search->high - search->low ||
        bpf_probe_read_user(record, sizeof(record), (void *)search->fp))
        return 1;
    search->fp = record[0];
    search->found = (record[1] & search->mask) == search->address;
    return search->found;
}

/* A frame record that is not on the chain was left by a call that has ended. */
static long try_stack_word(__u32 step, struct saved_return_search *search)
{
    __u64 slot = search->high - 8 * (step + 1ULL), words[2];

    if (slot < search->low || bpf_probe_read_user(words, sizeof(words), (void *)(slot - 8)))
        return 1;
    search->found = (words[1] & search->mask) == search->address && words[0] != search->fp;
    return search->found;
}

/* Whether the call that was entered at `entry_sp` is still on the stack, to return to `address`.
 * Its frame record says so; without frame pointers, the address may be in any word of its frame.
 * Global, so that the verifier checks it once and not at every call. */
__weak int call_returns_to(__u64 entry_sp, __u64 address)
{
    const struct pt_regs *regs = (const void *)bpf_task_pt_regs(bpf_get_current_task_btf());
    struct saved_return_search search = {
        .address = address, .mask = address_mask(), .high = entry_sp};
    __u64 live[3]; /* the frame pointer, the link register and the stack pointer */

    if (bpf_probe_read_kernel(live, sizeof(live), &regs->regs[FRAME_REGISTER]))
        return false;
    if ((live[1] & search.mask) == address)
        return true;
    if (live[2] == entry_sp)
        return false;
    search.fp = live[0];
    search.low = live[2];
    bpf_loop(MAX_RECORDS_FOLLOWED, follow_frame_record, &search, 0);
    if (!search.found)
        bpf_loop(MAX_WORDS_SEARCHED, try_stack_word, &search, 0);
    return search.found;
}

static __always_inline __u64 instruction_pointer(const struct pt_regs *regs)
{
    return regs->pc;
}

static __always_inline __u64 stack_pointer(const struct pt_regs *regs)
{
    return regs->sp;
}

/* The kernel emulates `ret`, so no exit is probed on a conditional branch. */
static __always_inline bool condition_holds(const struct pt_regs *regs, __u32 condition)
{
    return false;
}
