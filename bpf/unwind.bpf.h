/* Walks the calling thread's stack into thread->walk: its frames, their hash, and the categories
 * that they suggest. */
#pragma once

#include "frame_rules.bpf.h"
#include "jit_frames.bpf.h"
#include "stack_read.bpf.h"

/* Past --depth the walk goes on, unrecorded, for as long as the category is in doubt. */
#define MAX_WALK_STEPS 1024
#define MAX_PENDING_RETURNS 8

struct walk_context {
    struct tracked who;
    __u64 salt;
};

/* If a return probe has replaced the return address that was just read, restores it. */
static __noinline bool undo_return_probe(struct walk *walk)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct return_instance *pending = BPF_CORE_READ(task, utask, return_instances);

    if (!pending || walk->at.ip != trampoline_address())
        return false;
    for (int i = 0; i < MAX_PENDING_RETURNS && pending; i++) {
        if (BPF_CORE_READ(pending, stack) + 8 >= walk->at.sp) {
            walk->at.ip = BPF_CORE_READ(pending, orig_ret_vaddr);
            return true;
        }
        pending = BPF_CORE_READ(pending, next);
    }
    return false;
}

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

static __always_inline void note_categories(struct walk *walk, const struct frame_rule *rule)
{
    if (!walk->count) {
        walk->first_category = rule->category;
        walk->first_flags = rule->flags;
    }
    if (!walk->rule)
        walk->rule = rule->rule;
    if (!walk->category && !(rule->flags & CODE_RUNTIME))
        walk->category = rule->category;
}

static __always_inline bool category_in_doubt(const struct walk *walk)
{
    return !walk->rule && (settings.has_frame_rules || !walk->category);
}

static long walk_frame(__u32 step, struct walk_context *context)
{
    struct walk *walk = &context->who.thread->walk;
    struct frame_rule rule = {0};
    __u64 count = walk->count;
    bool more;

    if (!walk->at.ip)
        return !end_walk(walk, walk->by_frame_pointer ? WALK_COMPLETE : WALK_BROKEN);
    get_frame_rule(context->who.epoch, context->salt, walk->at.ip, &rule);
    if (rule.flags & (FRAME_OUTSIDE_FILES | FRAME_NOT_CODE)) {
        if (undo_return_probe(walk))
            return 0;
        if (rule.flags & FRAME_NOT_CODE)
            return !end_walk(walk, WALK_BROKEN);
        if (rule.flags & FRAME_UNKNOWN_FILE)
            walk->met_unknown_file |= category_in_doubt(walk) ? 3 : 1;
    } else {
        note_categories(walk, &rule);
    }
    /* Code outside files has no rule, and neither has the interpreter inside V8's. */
    if (rule.kind == UNWIND_NONE)
        more = step_jit_frame(&context->who, walk, &rule.frame);
    else
        more = step_by_rule(walk, &rule);
    walk->count = count + 1;
    if (count < settings.depth && count < MAX_FRAMES) {
        walk->frames[count] = rule.frame;
        walk->hash = mix_hash(walk->hash, rule.frame);
    }
    if (more && count + 1 >= settings.depth && !category_in_doubt(walk))
        more = end_walk(walk, WALK_TRUNCATED);
    return !more;
}

/* The code is in a library that user space has not seen yet. */
static __always_inline void report_unknown_file(const struct tracked *who, bool category_unsure)
{
    struct event event = {.kind = EVENT_CODE_CHANGED, .epoch = who->epoch};

    if (category_unsure)
        count_loss(who->process, LOSS_LIBRARY_LOAD_GAP);
    if (!who->process->rescan_asked) {
        who->process->rescan_asked = true;
        send_event(who->process, &event);
    }
}

static __always_inline void walk_stack(const struct tracked *who, struct cursor start)
{
    struct walk *walk = &who->thread->walk;
    struct walk_context context = {*who,
                                   mix_hash(who->epoch, (__u64)who->process->code_salt << 32)};

    walk->at = start;
    walk->hash = who->epoch;
    walk->window_words = 0;
    walk->count = 0;
    walk->end = WALK_BROKEN;
    walk->rule = walk->category = walk->first_category = walk->first_flags = 0;
    walk->by_frame_pointer = walk->met_unknown_file = 0;
    bpf_loop(MAX_WALK_STEPS, walk_frame, &context, 0);

    __u64 count = walk->count;

    if (count > settings.depth && walk->end == WALK_COMPLETE)
        walk->end = WALK_TRUNCATED;
    if (count < MAX_FRAMES)
        walk->frames[count] = 0;
    if (walk->met_unknown_file)
        report_unknown_file(who, walk->met_unknown_file & 2);
}
