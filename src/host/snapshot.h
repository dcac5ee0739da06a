/* Judges what the scans have gathered, and finds each entry the limit that comes first. */
#pragma once

#include "processes.h"

/* From /proc/meminfo, in bytes. `available` is negative if that cannot be read. */
struct machine {
    int64_t total, free, available, swap_total, swap_free;
    struct trend trend;
};

/* `users` has names by uid. The duration is left to be set. */
struct host_snapshot *snapshot_of_host(const struct machine *machine,
                                       const struct processes *processes,
                                       const struct table *users);
