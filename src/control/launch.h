/* The command that nmtbpf starts. It waits, short of its exec, until it is under ptrace and BPF is
 * loaded. */
#pragma once

#include "nmtbpf/control/signals.h"

#include "nmtbpf/control/tracker.h"

struct launch;

int launch_fork(const struct tracker_options *options, const struct signals *signals,
                struct launch **out, struct error *err);
/* Ends the command if it still runs, as it does only if it could not be tracked. Accepts NULL. */
void launch_destroy(struct launch *launch);

pid_t launch_pid(const struct launch *launch);
int launch_release(struct launch *launch, struct error *err);
/* Passes on a signal that nmtbpf has got. */
void launch_signal(const struct launch *launch, int signal);
/* Tells of a process that has been waited for. */
void launch_note_death(struct launch *launch, pid_t pid, int wait_status);
bool launch_has_ended(const struct launch *launch);
/* Once it has: the status as a shell gives it. Explains a failure to start. */
int launch_status(const struct launch *launch);
