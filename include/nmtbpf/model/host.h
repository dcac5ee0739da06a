/* The host's processes and cgroups at one moment, as `nmtbpf top` shows them. All text is clean,
 * and any figure may be FIGURE_UNKNOWN. */
#pragma once

#include "nmtbpf/model/headroom.h"

#include <time.h>

#define HEADROOM_HOST "host" /* its RAM and its swap */
#define HOST_HISTORY 20

enum trend_kind {
    TREND_UNKNOWN,
    TREND_STEADY,
    TREND_UNSTEADY, /* it moves, but keeps no direction */
    TREND_GROWING,
    TREND_SHRINKING,
};

enum host_entry_kind {
    HOST_PROCESS,
    HOST_CGROUP,
    HOST_WHOLE,
};

struct host_entry {
    enum host_entry_kind kind;
    uint64_t id; /* not 0, and never that of another, even with the same pid or path */
    /* Each is in the same snapshot, or NULL. Pids are reused, so parents may form a circle. */
    const struct host_entry *parent, *cgroup;
    const char *name; /* the kernel's for a process; a cgroup's path */

    int64_t memory_bytes; /* Rss, or the charge */
    int64_t held_bytes;   /* anonymous memory; of a cgroup, all that the kernel cannot drop */
    int64_t swap_bytes;

    /* Of held_bytes; for a process and for the host, with swap_bytes. */
    enum trend_kind trend;
    int64_t bytes_per_second, trend_span_ms;
    int64_t history[HOST_HISTORY];
    /* The one that it will reach first, or else that with least room. Its kind may be NULL. */
    struct headroom limit;

    /* A process's. */
    int64_t pid, parent_pid, uid, peak_bytes;
    const char *user, *command; /* either may be NULL */
    const char *problem;        /* why it has no figures; or NULL */

    /* A cgroup's. */
    const char *folder;    /* not clean, and not for showing */
    int64_t process_count; /* that are listed, at any depth */
    int64_t oom_kills;
};

struct host_snapshot {
    struct arena arena;
    int64_t taken_at;    /* as in clock.h */
    int64_t duration_ms; /* since the first scan */
    int64_t total_bytes, swap_total_bytes;
    struct host_entry whole;
    struct host_entry *entries; /* the cgroups, and then the processes */
    size_t cgroup_count, count;
    VEC(const char *) warnings;
};

static inline void host_snapshot_destroy(struct host_snapshot *snapshot)
{
    if (!snapshot)
        return;
    arena_release(&snapshot->arena);
    vec_free(&snapshot->warnings);
    free(snapshot);
}
