/* The part of a thread's storage that belongs to the unwinder. */
#pragma once

#include "vmlinux.h"

#include <bpf/bpf_helpers.h>

#include "arch.bpf.h"
#include "nmtbpf/abi.h"

#define WINDOW_WORDS 128

/* A walk of one stack. Its state is here, not in registers, so that the verifier need not follow
 * the values. */
struct walk {
    struct cursor at;
    __u64 hash;
    __u64 window_start, window_words;
    __u32 count, end;
    __u32 rule, category, first_category, first_flags;
    __u32 by_frame_pointer, met_unknown_file;
    __u64 window[WINDOW_WORDS];
    __u64 frames[MAX_FRAMES + 1];
};
