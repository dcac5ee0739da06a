/* The maps that the programs share. Each is weak, so that the linker keeps one. User space sets the
 * sizes that are given as 1 here. */
#pragma once

#include "vmlinux.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "arch.bpf.h"
#include "nmtbpf/abi/abi.h"
#include "walk.bpf.h"

#define EVENT_RING_BYTES (2 << 20)
#define MAX_PARKED_CALLS 16384

extern const volatile struct probe_settings settings;
extern __u64 site_count;

/* A probed call that has not returned yet. */
struct open_call {
    __u64 sp; /* at entry; 0 when there is no call */
    __u64 returns_to;
    __u32 probe; /* the lower half of its address */
    __u8 op;
    bool lost; /* it is being counted as a loss */
};

struct alloc_call {
    struct open_call open;
    __u64 size, site, out;
    __u64 old_address; /* the block being resized, taken out of the table; 0 if there is none */
    struct block old;
    __u32 category;
};

/* What a runtime's wrapper has said about the allocation that it is about to make. */
struct pending_tag {
    __u64 ip, sp; /* at its probe */
    __u64 size, pointer;
    __u32 category, is_string;
};

struct mapping_call {
    struct open_call open;
    __u64 began_ns, site;
    __u64 operands[COOKIE_OPERANDS];
    __u32 category, maker;
};

/* A uprobe program can be preempted, so its scratch space is per thread, not per CPU. */
struct thread {
    __u32 slot, epoch;
    __u32 hits; /* from a random start, so that short-lived threads are metered fairly */
    __u32 clock_ms;
    __u64 clock_tick;       /* in which clock_ms was read */
    __u64 timed_since_ns;   /* 0 unless this run of a program is timed */
    struct alloc_call call; /* the outermost one, or the innermost operator */
    struct mapping_call mapping;
    struct pending_tag tag;
    __u64 last_address, last_size; /* of the last block that was recorded */
    struct open_call interrupted_call, interrupted_mapping; /* copies of the last to be parked */
    struct address_key key;
    __u64 name[THREAD_NAME_BYTES / 8];
    __u32 name_category;
    bool has_failed;   /* some call has, since the last operator was entered */
    __u32 preemptions; /* until the last hit on an interpreter's pools */
    struct sampled_object object;
    struct walk walk;
};

#define DEFINE_MAP(name, map_type, flags, entries, key_type, value_type)                           \
    struct {                                                                                       \
        __uint(type, map_type);                                                                    \
        __uint(map_flags, flags);                                                                  \
        __uint(max_entries, entries);                                                              \
        __type(key, key_type);                                                                     \
        __type(value, value_type);                                                                 \
    } name __weak SEC(".maps")

#define DEFINE_HASH(name, entries, key_type, value_type)                                           \
    DEFINE_MAP(name, BPF_MAP_TYPE_HASH, BPF_F_NO_PREALLOC, entries, key_type, value_type)

DEFINE_HASH(slots, 1, __u32 /* pid */, __u32);
DEFINE_MAP(processes, BPF_MAP_TYPE_ARRAY, BPF_F_MMAPABLE, 1, __u32, struct process_state);
DEFINE_MAP(threads, BPF_MAP_TYPE_TASK_STORAGE, BPF_F_NO_PREALLOC, 0, int, struct thread);
DEFINE_HASH(parked_allocs, MAX_PARKED_CALLS, struct address_key, struct alloc_call);
DEFINE_HASH(parked_mappings, MAX_PARKED_CALLS, struct address_key, struct mapping_call);
DEFINE_MAP(thread_rules, BPF_MAP_TYPE_ARRAY, 0, MAX_THREAD_RULES, __u32, struct glob_rule);

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, EVENT_RING_BYTES);
} events __weak SEC(".maps");
