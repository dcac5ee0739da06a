/* Counts a program's runs and times some of them, so that nmtbpf knows what it costs the target. */
#pragma once

#include "common.bpf.h"

/* A run that took longer was preempted. */
#define MAX_TIMED_NS 50000

struct metered_run {
    struct cost_meter *meter;
    __u64 began_ns; /* 0 if this run is not timed */
};

static __always_inline struct metered_run meter_begin(const struct tracked *who,
                                                      struct pt_regs *regs)
{
    struct cost_meter *meter = &who->process->meter;

    if (bpf_get_attach_cookie(regs) & COOKIE_STEPPED)
        meter->stepped_hits++;
    /* Each thread counts for itself, or all would fight over the meter's cache line. */
    if (++who->thread->hits % TIMED_HIT_SPACING)
        return (struct metered_run){meter, 0};
    meter->hits += TIMED_HIT_SPACING;
    return (struct metered_run){meter, bpf_ktime_get_ns()};
}

static __always_inline void meter_end(const struct metered_run *run)
{
    __u64 took = run->began_ns ? bpf_ktime_get_ns() - run->began_ns : MAX_TIMED_NS;

    if (took < MAX_TIMED_NS)
        run->meter->timed_ns += took;
}

/* Meters a uprobe program from here to its end. */
#define METER(who, regs)                                                                           \
    struct metered_run metered __attribute__((cleanup(meter_end), unused)) = meter_begin(who, regs)
