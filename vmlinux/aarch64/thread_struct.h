/* Where arm64 keeps the thread pointer of a task that is not running. */
#pragma once

struct thread_struct {
    struct {
        unsigned long tp_value;
    } uw;
};

#define THREAD_POINTER thread.uw.tp_value

/* Nothing below the stack pointer is in use. */
#define RED_ZONE_BYTES(words) 0
