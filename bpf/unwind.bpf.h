/* Walks the calling thread's stack into thread->walk: its frames, their hash, and the categories
 * that they suggest. */
#pragma once

#include "calls.bpf.h"
#include "frame_rules.bpf.h"
#include "jit_frames.bpf.h"
#include "known_stacks.bpf.h"
#include "rule_steps.bpf.h"
#include "scripts.bpf.h"

#define MAX_PENDING_RETURNS 8
/* Twice as deep as jemalloc goes between malloc and mmap. */
#define MAX_FRAMES_IN_A_CALL 32

struct walk_context {
    struct walk *walk;
    __u64 salt;
    __u32 epoch;
};

/* If another tracer's return probe has replaced the return address that was just read, restores it.
 */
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

/* Whether the frame has made a call that is parked, and that the walk therefore began inside. */
static __noinline void note_parked_calls(struct walk *walk, __u32 epoch)
{
    struct address_key key = {callee_entry_sp(&walk->at), epoch};
    const struct open_call *call = bpf_map_lookup_elem(&parked_allocs, &key);

    if (call && call->returns_to == walk->at.ip)
        walk->inside |= call->op == ALLOC_OPERATOR ? INSIDE_OPERATOR : INSIDE_ALLOCATION;
    call = bpf_map_lookup_elem(&parked_mappings, &key);
    if (call && call->returns_to == walk->at.ip)
        walk->inside |= INSIDE_MAPPING;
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

/* Returns 1 at the walk's end. */
GLOBAL int walk_frame(struct walk *walk, __u32 epoch, __u64 salt)
{
    if (!walk)
        return 1;

    struct frame_rule rule = {0};
    bool more;

    strip_signature(&walk->at);
    if (!walk->at.ip)
        return !end_walk(walk,
                         walk->by_frame_pointer & walk->is_on_chain ? WALK_COMPLETE : WALK_BROKEN);
    get_frame_rule(epoch, salt, walk->at.ip, &rule);
    /* Without a branch, since the verifier would follow all the rest on both sides of one. */
    walk->hides = walk->hides >> 1 | (walk->hides & rule.flags / CODE_ALLOCATOR);
    walk->is_on_chain = walk->by_frame_pointer & ~(rule.flags / FRAME_UNCERTAIN);
    if (walk->count < walk->frames_to_search)
        note_parked_calls(walk, epoch);
    if (rule.kind == UNWIND_SIGNAL)
        walk->frames_to_search = 0;
    if (rule.flags & (FRAME_OUTSIDE_FILES | FRAME_NOT_CODE)) {
        spoil_shape(walk);
        if (undo_return_probe(walk))
            return 0;
        if (rule.flags & FRAME_NOT_CODE)
            return !end_walk(walk, WALK_BROKEN);
        if (rule.flags & FRAME_UNKNOWN_FILE)
            walk->met_unknown_file |= category_in_doubt(walk) ? 3 : 1;
    } else if (!walk->hides) {
        note_categories(walk, &rule);
    }
    if (rule.kind == UNWIND_CFA_FP)
        add_to_shape(walk, walk->fp_address, walk->at.fp);
    walk->last_ip = walk->at.ip;
    /* Code outside files has no rule, and neither has the interpreter inside V8's. */
    if (rule.kind == UNWIND_NONE)
        more = step_jit_frame(epoch, walk, &rule.frame);
    else
        more = step_by_rule(walk, &rule);
    if (rule.kind == UNWIND_CFA_SP || rule.kind == UNWIND_CFA_FP)
        add_to_shape(walk, walk->last_address, walk->at.ip);
    else if (rule.kind != UNWIND_END)
        spoil_shape(walk);
    if (walk->hides)
        return !more;
    if (!span_has(walk->interpreter, walk->last_ip) || !fold_interpreter_frame(walk, walk->last_ip))
        record_frame(walk, rule.frame);
    if (more && walk->count >= settings.depth && walk->count >= walk->frames_to_search &&
        !category_in_doubt(walk))
        more = end_walk(walk, WALK_TRUNCATED);
    return !more;
}

static long walk_step(__u32 step, struct walk_context *context)
{
    return walk_frame(context->walk, context->epoch, context->salt) ? 1 : 0;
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

/* Stands for the process and the present state of its code ranges. */
static __always_inline __u64 code_salt(const struct tracked *who)
{
    const struct process_state *process = who->process;

    return (mix_hash(who->epoch, (__u64)process->code_salt << 32) & ~SALT_AFTER_UNLOAD) |
           (process->unloads != process->unloads_read ? SALT_AFTER_UNLOAD : 0);
}

/* From walk->at. */
static __always_inline void walk_hiding(const struct tracked *who, __u32 hides, bool maps_heap)
{
    struct walk *walk = &who->thread->walk;
    struct walk_context context = {walk, code_salt(who), who->epoch};

    begin_shape(walk, context.salt);
    walk->hides = hides;
    walk->hash = who->epoch;
    walk->window_words = 0;
    walk->count = 0;
    walk->end = WALK_BROKEN;
    walk->rule = walk->category = walk->first_category = walk->first_flags = 0;
    walk->by_frame_pointer = walk->is_on_chain = walk->met_unknown_file = walk->inside = 0;
    walk->frames_to_search = who->process->parked_calls ? MAX_FRAMES_IN_A_CALL : 0;
    bpf_loop(begin_script_walk(walk, who->epoch, maps_heap), walk_step, &context, 0);
    end_script_walk(walk);

    __u64 count = walk->count;

    if (count > settings.depth && walk->end == WALK_COMPLETE)
        walk->end = WALK_TRUNCATED;
    if (count < MAX_FRAMES)
        walk->frames[count] = 0;
    if (walk->met_unknown_file)
        report_unknown_file(who, walk->met_unknown_file & 2);
}

static __always_inline void walk_stack(const struct tracked *who)
{
    walk_hiding(who, 0, false);
}

/* From within an allocator: gives the stack that the probe at its entry would. */
static __always_inline void walk_callers(const struct tracked *who)
{
    walk_hiding(who, HIDES_NEXT, false);
}
