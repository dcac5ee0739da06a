/* What the ledger keeps about one process from scan to scan. */
#pragma once

struct process;
struct books;

struct books *books_create(void);
void books_destroy(struct books *books);

/* On main, once the program's probes are attached: if it bypasses libc, traces its system calls. */
void process_trace_syscalls(struct process *process);
