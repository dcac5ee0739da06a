/* What every program starts with: whose call this is, and what the probe's cookie says. */
#pragma once

#include "maps.bpf.h"

#define MAX_PID_LEVELS 33

#define READ_ONCE(place) (*(const volatile __typeof__(place) *)&(place))

/* The verifier checks a global function once, and any other on each path that leads to it. In
 * return the function must give a number and test its pointers, and on Linux 6.1 what those point
 * to cannot be a map's key or value. Weak, so that the linker keeps one. */
#define GLOBAL __weak

struct tracked {
    struct process_state *process;
    struct thread *thread;
    __u32 epoch;
};

GLOBAL __u32 id_in_namespace(__u64 pid_address)
{
    struct pid *pid = (void *)pid_address;
    __u32 level = BPF_CORE_READ(pid, level);
    void *numbers = (void *)pid + bpf_core_field_offset(struct pid, numbers);

    for (__u32 i = 0; i < MAX_PID_LEVELS && i <= level; i++) {
        struct upid *number = numbers + i * bpf_core_type_size(struct upid);

        if (BPF_CORE_READ(number, ns, ns.inum) == settings.pid_namespace)
            return BPF_CORE_READ(number, nr);
    }
    return 0;
}

/* The task's id in nmtbpf's pid namespace, or 0 if it is outside. */
static __always_inline __u32 visible_id(struct task_struct *task)
{
    return id_in_namespace((__u64)BPF_CORE_READ(task, thread_pid));
}

/* The tracked process that the current task belongs to, or NULL. */
static __always_inline struct process_state *find_process(struct task_struct *task, __u32 *slot)
{
    __u32 pid = visible_id(BPF_CORE_READ(task, group_leader));
    const __u32 *found = bpf_map_lookup_elem(&slots, &pid);

    if (!found)
        return NULL;
    *slot = *found;

    struct process_state *process = bpf_map_lookup_elem(&processes, slot);

    return process && process->epoch ? process : NULL;
}

static __always_inline void count_loss(struct process_state *process, enum loss_cause cause)
{
    __sync_fetch_and_add(&process->losses[cause], 1);
}

/* A thread's first call, or its first in a new image. */
static __noinline bool bind_thread(struct task_struct *task, struct tracked *who)
{
    __u32 slot;

    who->process = find_process(task, &slot);
    if (!who->process)
        return false;

    struct thread *thread = bpf_task_storage_get(&threads, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);

    if (!thread) {
        count_loss(who->process, LOSS_NO_KERNEL_MEMORY);
        return false;
    }
    /* On Linux 6.1 a lookup fails while a preempted task is inside one. Its open calls must stay.
     */
    who->thread = thread;
    who->epoch = thread->epoch;
    if (who->epoch && who->epoch == READ_ONCE(who->process->epoch))
        return true;
    thread->slot = slot;
    thread->hits = bpf_get_prandom_u32();
    thread->epoch = READ_ONCE(who->process->epoch);
    thread->call.open.sp = thread->mapping.open.sp = 0;
    thread->interrupted_call.sp = thread->interrupted_mapping.sp = 0;
    thread->name[0] = ~0ULL;
    who->process->earlier_peak_pages = BPF_CORE_READ(task, signal, maxrss);
    who->epoch = thread->epoch;
    return who->epoch != 0;
}

/* Whether the thread is bound to the present image of a tracked process. */
static __always_inline bool recognise(struct task_struct *task, struct tracked *who)
{
    struct thread *thread = bpf_task_storage_get(&threads, task, 0, 0);

    if (!thread)
        return false;

    __u32 slot = thread->slot;

    who->process = bpf_map_lookup_elem(&processes, &slot);
    who->thread = thread;
    who->epoch = thread->epoch;
    return who->process && who->epoch && who->process->epoch == who->epoch;
}

/* False for a process that is not tracked: a classic uprobe also runs for a vfork child. */
static __always_inline bool identify(struct tracked *who)
{
    struct task_struct *task = bpf_get_current_task_btf();

    return recognise(task, who) || bind_thread(task, who);
}

/* Mapping events wait for the next report, unless the ring is filling: waking nmtbpf for each
 * would cost the target more than the probe does. */
static __always_inline bool send_event(struct process_state *process, struct event *event)
{
    bool urgent = event->kind > EVENT_REMAP ||
                  bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) > EVENT_RING_BYTES / 8;

    if (!bpf_ringbuf_output(&events, event, sizeof(*event),
                            urgent ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP))
        return true;
    count_loss(process, LOSS_EVENT_DROPPED);
    return false;
}

/* A probe's cookie, and the registers that it names. */
struct operands {
    __u64 cookie;
    const __u64 *registers;
};

static __always_inline void read_operands(struct pt_regs *regs, struct operands *operands)
{
    operands->cookie = bpf_get_attach_cookie(regs);
    operands->registers = (const __u64 *)regs;
}

static __always_inline __u32 operation(const struct operands *operands)
{
    return operands->cookie & 0xff;
}

static __always_inline __u64 operand_or(const struct operands *operands, int i, __u64 absent)
{
    __u64 word = operands->cookie >> COOKIE_OPERAND_SHIFT(i) & COOKIE_NO_OPERAND, value;

    if (word == COOKIE_NO_OPERAND)
        return absent;
#ifdef FIRST_ARGUMENT_WORD
    if (word == FIRST_ARGUMENT_WORD)
        return READ_ONCE(operands->registers[FIRST_ARGUMENT_WORD]);
#endif
    /* The verifier allows no variable index into the context, and a copy of it would take a quarter
     * of the 512 bytes of stack that a program and all that it calls have on older kernels. */
    bpf_probe_read_kernel(&value, sizeof(value),
                          operands->registers + (word & (REGISTER_WORDS - 1)));
    return value;
}

static __always_inline __u64 operand(const struct operands *operands, int i)
{
    return operand_or(operands, i, 0);
}

/* The stack pointer as it was when the probed function was entered. */
static __always_inline __u64 sp_at_entry(const struct pt_regs *regs, __u64 cookie)
{
    return stack_pointer(regs) + 8 * (cookie >> COOKIE_FRAME_SHIFT & COOKIE_MAX_FRAME_WORDS);
}

/* At an exit probe: the stack pointer as it was at entry, or 0 if the call goes on. */
static __always_inline __u64 entry_sp_at_exit(const struct pt_regs *regs, __u64 cookie)
{
    __u32 condition = cookie >> COOKIE_CONDITION_SHIFT & COOKIE_ALWAYS;

    if (condition != COOKIE_ALWAYS && !condition_holds(regs, condition))
        return 0;
    return sp_at_entry(regs, cookie);
}

static __always_inline __u64 result_at_exit(const struct operands *operands)
{
#ifdef RESULT_WORD
    if ((operands->cookie >> COOKIE_OPERAND_SHIFT(EXIT_RESULT) & COOKIE_NO_OPERAND) == RESULT_WORD)
        return READ_ONCE(operands->registers[RESULT_WORD]);
#endif
    return operand_or(operands, EXIT_RESULT, (__s8)operation(operands));
}
