/* Frames of code that lies in no file. */
#pragma once

#include "stack_read.bpf.h"

/* Moves walk->at to the caller's frame, or sets walk->end and returns false. `frame` is what the
 * stack will record for this frame, and starts as its absolute address. */
static __always_inline bool step_jit_frame(const struct tracked *who, struct walk *walk,
                                           __u64 *frame)
{
    return step_by_frame_pointer(walk);
}
