/* Mapping events from the system-call tracepoint, for a process with no C library to probe. Every
 * system call on the host pays for it, so it is attached only while such a process is tracked. */
#pragma once

#include "nmtbpf/probe/probes.h"

/* One thread at a time. */
int probes_trace_syscalls(struct probes *probes, const struct tracked_process *process);
/* Harmless for any other process. */
void probes_untrace_syscalls(struct probes *probes, const struct tracked_process *process);
