/* A runtime's own categories. HotSpot passes a tag to its wrappers of malloc, whether or not NMT is
 * on. A probe on the wrapper's entry leaves the tag with the thread, for the allocation that
 * follows. No return is probed, so nothing clears a tag that goes unused: the allocation must show
 * that it is the wrapper's. */
#pragma once

#include "jit_events.bpf.h"

/* NMT, when it is on, asks for a header and a footer on top. */
#define MAX_TAG_HEADER_BYTES 63
#define MAX_WRAPPER_CODE_BYTES 2048
#define MAX_WRAPPER_FRAME_BYTES 512

static __always_inline void leave_tag(const struct tracked *who, const struct pt_regs *regs,
                                      const struct operands *in)
{
    const struct jit_layout *layout = bpf_map_lookup_elem(&jit_layouts, &who->epoch);
    __u64 number = operand(in, ALLOC_TAG_NUMBER) & 0xff, size = operand(in, ALLOC_SIZE);

    barrier_var(number);
    who->thread->tag = (struct pending_tag){
        .ip = instruction_pointer(regs),
        .sp = stack_pointer(regs),
        .size = size ? size : 1, /* as the wrapper does */
        .pointer = operand(in, ALLOC_OLD),
        .category = layout && number < RUNTIME_MAX_TAGS ? layout->tag_categories[number] : 0,
        .is_string = operand_or(in, ALLOC_SIZE, ~0ULL) == ~0ULL,
    };
}

/* The size of a string's copy, given that `with_header` bytes were asked for to hold it. */
static __always_inline __u64 copied_size(struct thread *thread, __u64 string, __u64 with_header)
{
    const __u64 tail = MAX_TAG_HEADER_BYTES + 1;
    __u64 sure = with_header > tail ? with_header - tail : 0;
    long rest = bpf_probe_read_user_str(thread->walk.window, tail, (void *)(string + sure));

    return rest > 0 ? sure + rest : with_header;
}

/* For a call whose `open` and `size` are set, and which resizes `old` unless that is 0. Returns the
 * tag's category, and makes the size the one that the runtime asked for; or CATEGORY_ID_NONE. */
static __always_inline __u32 take_tag(const struct tracked *who, struct alloc_call *call, __u64 old)
{
    struct pending_tag *tag = &who->thread->tag;
    __u32 category = tag->category;

    if (!category)
        return CATEGORY_ID_NONE;
    tag->category = CATEGORY_ID_NONE;

    /* Before NMT has read its options, the wrappers go through other code, and it counts nothing.
     */
    bool called_by_wrapper = call->open.returns_to - tag->ip < MAX_WRAPPER_CODE_BYTES;
    bool same_request = old ? old == tag->pointer : call->size == tag->size && !tag->is_string;
    bool jumped_to = same_request && call->open.sp - tag->sp < MAX_WRAPPER_FRAME_BYTES;

    if (!called_by_wrapper && !jumped_to)
        return CATEGORY_ID_NONE;

    __u64 size = tag->is_string ? copied_size(who->thread, tag->pointer, call->size) : tag->size;

    if (call->size - size > MAX_TAG_HEADER_BYTES)
        return CATEGORY_ID_NONE;
    call->size = size;
    return category;
}
