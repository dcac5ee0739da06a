/* Counts a program's runs and times some of them, so that nmtbpf knows what it costs the target. */
#pragma once

#include "common.bpf.h"

/* A run that took longer was preempted. */
#define MAX_TIMED_NS 50000

/* The start is kept in the thread. On the stack, the verifier would follow the whole program twice.
 */
static __always_inline const struct tracked *meter_begin(const struct tracked *who,
                                                         struct pt_regs *regs)
{
    struct cost_meter *meter = &who->process->meter;

    if (bpf_get_attach_cookie(regs) & COOKIE_STEPPED)
        meter->stepped_hits++;
    /* Each thread counts for itself, or all would fight over the meter's cache line. */
    if (++who->thread->hits % TIMED_HIT_SPACING == 0) {
        meter->hits += TIMED_HIT_SPACING;
        who->thread->timed_since_ns = bpf_ktime_get_ns();
    }
    return who;
}

static __always_inline void meter_end(const struct tracked *const *who)
{
    struct thread *thread = (*who)->thread;

    if (!thread->timed_since_ns)
        return;

    __u64 took = bpf_ktime_get_ns() - thread->timed_since_ns;

    thread->timed_since_ns = 0;
    if (took < MAX_TIMED_NS)
        (*who)->process->meter.timed_ns += took;
}

/* Meters a uprobe program from here to its end. */
#define METER(who, regs)                                                                           \
    const struct tracked *metered __attribute__((cleanup(meter_end), unused)) =                    \
        meter_begin(who, regs)
