/* The threads that wait at a gate: see bpf/gates.bpf.c. For any thread to call. */
#pragma once

#include "nmtbpf/abi/gate_abi.h"
#include "nmtbpf/probe/probes.h"

#define GATE_FAMILY "gate"

/* Makes it wait for another GATE_PATIENCE_NS. False if it does not wait, or has given up. */
bool probes_keep_waiting(struct probes *probes, pid_t tid);
void probes_let_pass(struct probes *probes, pid_t tid);
/* A timer_handler for a thread that does nothing else, and so waits for no lock. While it runs,
 * gates wait longer for an answer. */
int64_t probes_show_life(void *probes, int64_t now);
/* Which calls the gates on mappings stop. `code` NULL forgets the process. */
void probes_guard_code(struct probes *probes, const struct tracked_process *process,
                       const struct guarded_code *code);
/* Those of the thread that is at the process's GATE_EXIT. False if none has come there. */
bool probes_exit_registers(struct probes *probes, const struct tracked_process *process,
                           struct exit_registers *out);
