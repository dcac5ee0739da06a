/* What a thread that is stopped under ptrace is doing. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

enum call_stop {
    CALL_RETURNS,
    CALL_SPAWNS, /* a fork or an exec, or a call that the C library makes on the way to one */
    CALL_ENDS_HANDLER,
    CALL_PTRACE,
    CALL_OTHER,
};

/* At a system-call stop. */
enum call_stop system_call_at_stop(pid_t tid);
/* At its exit: whether other threads of its process run on. */
bool system_call_ends_thread_alone(pid_t tid);
/* Makes a call start again that has failed with EINTR for nothing but ptrace: for a signal that the
 * thread ignores, or with 0 for a stop that nmtbpf asked for. Returns whether there was one. */
bool system_call_undo_interruption(pid_t tid, int signal);
/* Per architecture: the same, whatever the signal. */
bool system_call_restart(pid_t tid);
bool thread_catches(pid_t tid, int signal);
/* The process that a thread belongs to. */
pid_t thread_group_of(pid_t tid);
pid_t parent_of(pid_t pid);
