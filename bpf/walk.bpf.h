/* The part of a thread's storage that belongs to the unwinder. */
#pragma once

#include "vmlinux.h"

#include <bpf/bpf_helpers.h>

#include "arch.bpf.h"
#include "nmtbpf/abi/abi.h"
#include "nmtbpf/abi/script_abi.h"

/* Past --depth the walk goes on, unrecorded, for as long as the category is in doubt. */
#define MAX_WALK_STEPS 1024
#define WINDOW_WORDS 128
#define WIDE_WINDOW_WORDS 256
#define SHAPE_WORDS 76

#define INSIDE_ALLOCATION 1
#define INSIDE_OPERATOR 2
#define INSIDE_MAPPING 4

#define HIDES_ALLOCATOR 1
#define HIDES_NEXT 2

/* Where the words lie that a walk has depended on: see known_stacks.bpf.h. */
struct stack_shape {
    __u32 tag;        /* of where the walk started */
    __u8 count;       /* above SHAPE_WORDS if the walk depended on anything else */
    bool has_scripts; /* but for an interpreter's frames, which have a hash of their own */
    __u16 span;       /* the highest offset, plus 1 */
    __u16 offsets[SHAPE_WORDS]; /* in words, from the stack pointer at the start */
} __attribute__((aligned(8)));

/* A walk of one stack. Its state is here, not in registers, so that the verifier need not follow
 * the values. */
struct walk {
    struct cursor at;
    __u64 hash, last_ip;
    __u64 window_start, window_words;
    __u32 count, end;
    __u32 rule, category, first_category, first_flags;
    __u32 by_frame_pointer, met_unknown_file;
    /* A frame pointer has led to this frame, and it is known to be code. Without that the register
     * may hold the address of any object, and a null in it ends nothing. */
    __u32 is_on_chain;
    __u32 hides;                    /* HIDES_*: frames that are stepped over and not recorded */
    __u32 frames_to_search, inside; /* for parked calls; INSIDE_* for those that were found */
    __u64 last_address, fp_address; /* of the last word that was read, and of the one in at.fp */
    __u64 start_sp, start_hash, words_hash, script_hash;
    struct code_span interpreter; /* empty if the process has none */
    struct code_span unshaped;    /* code whose frames stay out of the shape */
    __u64 stack_top;              /* where the last stack that had a shape ended, or 0 */
    struct stack_shape shape;
    union {
        struct {
            __u64 window[WINDOW_WORDS];
            __u64 frames[MAX_FRAMES + 1];
        };
        __u64 wide_window[WIDE_WINDOW_WORDS]; /* before the walk, to recognise the stack */
    };
};
