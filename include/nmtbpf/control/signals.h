/* The signals that the main thread takes through a descriptor. */
#pragma once

#include "nmtbpf/base/error.h"

#include <signal.h>
#include <stdbool.h>

struct signals {
    int fd;
    sigset_t inherited_mask;
    struct sigaction inherited_sigchld;
};

/* Blocks them, so call it before starting any thread. Without `with_ctrl_z`, another thread handles
 * SIGTSTP. */
int signals_take(struct signals *signals, bool with_ctrl_z, struct error *err);
/* In a child, before its exec. */
void signals_restore(const struct signals *signals);
bool signal_suspends(int signal);
/* Stops nmtbpf as that signal would have, and returns when it is continued. */
void signal_suspend(int signal);
