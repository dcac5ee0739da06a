/* Recognises a stack that was walked before, at a fraction of the cost of walking it again.
 *
 * A walk depends only on where it starts and on a few words of the stack: the return addresses, and
 * the saved frame pointers that a rule uses. Where those words lie is the stack's shape. If the
 * same words are there again, a new walk would take the same steps, so their hash leads straight to
 * the site. Calls from different lines of one function share a shape.
 *
 * Threads overwrite both tables without a lock. A torn shape gives a hash that is in no table, and
 * a torn site fails its check. */
#pragma once

#include "frame_rules.bpf.h"

#define SHAPE_ENTRIES 4096
#define KNOWN_STACK_ENTRIES 16384
/* In place of an offset: the frame pointer's register, as it was at the start. */
#define SHAPE_START_FP 0xffff
/* Further below the last stack's end, this is probably another stack. */
#define MAX_READ_AHEAD_DEPTH 8192

/* In scripts.bpf.h. */
GLOBAL __u64 hash_script_stack(__u32 epoch);

struct known_stack {
    __u64 check;
    __u64 result; /* the category, above the lower half of the site's id */
};

DEFINE_MAP(stack_shapes, BPF_MAP_TYPE_ARRAY, 0, SHAPE_ENTRIES, __u32, struct stack_shape);
DEFINE_MAP(known_stacks, BPF_MAP_TYPE_ARRAY, 0, KNOWN_STACK_ENTRIES, __u32, struct known_stack);

static __always_inline __u64 hash_word(__u64 hash, __u64 offset, __u64 word)
{
    return mix_hash(hash, word + (offset << 48));
}

/* Starts an empty shape at walk->at. */
static __always_inline void begin_shape(struct walk *walk, __u64 salt)
{
    walk->start_hash = walk->words_hash = mix_hash(mix_hash(salt, walk->at.ip), walk->at.sp);
    walk->start_sp = walk->at.sp;
    walk->fp_address = 0;
    walk->shape.tag = walk->start_hash;
    walk->shape.count = walk->shape.span = walk->shape.has_scripts = 0;
}

static __always_inline void spoil_shape(struct walk *walk)
{
    walk->shape.count = SHAPE_WORDS + 1;
}

/* `address` is 0 for the frame pointer's register. */
static __noinline void add_to_shape(struct walk *walk, __u64 address, __u64 word)
{
    __u64 count = walk->shape.count;
    __u64 offset = address ? (address - walk->start_sp) / 8 : SHAPE_START_FP;

    if (span_has(walk->unshaped, walk->at.ip))
        return;
    barrier_var(count);
    if (count >= SHAPE_WORDS || (address && offset >= SHAPE_START_FP)) {
        spoil_shape(walk);
        return;
    }
    walk->shape.offsets[count] = offset;
    walk->shape.count = count + 1;
    if (address && offset >= walk->shape.span)
        walk->shape.span = offset + 1;
    walk->words_hash = hash_word(walk->words_hash, offset, word);
}

static __always_inline struct stack_shape *shape_slot(const struct walk *walk)
{
    __u32 index = walk->start_hash >> 32 & (SHAPE_ENTRIES - 1);

    return bpf_map_lookup_elem(&stack_shapes, &index);
}

static __always_inline struct known_stack *known_slot(__u64 key)
{
    __u32 index = key >> 32 & (KNOWN_STACK_ENTRIES - 1);

    return bpf_map_lookup_elem(&known_stacks, &index);
}

/* Gives the return address at a function's entry. Each read of the target has a high fixed cost, so
 * the same one brings in the words above it, for hash_shape. */
static __always_inline __u64 read_ahead(struct walk *walk, const struct pt_regs *regs)
{
    walk->window_words = 0;
#ifdef RETURN_ADDRESS_ON_STACK
    __u64 words = (walk->stack_top - stack_pointer(regs)) / 8;

    walk->stack_top = 0;
    if (words && words < MAX_READ_AHEAD_DEPTH) {
        barrier_var(words);
        if (words > WIDE_WINDOW_WORDS)
            words = WIDE_WINDOW_WORDS;
        if (!bpf_probe_read_user(walk->wide_window, words * 8, (void *)stack_pointer(regs))) {
            walk->window_start = -1;
            walk->window_words = words;
            return walk->wide_window[0];
        }
    }
#endif
    return return_address_at_entry(regs);
}

/* How many words to read at the shape's word number `first`: up to the last one that will fit. */
GLOBAL __u64 words_to_read(const struct stack_shape *shape, __u64 first)
{
    __u64 words = 1;

    if (!shape || first >= SHAPE_WORDS)
        return words;

    __u64 start = shape->offsets[first], count = shape->count;

#pragma clang loop unroll(disable)
    for (__u64 i = 0; i < SHAPE_WORDS && i < count; i++) {
        __u64 reach = shape->offsets[i] - start;

        if (reach < WIDE_WINDOW_WORDS)
            words = reach + 1;
    }
    return words;
}

/* The hash of the words that the shape points to, or 0. */
GLOBAL __u64 hash_shape(struct walk *walk, const struct stack_shape *shape)
{
    if (!walk || !shape)
        return 0;

    __u64 hash = walk->start_hash, count = shape->count;

#pragma clang loop unroll(disable)
    for (__u64 i = 0; i < SHAPE_WORDS && i < count; i++) {
        __u64 offset = shape->offsets[i], index = offset - walk->window_start;

        if (offset == SHAPE_START_FP) {
            hash = hash_word(hash, offset, walk->at.fp);
            continue;
        }
        if (index >= walk->window_words) {
            __u64 words = words_to_read(shape, i);

            barrier_var(words);
            if (words > WIDE_WINDOW_WORDS)
                words = WIDE_WINDOW_WORDS;
            if (bpf_probe_read_user(walk->wide_window, words * 8,
                                    (void *)(walk->start_sp + offset * 8)))
                return 0;
            walk->window_start = offset;
            walk->window_words = words;
            index = 0;
        }
        barrier_var(index);
        hash = hash_word(hash, offset, walk->wide_window[index & (WIDE_WINDOW_WORDS - 1)]);
    }
    return hash;
}

/* After read_ahead and begin_shape. `context` is whatever else decides the category. */
static __always_inline bool recall_stack(const struct tracked *who, __u64 context,
                                         struct alloc_call *call)
{
    struct walk *walk = &who->thread->walk;
    const struct stack_shape *shape = shape_slot(walk);

    if (!shape || shape->tag != walk->shape.tag)
        return false;

    if (shape->has_scripts)
        context ^= hash_script_stack(who->epoch);

    __u64 hash = hash_shape(walk, shape), key = mix_hash(hash, context);
    const struct known_stack *known = known_slot(key);

    if (!hash || !known)
        return false;

    __u64 result = READ_ONCE(known->result);

    walk->stack_top = walk->start_sp + shape->span * 8;
    call->category = result >> 32;
    call->site = (__u64)who->epoch << 32 | (__u32)result;
    return known->check == mix_hash(key, result);
}

/* After a walk. */
static __always_inline void remember_stack(const struct walk *walk, __u64 context,
                                           const struct alloc_call *call)
{
    __u64 key = mix_hash(walk->words_hash, context ^ walk->script_hash);
    __u64 result = (__u64)call->category << 32 | (__u32)call->site;
    struct stack_shape *shape = shape_slot(walk);
    struct known_stack *known = known_slot(key);

    if (!shape || !known || walk->shape.count > SHAPE_WORDS || walk->end > WALK_TRUNCATED)
        return;
    *shape = walk->shape;
    *known = (struct known_stack){mix_hash(key, result), result};
}
