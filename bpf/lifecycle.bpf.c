/* Library loads, fork, exec and exit. The three tracepoints run for every process on the host, and
 * leave at once for any that is not tracked. */
#include "common.bpf.h"

#define SIGURG 23
#define SIGWINCH 28

char program_license[] SEC("license") = "Dual BSD/GPL";

const volatile struct probe_settings settings = {0};
__u64 site_count = 0;

/* A signal that does nothing by default, and that this thread has not blocked; or 0. */
static __always_inline __u32 holding_signal(struct task_struct *task)
{
    __u64 blocked = BPF_CORE_READ(task, blocked.sig[0]);

    if (!(blocked >> (SIGWINCH - 1) & 1))
        return SIGWINCH;
    return blocked >> (SIGURG - 1) & 1 ? 0 : SIGURG;
}

/* On the function that the loader calls for debuggers, before and after it changes the libraries.
 * Under ptrace, any signal stops the thread until nmtbpf lets it go, or dies. */
SEC("uprobe")
int loader_entry(struct pt_regs *regs)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct tracked who;

    if (!identify(&who))
        return 0;

    __u32 signal = who.process->hold ? holding_signal(task) : 0;
    struct event event = {
        .kind = signal ? EVENT_HELD : EVENT_CODE_CHANGED,
        .epoch = who.epoch,
        .tid = visible_id(task),
        .value = signal,
    };

    if (send_event(who.process, &event) && signal)
        bpf_send_signal_thread(signal);
    return 0;
}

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

    struct process_state *process = find_process(parent, &slot);

    if (process) {
        struct event event = {
            .kind = EVENT_FORK,
            .epoch = process->epoch,
            .tid = visible_id(child),
            .value = BPF_CORE_READ(child, mm) == BPF_CORE_READ(parent, mm),
        };

        send_event(process, &event);
    }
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
            .kind = EVENT_EXEC, .epoch = process->epoch, .value = (int)arguments[1] != task->pid};

        /* The new image has nothing to do with the old one's blocks. */
        process->epoch = 0;
        send_event(process, &event);
    }
    return 0;
}

SEC("raw_tp/sched_process_exit")
int on_exit(__u64 *arguments)
{
    struct task_struct *task = bpf_get_current_task_btf();
    const struct signal_struct *signal = task->signal;
    __u32 slot;
    struct process_state *process = find_process(task, &slot);

    if (!process)
        return 0;

    bool whole_group = signal->flags & SIGNAL_GROUP_EXIT;
    struct event event = {.epoch = process->epoch, .tid = visible_id(task)};

    if (signal->live.counter == 0) {
        event.kind = EVENT_EXIT;
        event.value = whole_group ? signal->group_exit_code : task->exit_code;
        event.length = signal->maxrss > process->earlier_peak_pages ? signal->maxrss : 0;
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
