/* The processes of an attached set: see probe/kin.h. */
#pragma once

#include "common.bpf.h"

#define MAX_KIN 16384

DEFINE_HASH(kin, MAX_KIN, __u32 /* pid */, __u8 /* its children are kin too */);

/* Until then, other processes on the host pay for no lookup. */
bool has_kin;

static __always_inline void tell_of_kin(enum event_kind kind, __u32 pid, __u32 value)
{
    struct event *event = bpf_ringbuf_reserve(&events, sizeof(*event), 0);

    /* User space also reads the map. */
    if (!event)
        return;
    *event = (struct event){
        .kind = kind, .began_ns = bpf_ktime_get_ns(), .address = pid, .value = value};
    bpf_ringbuf_submit(event, BPF_RB_FORCE_WAKEUP);
}

static __always_inline void kin_note_fork(struct task_struct *parent, struct task_struct *child)
{
    if (!has_kin)
        return;

    __u32 parent_pid = visible_id(BPF_CORE_READ(parent, group_leader)), pid = visible_id(child);
    const __u8 *inherits = bpf_map_lookup_elem(&kin, &parent_pid);
    __u8 yes = true;

    /* User space may have added the last process of this number just as that ended. */
    if (!inherits || !*inherits) {
        bpf_map_delete_elem(&kin, &pid);
        return;
    }
    bpf_map_update_elem(&kin, &pid, &yes, BPF_ANY);
    tell_of_kin(EVENT_KIN_BIRTH, pid, BPF_CORE_READ(child, mm) == BPF_CORE_READ(parent, mm));
}

static __always_inline void kin_note_exec(struct task_struct *task)
{
    __u32 pid = has_kin ? visible_id(task) : 0;

    if (pid && bpf_map_lookup_elem(&kin, &pid))
        tell_of_kin(EVENT_KIN_EXEC, pid, 0);
}

static __always_inline void kin_note_exit(struct task_struct *task)
{
    if (!has_kin || task->signal->live.counter)
        return;

    __u32 pid = visible_id(BPF_CORE_READ(task, group_leader));

    if (!bpf_map_delete_elem(&kin, &pid))
        tell_of_kin(EVENT_KIN_EXIT, pid, 0);
}
