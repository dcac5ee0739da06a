/* The peak of the sum of some processes' Pss. The kernel keeps no such peak, so this samples it,
 * and tells by each process's own peak of Rss what came and went between two samples. For one
 * thread. */
#pragma once

#include "nmtbpf/model/report.h"
#include "nmtbpf/target/target.h"

struct pss_process {
    int rollup_fd, status_fd, stat_fd;
    /* At the last sample. Zeros before the first. */
    int64_t pss_bytes, resident_bytes, peak_resident_bytes, minor_faults;
};

#define PSS_PROCESS_UNOPENED ((struct pss_process){.rollup_fd = -1, .status_fd = -1, .stat_fd = -1})

/* Zeroed, it has seen nothing. */
struct pss_watch {
    int64_t last_bytes;
    int64_t unseen_bytes; /* what processes may have had on top of that, since */
    int64_t peak_bytes, ceiling_bytes, peak_at_ms, peak_process_count;
};

/* Any thread may open one. It outlasts the target. */
struct pss_process pss_process_open(const struct target *target);
void pss_process_close(const struct pss_process *process);

void pss_watch_sample(struct pss_watch *watch, struct pss_process *const *processes, size_t count,
                      int64_t at_ms);
/* For one that has exited, with the total of its last report and its faults by then. */
void pss_watch_note_end(struct pss_watch *watch, const struct pss_process *process,
                        const struct usage *last, int64_t minor_faults, int64_t at_ms);
/* After the family has its total. */
void pss_watch_report(const struct pss_watch *watch, struct report *family);
