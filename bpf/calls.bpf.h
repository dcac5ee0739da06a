/* Calls in flight. An entry opens one in its thread's slot, and an exit at the same stack pointer
 * finds it there.
 *
 * That is enough while calls nest. A signal breaks the nesting: its handler may make calls of its
 * own, jump away for good, or switch to another fibre and leave this one to another thread. So each
 * signal parks the thread's open calls in a table of the process, by their stack pointer, and an
 * exit that does not match the slot looks there. Whether code runs inside a parked call is known
 * from its stack, which leads to that call with no signal frame on the way. */
#pragma once

#include "common.bpf.h"

/* SIGSTKSZ: code on another stack that can take a signal runs at least this far above. */
#define SAME_STACK_BYTES 8192

/* Half of a call went unseen, or with -1 turned up after all. In bursts, probes come and go, so
 * that is no loss. */
static __always_inline void count_missed(const struct tracked *who, enum loss_cause cause,
                                         __s64 count)
{
    if (!who->process->window_ms)
        __sync_fetch_and_add(&who->process->losses[cause], count);
}

/* A call that may never be seen to end counts as a loss from then on, unless it is after all. */
static __always_inline void set_lost(const struct tracked *who, struct open_call *call, bool lost)
{
    if (call->lost != lost)
        count_missed(who, LOSS_RETURN_MISSED, lost ? 1 : -1);
    call->lost = lost;
}

/* At an indirect jump, past which no exit is known. */
static __always_inline void note_escape(const struct tracked *who, struct open_call *call)
{
    if (call->sp)
        set_lost(who, call, true);
}

static __always_inline void open_call(struct open_call *call, const struct pt_regs *regs,
                                      __u64 cookie, __u64 returns_to)
{
    *call = (struct open_call){.sp = sp_at_entry(regs, cookie),
                               .returns_to = returns_to,
                               .probe = instruction_pointer(regs),
                               .op = cookie & 0xff};
}

/* The address that a return probe puts in place of a return address. nmtbpf sets none, but once any
 * tracer has one on a function, some kernels replace the address in every process that traps there.
 */
static __always_inline __u64 trampoline_address(void)
{
    struct task_struct *task = bpf_get_current_task_btf();

    return BPF_CORE_READ(task, mm, uprobes_state.xol_area, vaddr);
}

/* A longjmp or an exception ends a call without any probe firing. */
static __noinline bool is_on_stack(const struct open_call *call)
{
    if (call_returns_to(call->sp, call->returns_to))
        return true;

    __u64 trampoline = trampoline_address();

    return trampoline && call_returns_to(call->sp, trampoline);
}

/* Whether code running at `sp` is inside the call in a slot, as a tail call is. */
static __always_inline bool is_inside(__u64 sp, const struct open_call *call)
{
    return sp <= call->sp && is_on_stack(call);
}

/* Whether the function that is being entered was called or jumped to by `call`. The same probe at
 * the same depth is a new call, unless it is the second of two links while they are replaced. */
static __always_inline bool continues(const struct open_call *call, const struct pt_regs *regs,
                                      __u64 sp, bool could_have_ended)
{
    bool again = sp == call->sp && call->probe == (__u32)instruction_pointer(regs);

    return !(again && could_have_ended) && is_inside(sp, call);
}

/* The key is kept in the thread, since the stack of a program is short on Linux 6.1. */
static __always_inline const struct address_key *key_of(const struct tracked *who, __u64 sp)
{
    who->thread->key = (struct address_key){sp, who->epoch};
    return &who->thread->key;
}

static __always_inline void *find_parked(const struct tracked *who, void *table, __u64 sp)
{
    return who->process->parked_calls ? bpf_map_lookup_elem(table, key_of(who, sp)) : NULL;
}

/* `call` is the start of a value of `table`. Its slot is free afterwards. */
static __always_inline void park(const struct tracked *who, void *table, struct open_call *call)
{
    if (!call->sp)
        return;
    if ((int)bpf_map_update_elem(table, key_of(who, call->sp), call, BPF_NOEXIST))
        set_lost(who, call, true);
    else
        __sync_fetch_and_add(&who->process->parked_calls, 1);
    call->sp = 0;
}

static __always_inline void unpark(const struct tracked *who, void *table, __u64 sp)
{
    if (!(int)bpf_map_delete_elem(table, key_of(who, sp)))
        __sync_fetch_and_add(&who->process->parked_calls, -1);
}

/* Notices, at a later call that is entered at `sp`, that a handler has jumped out of the one that
 * it interrupted. The stack is read first, since another thread may be ending the call right now.
 */
static __always_inline void check_interrupted(const struct tracked *who, void *table,
                                              struct open_call *copy, __u64 sp)
{
    if (!copy->sp)
        return;

    bool gone = (sp > copy->sp && sp - copy->sp < SAME_STACK_BYTES) || !is_on_stack(copy);
    struct open_call *call = find_parked(who, table, copy->sp);

    if (call && gone && call->returns_to == copy->returns_to)
        set_lost(who, call, true);
    if (!call || gone)
        copy->sp = 0;
}
