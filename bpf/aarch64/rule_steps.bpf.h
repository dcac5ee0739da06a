/* From a frame to its caller's, by the frame's rule. */
#pragma once

#include "../frame_rules.bpf.h"
#include "../stack_read.bpf.h"
#include "nmtbpf/abi/saved_registers_aarch64.h"

/* Where a signal frame keeps the interrupted registers: in a ucontext_t after a siginfo_t. */
#define SIGNAL_FRAME_FP 544
#define SIGNAL_FRAME_LR 552
#define SIGNAL_FRAME_SP 560
#define SIGNAL_FRAME_IP 568

static __always_inline bool step_out_of_signal(struct walk *walk)
{
    __u64 frame = walk->at.sp;

    if (!read_stack(walk, frame + SIGNAL_FRAME_FP, &walk->at.fp) ||
        !read_stack(walk, frame + SIGNAL_FRAME_LR, &walk->at.lr) ||
        !read_stack(walk, frame + SIGNAL_FRAME_SP, &walk->at.sp) ||
        !read_stack(walk, frame + SIGNAL_FRAME_IP, &walk->at.ip))
        return end_walk(walk, WALK_BROKEN);
    walk->at.ip++; /* it is no return address, but will be looked up as one */
    walk->by_frame_pointer = false;
    return true;
}

/* A frame record can be anywhere in its frame, so a step along the chain finds no stack pointer.
 * The next rule that says where its record is gives that back. */
static __always_inline __u64 frame_sp(const struct walk *walk, const struct frame_rule *rule)
{
    __s64 offset = rule->fp_offset & SAVED_OFFSET_MASK;

    if (!walk->by_frame_pointer || (rule->fp_offset & SAVED_LAYOUT_MASK) != SAVED_AS_RECORD)
        return walk->at.sp;
    return walk->at.fp - offset - (rule->fp_offset & SAVED_FROM_SP ? 0 : rule->cfa_offset);
}

static __always_inline bool step_by_rule(struct walk *walk, const struct frame_rule *rule)
{
    __u32 layout = rule->fp_offset & SAVED_LAYOUT_MASK;

    if (rule->kind == UNWIND_END)
        return end_walk(walk, WALK_COMPLETE);
    if (rule->kind == UNWIND_SIGNAL)
        return step_out_of_signal(walk);

    __u64 sp = frame_sp(walk, rule);
    __u64 cfa = (rule->kind == UNWIND_CFA_FP ? walk->at.fp : sp) + rule->cfa_offset;
    __u64 record =
        (rule->fp_offset & SAVED_FROM_SP ? sp : cfa) + (rule->fp_offset & SAVED_OFFSET_MASK);

    /* Only an interrupted frame, whose ip was made odd, still has its link register. */
    if (layout == SAVED_NOTHING) {
        if (!(walk->at.ip & 1))
            return end_walk(walk, WALK_BROKEN);
        walk->at.ip = walk->at.lr;
    } else if (cfa <= walk->at.sp ||
               (layout != SAVED_WITHOUT_FP &&
                !read_stack(walk, layout == SAVED_WITH_GAP ? record - 8 : record, &walk->at.fp)) ||
               !read_stack(walk, record + 8, &walk->at.ip)) {
        return end_walk(walk, WALK_BROKEN);
    }
    walk->at.sp = cfa;
    walk->by_frame_pointer = false;
    return true;
}
