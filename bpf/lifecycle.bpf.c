/* Fork, exec and exit. The tracepoints run for every process on the host, and leave at once
 * for any that is not tracked. */
#include "kin.bpf.h"
#include "resident.bpf.h"
#include "tasks.bpf.h"

#define CLONE_VM 0x100
#define CLONE_VFORK 0x4000
#define CLONE_THREAD 0x10000

char program_license[] SEC("license") = "Dual BSD/GPL";

const volatile struct probe_settings settings = {0};
__u64 site_count = 0;

/* For timing a bare trap. Attaching and detaching it also makes the kernel take breakpoints out of
 * forked children. */
SEC("uprobe")
int idle_entry(struct pt_regs *regs)
{
    return 0;
}

SEC("raw_tp/sched_process_fork")
int on_fork(__u64 *arguments)
{
    struct task_struct *parent = bpf_get_current_task_btf(), *child = (void *)arguments[1];
    __u32 slot;

    if (BPF_CORE_READ(child, tgid) == parent->tgid)
        return 0;
    kin_note_fork(parent, child);

    struct process_state *process = find_process(parent, &slot);

    if (process) {
        struct event event = {
            .kind = EVENT_FORK,
            .epoch = process->epoch,
            .tid = visible_id(parent),
            .address = visible_id(child),
            .tracer = tracer_of(child),
            .threads = parent->signal->live.counter,
            .value = BPF_CORE_READ(child, mm) == BPF_CORE_READ(parent, mm),
        };

        send_event(process, &event);
    }
    return 0;
}

/* A process that runs beside its parent, in the parent's memory, allocates from the same heap; and
 * a multi-link runs no program for it. A vfork's child may do nothing but exec or exit. */
SEC("raw_tp/task_newtask")
int on_clone(__u64 *arguments)
{
    __u32 slot;

    if ((arguments[1] & (CLONE_VM | CLONE_VFORK | CLONE_THREAD)) != CLONE_VM)
        return 0;

    struct process_state *process = find_process(bpf_get_current_task_btf(), &slot);

    if (process)
        count_loss(process, LOSS_SHARED_WITH_CHILD);
    return 0;
}

SEC("raw_tp/sched_process_exec")
int on_exec(__u64 *arguments)
{
    struct task_struct *task = bpf_get_current_task_btf();
    __u32 slot;
    struct process_state *process = find_process(task, &slot);

    if (process) {
        struct event event = {
            .kind = EVENT_EXEC,
            .epoch = process->epoch,
            .value = (int)arguments[1] != task->pid,
            .tracer = tracer_of(task),
        };

        /* The new image has nothing to do with the old one's blocks. */
        process->epoch = 0;
        send_event(process, &event);
    } else {
        kin_note_exec(task);
    }
    return 0;
}

/* In pages, or 0. The kernel's own figure includes the programs before this one, such as a large
 * parent's copy, so it serves only if it has risen since. */
static __always_inline __u64 resident_peak(const struct task_struct *task,
                                           const struct process_state *process)
{
    __u64 peak = task->signal->maxrss;

    return peak > process->earlier_peak_pages ? peak : own_peak(task) ?: process->killed_peak_pages;
}

SEC("raw_tp/sched_process_exit")
int on_exit(__u64 *arguments)
{
    struct task_struct *task = bpf_get_current_task_btf();
    const struct signal_struct *signal = task->signal;
    __u32 slot;
    struct process_state *process = find_process(task, &slot);

    kin_note_exit(task);
    if (!process)
        return 0;

    bool whole_group = signal->flags & SIGNAL_GROUP_EXIT;
    struct event event = {.epoch = process->epoch, .tid = visible_id(task)};

    if (signal->live.counter == 0) {
        event.kind = EVENT_EXIT;
        event.value = whole_group ? signal->group_exit_code : task->exit_code;
        event.length = resident_peak(task, process);
        event.flags = BPF_CORE_READ(signal, oom_mm) ? EVENT_OOM : 0;
        /* The next process to have this pid is a stranger. */
        process->epoch = 0;
        send_event(process, &event);
    } else if (event.tid == process->anchor_tid && !whole_group &&
               !BPF_CORE_READ(signal, group_exec_task)) {
        event.kind = EVENT_ANCHOR_EXIT;
        send_event(process, &event);
    }
    return 0;
}
