/* The JIT probes' own ring and tables, so that a storm of compiles cannot crowd out other events.
 */
#pragma once

#include "common.bpf.h"
#include "nmtbpf/abi/jit_abi.h"

#define JIT_MAX_PROCESSES 4096
#define JIT_SEEN_TOKENS 65536

DEFINE_HASH(jit_layouts, JIT_MAX_PROCESSES, __u32 /* epoch */, struct jit_layout);
DEFINE_HASH(jit_losses, JIT_MAX_PROCESSES, __u32 /* epoch */, __u64);
/* Tokens that user space has been told about. Forgetting one only repeats its event. */
DEFINE_MAP(jit_seen, BPF_MAP_TYPE_ARRAY, 0, JIT_SEEN_TOKENS, __u32, __u64);

/* Most targets have no runtime, so user space makes the ring just before the first layout. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, 1);
    __type(key, __u32);
    __array(
        values, struct {
            __uint(type, BPF_MAP_TYPE_RINGBUF);
            __uint(max_entries, 1 << 16); /* of libbpf's pattern; a page on any kernel */
        });
} jit_events __weak SEC(".maps");

/* A key that takes no room on the stack. */
__u32 jit_ring_key __weak = 0;

/* 0 if it is unreadable. */
static __always_inline __u64 user_word(__u64 address)
{
    __u64 word = 0;

    bpf_probe_read_user(&word, sizeof(word), (void *)address);
    return word;
}

/* With room for `words` of `copy`, a constant. NULL if the ring is full. */
static __always_inline struct jit_event *begin_jit_event(__u32 epoch, __u32 source, __u32 type,
                                                         __u64 object, __u32 words)
{
    void *ring = bpf_map_lookup_elem(&jit_events, &jit_ring_key);

    if (!ring)
        return NULL;

    struct jit_event *event =
        bpf_ringbuf_reserve(ring, __builtin_offsetof(struct jit_event, copy) + 8 * words, 0);

    if (event) {
        event->epoch = epoch;
        event->thread = bpf_get_current_pid_tgid();
        event->type = type;
        event->source = source;
        event->time_ns = bpf_ktime_get_ns();
        event->object = object;
        event->detail = 0;
    }
    return event;
}

/* User space looks at the ring by the clock, since waking it costs the target more than the probe
 * does. An `urgent` event refers to names that may not last: it wakes a reader that has caught up.
 */
static __always_inline void submit_jit_event(struct jit_event *event, bool urgent)
{
    void *ring = bpf_map_lookup_elem(&jit_events, &jit_ring_key);

    if (ring && bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA) > JIT_RING_BYTES / 8)
        bpf_ringbuf_submit(event, BPF_RB_FORCE_WAKEUP);
    else
        bpf_ringbuf_submit(event, urgent ? 0 : BPF_RB_NO_WAKEUP);
}
