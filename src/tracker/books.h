/* What the ledger keeps about one process from scan to scan. */
#pragma once

#include "nmtbpf/ledger/ledger.h"

struct process;
struct books;

struct books *books_create(void);
void books_destroy(struct books *books);

/* On main, once the program's probes are attached: if it bypasses libc, traces its system calls. */
void process_trace_syscalls(struct process *process);

/* Both under `lock`. */
bool process_traces_malloc(const struct process *process);
enum call_coverage process_call_coverage(const struct process *process);

/* Just after `vmas` was read, or NULL if it could not be. `effort` is an enum scan_effort, and
 * SCAN_NONE asks no owner. False if the scan has failed. */
bool books_end_scan(struct process *process, const struct vma_list *vmas, int effort);

/* The rest is called under `reporting`. */

/* After a scan that has succeeded. */
void books_note_scan(struct process *process, const struct target_status *status);
/* Also under `lock`. */
void books_add_to_input(struct process *process, struct usage_input *input);
void books_fill_report(struct process *process, struct report *report);
