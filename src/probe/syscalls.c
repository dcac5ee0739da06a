#include "nmtbpf/probe/syscalls.h"

#include "internal.h"

static int trace(struct probes *probes, const struct tracked_process *process)
{
    const uint8_t wanted = 1;

    if (!probes->syscalls)
        probes->syscalls = load_copy(probes, "on_syscall");
    if (!probes->syscalls)
        return -errno;

    struct bpf_link **link = &probes->syscalls->links.on_syscall;

    if (!*link)
        *link = bpf_program__attach(probes->syscalls->progs.on_syscall);
    if (!*link)
        return -errno;
    return bpf_map_update_elem(bpf_map__fd(probes->bpf->maps.syscall_epochs), &process->epoch,
                               &wanted, BPF_ANY);
}

static void untrace(struct probes *probes, const struct tracked_process *process)
{
    int epochs = bpf_map__fd(probes->bpf->maps.syscall_epochs);
    uint32_t other;

    if (!probes->syscalls)
        return;
    bpf_map_delete_elem(epochs, &process->epoch);
    if (bpf_map_get_next_key(epochs, NULL, &other) == -ENOENT) {
        bpf_link__destroy(probes->syscalls->links.on_syscall);
        probes->syscalls->links.on_syscall = NULL;
    }
}

int probes_trace_syscalls(struct probes *probes, const struct tracked_process *process)
{
    pthread_mutex_lock(&probes->loading);

    int rc = trace(probes, process);

    pthread_mutex_unlock(&probes->loading);
    return rc;
}

void probes_untrace_syscalls(struct probes *probes, const struct tracked_process *process)
{
    pthread_mutex_lock(&probes->loading);
    untrace(probes, process);
    pthread_mutex_unlock(&probes->loading);
}
