/* What the reader of an interpreter's frames fills in, whichever interpreter that is.
 *
 * It goes over a thread's frames in one of two ways. Each allocation hashes a few words of each,
 * to look among the known stacks. Only for a new stack are they named: each becomes a token, and
 * user space is sent what it needs to tell its function, file and line. */
#pragma once

#include "frame_rules.bpf.h"
#include "jit_events.bpf.h"
#include "stack_read.bpf.h"

/* Each frame may be a run of its own, and an empty run follows the last. */
#define SCRIPT_ENTRIES (2 * MAX_FRAMES + 1)
#define SCRIPT_WINDOW_WORDS 128
#define SCRIPT_OBJECT_WORDS 32
#define RULE_TEXT_BYTES 128
#define MAX_SCRIPT_PIECES 1024

/* The low bits of a function's word in jit_seen. A token has the first of them too. */
#define SCRIPT_RULE_MASK 0xffULL
#define SCRIPT_IS_MACHINERY 0x100ULL /* the interpreter's own, though it is interpreted */
#define SCRIPT_FACTS_MASK 0x1ffULL

enum script_outcome {
    SCRIPT_READ,
    SCRIPT_MISFIT, /* the memory is not as the layout says */
    SCRIPT_UNTOLD, /* the ring was full */
};

/* What rules are held against. */
enum rule_text {
    TEXT_FUNCTION,
    TEXT_MODULE,
    TEXT_FILE, /* of the main script, whose module has no name of its own */
    RULE_TEXTS,
};

struct script_function {
    __u64 id, first_line;
    struct script_text parts[SCRIPT_PARTS];
    __u32 part, at;               /* the next piece to send */
    __u32 by_function, by_module; /* the categories of the first rules that fit */
    __u8 texts[RULE_TEXTS][RULE_TEXT_BYTES];
};

struct script_stack {
    __u32 epoch, misfits;
    __u64 thread_state; /* the interpreter's, if it has one for this thread */

    /* While it is read */
    __u64 frame, call, hash;
    __u32 outcome, has_frames;
    __u32 run; /* the entry that begins the present one */
    __u64 window_start, window_room;
    __u64 window[SCRIPT_WINDOW_WORDS], object[SCRIPT_OBJECT_WORDS];
    struct script_function function;

    /* A run is the frames that one native frame executes. It is an address within that frame, or 0
     * if that is not known, and then their tokens, the innermost first. */
    __u32 count, next;
    __u64 entries[SCRIPT_ENTRIES];
    struct script_host host;
};

DEFINE_MAP(script_stacks, BPF_MAP_TYPE_TASK_STORAGE, BPF_F_NO_PREALLOC, 0, int,
           struct script_stack);
DEFINE_HASH(script_rules, MAX_SCRIPT_RULES, __u32 /* from 0 */, struct glob_rule);

static __always_inline void push_script_entry(struct script_stack *stack, __u64 entry)
{
    __u64 count = stack->count;

    barrier_var(count);
    if (count < SCRIPT_ENTRIES) {
        stack->entries[count] = entry;
        stack->count = count + 1;
    }
}

static __always_inline void begin_run(struct script_stack *stack)
{
    stack->run = stack->count;
    push_script_entry(stack, 0);
}

static __always_inline void end_run(struct script_stack *stack, __u64 host)
{
    __u64 run = stack->run;

    barrier_var(run);
    if (run < SCRIPT_ENTRIES)
        stack->entries[run] = host & ~JIT_FRAME_TOKEN;
    begin_run(stack);
}

static __always_inline __u64 *seen_slot(__u64 word)
{
    __u32 index = word >> 32 & (JIT_SEEN_TOKENS - 1);

    return bpf_map_lookup_elem(&jit_seen, &index);
}

/* Returns 1 after the last. */
GLOBAL int send_script_piece(struct script_stack *stack)
{
    if (!stack)
        return 1;

    struct script_function *function = &stack->function;
    __u64 part = function->part;

    barrier_var(part);
    if (part >= SCRIPT_PARTS)
        return 1;

    struct jit_event *event = begin_jit_event(stack->epoch, stack->host.source, JIT_SCRIPT_PIECE,
                                              function->id, JIT_COPY_WORDS);

    if (!event)
        return 1;

    struct script_piece *piece = (void *)event->copy;
    __u64 bytes = function->parts[part].bytes - function->at;

    event->detail = function->first_line;
    piece->whole = function->parts[part];
    piece->part = part;
    piece->at = function->at;
    function->at += SCRIPT_PIECE_BYTES;
    barrier_var(bytes);
    if (bytes > SCRIPT_PIECE_BYTES) {
        bytes = SCRIPT_PIECE_BYTES;
    } else {
        function->part++;
        function->at = 0;
    }
    piece->is_read =
        !bpf_probe_read_user(piece->bytes, bytes, (void *)(piece->whole.address + piece->at));
    submit_jit_event(event, false);
    return 0;
}

struct script_loop {
    struct script_stack *stack;
    const void *layout;
};

static long send_piece(__u32 step, struct script_loop *loop)
{
    return send_script_piece(loop->stack) ? 1 : 0;
}

struct rule_text_bytes {
    __u8 bytes[RULE_TEXT_BYTES];
};

/* Only what follows the last slash counts. */
GLOBAL int glob_fits(const struct glob_rule *rule, const struct rule_text_bytes *text)
{
    if (!rule || !text || !text->bytes[0])
        return false;

    __u64 states = rule->start;

#pragma clang loop unroll(disable)
    for (int i = 0; i < RULE_TEXT_BYTES && text->bytes[i]; i++) {
        __u64 byte = text->bytes[i];
        /* Without a branch, which the verifier would follow for each byte. */
        __u64 at_slash = (__s64)((byte ^ '/') - 1) >> 63;

        barrier_var(at_slash);
        states = (glob_step(rule, states, byte) & ~at_slash) | (rule->start & at_slash);
    }
    return (states & rule->accept) != 0;
}

/* Returns 1 after the last. */
GLOBAL int try_script_rule(struct script_function *function, __u32 index)
{
    const struct glob_rule *rule = bpf_map_lookup_elem(&script_rules, &index);
    struct tracked who;

    if (!rule || !function)
        return 1;

    const struct rule_text_bytes *texts = (const void *)function->texts;

    if (rule->is_for_modules
            ? !glob_fits(rule, &texts[TEXT_MODULE]) && !glob_fits(rule, &texts[TEXT_FILE])
            : !glob_fits(rule, &texts[TEXT_FUNCTION]))
        return 0;
    if (rule->is_for_modules && !function->by_module)
        function->by_module = rule->category;
    if (!rule->is_for_modules && !function->by_function)
        function->by_function = rule->category;
    if (recognise(bpf_get_current_task_btf(), &who))
        __sync_fetch_and_or(
            &who.process->script_rules_matched[index / 64 % (MAX_SCRIPT_RULES / 64)],
            1ULL << index % 64);
    return 0;
}

static long try_rule(__u32 index, struct script_loop *loop)
{
    return try_script_rule(&loop->stack->function, index) ? 1 : 0;
}

/* For a stack->function that is filled in. Returns its word for jit_seen, or 0 if user space could
 * not be told. */
static __always_inline __u64 announce_function(struct script_stack *stack, __u64 facts)
{
    struct script_function *function = &stack->function;
    struct script_loop loop = {.stack = stack};

    function->part = function->at = function->by_function = function->by_module = 0;
    bpf_loop(MAX_SCRIPT_PIECES, send_piece, &loop, 0);
    if (function->part < SCRIPT_PARTS)
        return 0;
    if (settings.has_frame_rules)
        bpf_loop(MAX_SCRIPT_RULES, try_rule, &loop, 0);
    return function->id | facts |
           ((function->by_function ?: function->by_module) & SCRIPT_RULE_MASK);
}

/* `function` is its word in jit_seen. As in a traceback, the machinery shows only while it is the
 * innermost frame. */
GLOBAL int add_script_frame(struct script_stack *stack, __u64 function, __u64 position)
{
    if (!stack || (stack->has_frames && (function & SCRIPT_IS_MACHINERY)))
        return 0;

    __u64 token = (mix_hash(function, position) & ~SCRIPT_RULE_MASK) | JIT_FRAME_TOKEN |
                  (function & SCRIPT_RULE_MASK);
    __u64 *seen = seen_slot(token);

    stack->has_frames = true;
    push_script_entry(stack, token);
    if (!seen || *seen == token)
        return 0;

    struct jit_event *event =
        begin_jit_event(stack->epoch, stack->host.source, JIT_FRAME, token, JIT_FRAME_WORDS);

    if (!event) {
        stack->outcome = SCRIPT_UNTOLD;
        return 0;
    }
    event->copy[JIT_FRAME_PC] = event->copy[JIT_FRAME_BLOB] = 0;
    event->copy[JIT_FRAME_FUNCTION] = function & ~SCRIPT_FACTS_MASK;
    event->copy[JIT_FRAME_POSITION] = position;
    submit_jit_event(event, false);
    *seen = token;
    return 0;
}
