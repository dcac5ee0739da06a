/* Where x86-64 keeps the thread pointer of a task that is not running. */
#pragma once

struct thread_struct {
    unsigned long fsbase;
};

#define THREAD_POINTER thread.fsbase

/* A leaf function may use 128 bytes below the stack pointer. One that makes a system call, as the
 * word orig_ax tells, keeps nothing alive there; what is there is left from earlier calls. */
#define RED_ZONE_BYTES(words) ((__s64)(words)[15] < 0 ? 128 : 0)
