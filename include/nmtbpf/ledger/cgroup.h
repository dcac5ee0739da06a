/* Reads the memory cgroup of a process, v1 or v2. */
#pragma once

#include "nmtbpf/base/series.h"
#include "nmtbpf/model/cgroup_charge.h"

#include <limits.h>

/* Where a cgroup is, as nmtbpf sees it. */
struct cgroup_place {
    int version;
    char path[PATH_MAX];   /* within the hierarchy */
    char folder[PATH_MAX]; /* in the file system */
    size_t mount_length;   /* of the part of `folder` that is the mount point */
};

/* `membership` and `mounts` are the texts of /proc/PID/cgroup and /proc/self/mountinfo. False if
 * the memory controller's hierarchy is not mounted as far as that cgroup. */
bool cgroup_locate(const char *membership, const char *mounts, struct cgroup_place *place);

/* False at the top of the mount. */
bool cgroup_move_to_parent(struct cgroup_place *place);

/* A limit of the cgroup's, or of an ancestor's. */
struct cgroup_ceiling {
    size_t path_length; /* of the part of the charge's path that names it */
    bool throttles;     /* memory.high: nothing is killed there */
    int64_t limit_bytes;
    int64_t held_bytes; /* its own charge, less what the kernel can reclaim */
};

/* Starts zeroed. Its ceilings are for the caller to free. */
struct cgroup_reading {
    struct cgroup_charge charge; /* its path is the place's; its growth is unknown */
    VEC(struct cgroup_ceiling) ceilings;
    /* The lowest limit of an ancestor that `other` is under too; or FIGURE_UNKNOWN. */
    int64_t shared_limit_bytes;
};

/* `anonymous_bytes` are the process's. A v2 cgroup without the controller is charged to an
 * ancestor, to which `place` is then moved. False if nothing is charged apart from the host.
 * `other` may be NULL. */
bool cgroup_read(struct cgroup_place *place, int64_t anonymous_bytes,
                 const struct cgroup_place *other, struct cgroup_reading *reading);

/* One cgroup with all below it, and nothing of its ancestors. */
struct cgroup_level {
    uint64_t inode;
    int64_t charged_bytes, held_bytes;                      /* as in a ceiling */
    int64_t limit_bytes, high_bytes, swap_bytes, oom_kills; /* each may be FIGURE_UNKNOWN */
};

/* False if it has no charge of its own. `lazily` keeps the rest if the charge has not changed. */
bool cgroup_read_level(int version, const char *folder, bool lazily, struct cgroup_level *level);

/* FIGURE_UNKNOWN if the cgroup has gone. */
int64_t cgroup_oom_kills(const struct cgroup_place *place);

/* The kernel charges each CPU in batches, so a smaller change may be no change at all. */
#define OUTLOOK_NOISE_BYTES (1 << 20)

/* Each may be FIGURE_UNKNOWN. */
struct outlook {
    int64_t per_minute, time_to_limit_ms;
};

/* Adds a point, and gives the trend of the last minute. A change below `noise` is none. */
struct outlook outlook_add(struct series *history, struct series_point used, int64_t room,
                           int64_t noise);
/* Adds the charge, and gives it its growth and its time to the limit. */
void charge_history_add(struct series *history, int64_t at_ms, struct cgroup_charge *charge);
