/* Puts an interpreter's frames in their place among the native ones.
 *
 * Each run of them takes the place of the native frame that executes it. The interpreter's other
 * frames are left out, except the innermost few, which say what the memory is for. */
#pragma once

#include "cpython.bpf.h"
#include "known_stacks.bpf.h"

/* A quarter of the usual depth, so that the line is in reach even of a recursive parser's calls. */
#define KEPT_INTERPRETER_FRAMES 8
/* Of one thread: user space needs to hear only that there are many. */
#define MAX_MISFIT_EVENTS 64

static __always_inline struct script_stack *own_script_stack(__u64 flags)
{
    return bpf_task_storage_get(&script_stacks, bpf_get_current_task_btf(), 0, flags);
}

/* Returns the hash of the frames, or 0 if there are none. Each interpreter has a line here. */
static __always_inline __u64 read_script_stack(struct script_stack *stack,
                                               const struct jit_layout *layout, bool names)
{
    stack->hash = 0;
    stack->outcome = SCRIPT_READ;
    if (layout->python.interpreters)
        read_python_stack(stack, &layout->python, names);
    return stack->hash;
}

/* As the last walk of these frames left it in walk->script_hash. */
GLOBAL __u64 hash_script_stack(__u32 epoch)
{
    struct script_stack *stack = own_script_stack(0);
    const struct jit_layout *layout = bpf_map_lookup_elem(&jit_layouts, &epoch);

    return stack && layout ? read_script_stack(stack, layout, false) : 0;
}

/* After begin_shape. Returns how many steps the walk may take. `maps_heap` is for private anonymous
 * memory. An interpreter maps that for whoever finds its heap full, so such a stack has no callers.
 */
GLOBAL int begin_script_walk(struct walk *walk, __u32 epoch, __u32 maps_heap)
{
    const struct jit_layout *layout = bpf_map_lookup_elem(&jit_layouts, &epoch);

    if (!walk)
        return MAX_WALK_STEPS;
    walk->interpreter.size = walk->unshaped.size = walk->script_hash = 0;
    if (!layout || !layout->script_host.code.size)
        return MAX_WALK_STEPS;
    if (maps_heap && layout->script_host.stands_alone &&
        span_has(layout->script_host.code, walk->at.ip)) {
        walk->end = WALK_COMPLETE;
        return 1;
    }

    struct script_stack *stack = own_script_stack(BPF_LOCAL_STORAGE_GET_F_CREATE);

    if (!stack) {
        spoil_shape(walk);
        return MAX_WALK_STEPS;
    }
    walk->interpreter = layout->script_host.code;
    stack->host = layout->script_host;
    stack->epoch = epoch;
    stack->count = stack->next = stack->has_frames = 0;
    begin_run(stack);
    walk->script_hash = read_script_stack(stack, layout, true);
    if (stack->outcome != SCRIPT_READ)
        spoil_shape(walk);
    if (stack->outcome == SCRIPT_MISFIT || !stack->has_frames)
        stack->count = 0;
    else if (stack->run + 1 == stack->count)
        stack->count--;
    return MAX_WALK_STEPS;
}

static __always_inline void record_frame(struct walk *walk, __u64 frame)
{
    __u64 count = walk->count++;

    barrier_var(count);
    if (count < settings.depth && count < MAX_FRAMES) {
        walk->frames[count] = frame;
        walk->hash = mix_hash(walk->hash, frame);
    }
}

/* Moves past the next entry. Returns 1 at the end of a run, or with `all` of the last. */
GLOBAL int take_script_entry(struct walk *walk, struct script_stack *stack, __u32 all)
{
    if (!walk || !stack)
        return 1;

    __u64 next = stack->next;

    barrier_var(next);
    if (next >= stack->count || next >= SCRIPT_ENTRIES)
        return 1;

    __u64 entry = stack->entries[next];

    if (entry & JIT_FRAME_TOKEN) {
        record_frame(walk, entry);
        walk->rule = walk->rule ?: entry & SCRIPT_RULE_MASK;
    } else if (!all) {
        return 1;
    }
    stack->next++;
    return 0;
}

struct run_taking {
    struct walk *walk;
    struct script_stack *stack;
    __u32 all;
};

static long take_entries(__u32 step, struct run_taking *taking)
{
    return take_script_entry(taking->walk, taking->stack, taking->all) ? 1 : 0;
}

static __always_inline void report_misfit(struct script_stack *stack)
{
    struct jit_event *event =
        stack->misfits < MAX_MISFIT_EVENTS
            ? begin_jit_event(stack->epoch, stack->host.source, JIT_SCRIPT_MISFIT, 0, 0)
            : NULL;

    if (event) {
        stack->misfits++;
        submit_jit_event(event, false);
    }
}

/* For a frame of the interpreter's at `ip`, which the walk has just stepped over. True if it is to
 * be left out. */
GLOBAL int fold_interpreter_frame(struct walk *walk, __u64 ip)
{
    struct script_stack *stack = own_script_stack(0);

    if (!walk)
        return false;
    if (!stack) {
        spoil_shape(walk);
        return false;
    }

    bool evaluates =
        span_has(stack->host.evaluator[0], ip) || span_has(stack->host.evaluator[1], ip);
    __u64 next = stack->next;

    if (!stack->count) {
        if (evaluates) {
            spoil_shape(walk);
            report_misfit(stack);
        }
        return false;
    }
    barrier_var(next);
    if (next < stack->count && next < SCRIPT_ENTRIES &&
        (stack->entries[next] ? stack->entries[next] < walk->at.sp : evaluates)) {
        /* From here on the interpreter's frames follow from the script's, whose hash stands for
         * them. Up to Python 3.10 they would overflow a shape. A rule might match one, though. */
        if (stack->host.stands_alone && !settings.has_frame_rules)
            walk->unshaped = walk->interpreter;
        stack->next++;
        bpf_loop(SCRIPT_ENTRIES, take_entries, &(struct run_taking){walk, stack, false}, 0);
        return true;
    }
    return stack->host.stands_alone && (next || walk->count >= KEPT_INTERPRETER_FRAMES);
}

/* A walk that broke off has not come to all of them, and they are worth having all the same. */
GLOBAL int end_script_walk(struct walk *walk)
{
    struct script_stack *stack = walk && walk->interpreter.size ? own_script_stack(0) : NULL;

    if (!stack)
        return 0;
    bpf_loop(SCRIPT_ENTRIES, take_entries, &(struct run_taking){walk, stack, true}, 0);
    if (stack->count && stack->frame && walk->end == WALK_COMPLETE)
        walk->end = WALK_TRUNCATED;
    walk->shape.has_scripts = walk->script_hash != 0;
    return 0;
}
