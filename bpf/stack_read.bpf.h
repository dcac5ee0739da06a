/* Reading the target's stack. A helper call costs more than copying a kilobyte does, so the stack
 * is read through a window. */
#pragma once

#include "common.bpf.h"

#define SMALLEST_PAGE_BYTES 4096

static __always_inline bool fill_window(struct walk *walk, __u64 address)
{
    /* Never across a page: the next one may not be mapped. */
    __u64 bytes = SMALLEST_PAGE_BYTES - (address & (SMALLEST_PAGE_BYTES - 1));

    if (bytes > sizeof(walk->window))
        bytes = sizeof(walk->window);
    walk->window_words = 0;
    if (bpf_probe_read_user(walk->window, bytes, (void *)address))
        return false;
    walk->window_start = address;
    walk->window_words = bytes / 8;
    return true;
}

/* Reads that go up the stack are the cheap ones. */
static __always_inline bool read_stack(struct walk *walk, __u64 address, __u64 *word)
{
    __u64 index = (address - walk->window_start) / 8;

    if (address & 7)
        return false;
    if (index >= walk->window_words) {
        if (!fill_window(walk, address))
            return false;
        index = 0;
    }
    walk->last_address = address;
    if (word == &walk->at.fp)
        walk->fp_address = address;
    barrier_var(index);
    *word = walk->window[index & (WINDOW_WORDS - 1)];
    return true;
}

static __always_inline bool end_walk(struct walk *walk, enum walk_end end)
{
    walk->end = end;
    return false;
}

/* Moves to the caller, whose stack pointer is `cfa`. `fp_offset` is as in an unwind row. */
static __always_inline bool step_to(struct walk *walk, __u64 cfa, __s64 fp_offset)
{
    if (cfa <= walk->at.sp || (fp_offset && !read_stack(walk, cfa + fp_offset, &walk->at.fp)) ||
        !read_stack(walk, cfa - 8, &walk->at.ip))
        return end_walk(walk, WALK_BROKEN);
    walk->at.sp = cfa;
    return true;
}

static __always_inline bool step_by_frame_pointer(struct walk *walk)
{
    __u64 fp = walk->at.fp;

    /* A null ends a chain of frame pointers. Anywhere else it is just what the register held. */
    if (!fp)
        return end_walk(walk, walk->is_on_chain ? WALK_COMPLETE : WALK_BROKEN);
    /* Go calls C on another stack, so the chain may lead downwards. */
    walk->at.sp = fp;
    walk->by_frame_pointer = true;
    return step_to(walk, fp + 16, -16);
}
