/* Parks the calls that a signal's handler is about to interrupt: see calls.bpf.h. */
#include "calls.bpf.h"

#define SIG_IGN 1

/* Runs for every signal on the host, and leaves at once for a thread that was never probed. */
SEC("raw_tp/signal_deliver")
int on_signal(__u64 *arguments)
{
    const struct k_sigaction *action = (const void *)arguments[2];
    struct tracked who;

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
