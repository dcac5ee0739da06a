#include "nmtbpf/probe/gates.h"

#include "internal.h"

bool probes_keep_waiting(struct probes *probes, pid_t tid)
{
    uint64_t deadline = now_ns() + GATE_PATIENCE_NS;

    probes->bpf->bss->gates_unanswered = false;
    return !bpf_map_update_elem(bpf_map__fd(probes->bpf->maps.waiting), &tid, &deadline, BPF_EXIST);
}

int64_t probes_show_life(void *probes, int64_t now)
{
    ((struct probes *)probes)->bpf->bss->alive_until_ns = now + GATE_PATIENCE_NS;
    return now + GATE_PATIENCE_NS / 4;
}

void probes_let_pass(struct probes *probes, pid_t tid)
{
    probes->bpf->bss->gates_unanswered = false;
    bpf_map_delete_elem(bpf_map__fd(probes->bpf->maps.waiting), &tid);
}

void probes_guard_code(struct probes *probes, const struct tracked_process *process,
                       const struct guarded_code *code)
{
    int map = bpf_map__fd(probes->bpf->maps.guarded);

    if (code) {
        bpf_map_update_elem(map, &process->epoch, code, BPF_ANY);
    } else {
        bpf_map_delete_elem(map, &process->epoch);
        bpf_map_delete_elem(bpf_map__fd(probes->bpf->maps.exits), &process->epoch);
    }
}

bool probes_exit_registers(struct probes *probes, const struct tracked_process *process,
                           struct exit_registers *out)
{
    return !bpf_map_lookup_elem(bpf_map__fd(probes->bpf->maps.exits), &process->epoch, out);
}
