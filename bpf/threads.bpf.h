/* Lists a process's threads with their registers, which the kernel saved when each last entered it.
 * No thread is stopped or woken for that. */
#pragma once

#include "vmlinux.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "nmtbpf/abi/thread_abi.h"

/* The general ones come first in pt_regs. */
#define GENERAL_BYTES                                                                              \
    (sizeof(struct pt_regs) < THREAD_REGISTERS * 8 ? sizeof(struct pt_regs) : THREAD_REGISTERS * 8)

/* The reader asked for the process by its id, so that is in the reader's namespace or below. */
static __always_inline __u32 id_for_reader(struct task_struct *task)
{
    struct task_struct *reader = bpf_get_current_task_btf();
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    struct upid *id = (void *)pid + bpf_core_field_offset(struct pid, numbers) +
                      (__u64)BPF_CORE_READ(reader, thread_pid, level) * bpf_core_type_size(*id);

    return BPF_CORE_READ(id, nr);
}

/* Runs only while nmtbpf reads from an iterator that is tied to one process. */
SEC("iter/task")
int list_threads(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;

    if (!task || !task->mm)
        return 0;

    struct pt_regs *saved = (struct pt_regs *)bpf_task_pt_regs(task);
    struct thread_record record = {
        .thread_pointer = BPF_CORE_READ(task, THREAD_POINTER),
        .ran_ns = BPF_CORE_READ(task, se.sum_exec_runtime),
        .tid = id_for_reader(task),
        .is_running = !BPF_CORE_READ(task, __state),
    };

    bpf_probe_read_kernel(record.registers, GENERAL_BYTES, saved);
    bpf_probe_read_kernel(&record.stack_pointer, sizeof(record.stack_pointer), &saved->sp);
    record.red_zone_bytes = RED_ZONE_BYTES(record.registers);
    BPF_CORE_READ_STR_INTO(&record.name, task, comm);
    bpf_seq_write(context->meta->seq, &record, sizeof(record));
    return 0;
}
