/* Where x86-64 keeps the thread pointer of a task that is not running. */
#pragma once

struct thread_struct {
    unsigned long fsbase;
};

#define THREAD_POINTER thread.fsbase
