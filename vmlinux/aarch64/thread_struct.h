/* Where arm64 keeps the thread pointer of a task that is not running. */
#pragma once

struct thread_struct {
    struct {
        unsigned long tp_value;
    } uw;
};

#define THREAD_POINTER thread.uw.tp_value
