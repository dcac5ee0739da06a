#pragma once

#include "common.bpf.h"

#define OUTSIDE_NAMESPACE (~0U)

/* The process that has the task under ptrace, or 0. */
static __always_inline __u32 tracer_of(struct task_struct *task)
{
    if (!BPF_CORE_READ(task, ptrace))
        return 0;

    __u32 pid = visible_id(BPF_CORE_READ(task, parent, group_leader));

    return pid ? pid : OUTSIDE_NAMESPACE;
}
