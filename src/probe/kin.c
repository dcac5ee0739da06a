#include "nmtbpf/probe/kin.h"

#include "internal.h"

void probes_add_kin(struct probes *probes, pid_t pid, bool with_children)
{
    probes->bpf->bss->has_kin = true;
    bpf_map_update_elem(bpf_map__fd(probes->bpf->maps.kin), &pid, &with_children, BPF_ANY);
}

void probes_remove_kin(struct probes *probes, pid_t pid)
{
    bpf_map_delete_elem(bpf_map__fd(probes->bpf->maps.kin), &pid);
}

void probes_list_kin(struct probes *probes, pid_list *pids)
{
    const struct bpf_map *kin = probes->bpf->maps.kin;
    uint32_t count = bpf_map__max_entries(kin);
    AUTO_FREE bool *values = mem_alloc(count, sizeof(bool));
    AUTO_FREE pid_t *keys = mem_alloc(count, sizeof(pid_t));
    uint64_t position;
    int rc = bpf_map_lookup_batch(bpf_map__fd(kin), NULL, &position, keys, values, &count, NULL);

    for (uint32_t i = 0; (!rc || rc == -ENOENT) && i < count; i++)
        vec_push(pids, keys[i]);
}
