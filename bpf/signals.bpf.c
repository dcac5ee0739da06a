/* Parks the calls that a signal's handler is about to interrupt: see calls.bpf.h. A second program
 * on this tracepoint would add a grace period of the kernel's to each detach. */
#include "calls.bpf.h"
#include "resident.bpf.h"

#define SIG_IGN 1
#define KILL 9

/* Older kernels have taken the memory away by the exit's tracepoint. */
static __always_inline void note_kill(struct task_struct *task)
{
    __u32 slot;
    struct process_state *process = find_process(task, &slot);

    if (process)
        process->killed_peak_pages = own_peak(task);
}

/* Runs for every signal on the host, and leaves at once for a thread that was never probed. */
SEC("raw_tp/signal_deliver")
int on_signal(__u64 *arguments)
{
    const struct k_sigaction *action = (const void *)arguments[2];
    struct tracked who;

    if ((int)arguments[0] == KILL)
        note_kill(bpf_get_current_task_btf());
    if (!recognise(bpf_get_current_task_btf(), &who) ||
        (__u64)BPF_CORE_READ(action, sa.sa_handler) <= SIG_IGN)
        return 0;

    struct thread *thread = who.thread;

    /* An operator is free to end without a result. */
    if (thread->call.open.sp && thread->call.open.op != ALLOC_OPERATOR)
        thread->interrupted_call = thread->call.open;
    if (thread->mapping.open.sp)
        thread->interrupted_mapping = thread->mapping.open;
    park(&who, &parked_allocs, &thread->call.open);
    park(&who, &parked_mappings, &thread->mapping.open);
    return 0;
}
