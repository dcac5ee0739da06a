/* The blocks that an interpreter takes from its own pools. Only their making is probed: a block
 * that is still in use belongs to whoever was given it last.
 *
 * These hits have a budget of their own, and stay out of the meter. */
#pragma once

#include "meter.bpf.h"
#include "sites.bpf.h"

/* Some ten times what a hit costs. */
#define LEAST_IDLE_NS 20000

DEFINE_HASH(objects, MAX_SAMPLED_OBJECTS, struct address_key, struct sampled_object);

/* A gap in which the thread was preempted may be the probes' own doing. */
static __always_inline void note_idleness(const struct tracked *who, __u64 now_ns)
{
    struct object_window *window = &who->process->objects;
    __u32 preemptions = bpf_get_current_task_btf()->nivcsw;
    __u64 gap_ns = now_ns - window->last_hit_ns;

    if (gap_ns >= LEAST_IDLE_NS && preemptions == who->thread->preemptions)
        window->idle_ns += gap_ns;
    who->thread->preemptions = preemptions;
    window->last_hit_ns = now_ns;
}

/* The cookie's frame says how far it lies above the stack pointer, or below ALLOC_SIZE. */
static __always_inline __u64 spilled_block(const struct pt_regs *regs, const struct operands *in)
{
    __u64 above = sp_at_entry(regs, in->cookie), frame = operand(in, ALLOC_SIZE);

    return user_word(frame ? frame - (above - stack_pointer(regs)) : above);
}

static __always_inline void take_object(const struct tracked *who, const struct pt_regs *regs,
                                        const struct operands *in)
{
    struct object_window *window = &who->process->objects;
    struct thread *thread = who->thread;
    __u64 address = operand(in, ALLOC_OUT) ?: spilled_block(regs, in);

    window->hits++;
    if (!window->sizes) {
        bpf_map_delete_elem(&objects, key_of(who, address));
        return;
    }
    note_idleness(who, bpf_ktime_get_ns());
    thread->object.bytes = python_block_bytes(operand(in, ALLOC_OLD), address);
    if (!(window->sizes >> (thread->object.bytes / OBJECT_GRAIN & 63) & 1))
        return;

    /* The slot is borrowed. A call in it may be one that a signal handler has interrupted. */
    __u64 kept_site = thread->call.site;
    __u32 kept_category = thread->call.category;

    thread->walk.window_words = thread->call.site = 0;
    find_origin(who, cursor_within(regs), CATEGORY_ID_NONE, &thread->call);
    thread->object.site = thread->call.site;
    thread->call.site = kept_site;
    thread->call.category = kept_category;

    struct sampled_object *known = bpf_map_lookup_elem(&objects, key_of(who, address));

    if (known)
        *known = thread->object;
    else if (!(int)bpf_map_update_elem(&objects, &thread->key, &thread->object, BPF_ANY))
        window->added++;

    __u64 now_ns = bpf_ktime_get_ns();

    if (now_ns - window->last_hit_ns < MAX_TIMED_NS)
        window->stacks_ns += now_ns - window->last_hit_ns;
    window->last_hit_ns = now_ns;
}
