/* What a run that has attached to a set of processes has not seen of them, and what it costs. */
#pragma once

#include "nmtbpf/model/report.h"

struct untracked_process {
    int64_t pid, resident_bytes;
    const char *program, *reason;
};

struct set_summary {
    const char *cgroup;                                    /* its folder; NULL for a set of pids */
    int64_t max_processes, tracked_count, untracked_count; /* of those that are alive */
    const struct untracked_process *untracked;             /* the largest first */
    size_t listed_count;
    /* Of those born during the run: that have got probes, and that have ended without. */
    int64_t born_count, missed_count;
    int64_t mean_unseen_ms, longest_unseen_ms; /* from a birth to the probes */
    /* In the last minute, in millionths of a core: all probes, and nmtbpf's own work. */
    int64_t overhead_ppm;
};

/* Accepts NULL. */
const struct set_summary *set_summary_copy(const struct set_summary *set, struct arena *arena);
