/* From a frame to its caller's, by the frame's rule. */
#pragma once

#include "../frame_rules.bpf.h"
#include "../stack_read.bpf.h"

static __always_inline bool step_out_of_signal(struct walk *walk)
{
    __u64 context = walk->at.sp;

    if (!read_stack(walk, context + UCONTEXT_FP, &walk->at.fp) ||
        !read_stack(walk, context + UCONTEXT_SP, &walk->at.sp) ||
        !read_stack(walk, context + UCONTEXT_IP, &walk->at.ip))
        return end_walk(walk, WALK_BROKEN);
    walk->at.ip++; /* it is no return address, but will be looked up as one */
    return true;
}

static __always_inline bool step_by_rule(struct walk *walk, const struct frame_rule *rule)
{
    bool from_fp = rule->kind == UNWIND_CFA_FP || rule->kind == UNWIND_CFA_AT_FP;
    __u64 cfa = (from_fp ? walk->at.fp : walk->at.sp) + rule->cfa_offset;

    if (rule->kind == UNWIND_CFA_AT_FP) {
        if (!read_stack(walk, cfa, &cfa) || !read_stack(walk, walk->at.fp, &walk->at.fp))
            return end_walk(walk, WALK_BROKEN);
    } else if (rule->kind == UNWIND_CFA_AT_SP) {
        if (!read_stack(walk, cfa, &cfa))
            return end_walk(walk, WALK_BROKEN);
        cfa += 8;
    } else if (rule->kind == UNWIND_END) {
        return end_walk(walk, WALK_COMPLETE);
    } else if (rule->kind == UNWIND_SIGNAL) {
        return step_out_of_signal(walk);
    } else if (rule->kind != UNWIND_CFA_SP && rule->kind != UNWIND_CFA_FP) {
        return step_by_frame_pointer(walk);
    }
    walk->by_frame_pointer = false;
    return step_to(walk, cfa, rule->kind == UNWIND_CFA_AT_FP ? 0 : rule->fp_offset);
}
