/* What a process's memory cgroup is charged with, which is what a container's limit applies to. */
#pragma once

#include "nmtbpf/model/report.h"

/* Any figure may be FIGURE_UNKNOWN. */
struct cgroup_charge {
    const char *path; /* within the hierarchy */
    int64_t version;  /* 1 or 2 */
    int64_t charged_bytes;
    int64_t limit_bytes; /* of the cgroup or the ancestor with least room; unknown if none */

    /* These add up to charged_bytes. */
    int64_t process_bytes;         /* this process's anonymous memory */
    int64_t other_processes_bytes; /* that of the cgroup's other processes */
    int64_t page_cache_bytes;      /* files, mapped or not, apart from tmpfs */
    int64_t tmpfs_bytes;           /* with shared memory */
    int64_t kernel_bytes;
    int64_t other_bytes; /* in no statistic; may be slightly negative */

    int64_t reclaimable_bytes; /* the part of the charge that the kernel drops before it kills */
    int64_t room_bytes;        /* below the limit, at the cgroup that has it, once that is done */

    int64_t swap_bytes; /* beside the charge */
    int64_t process_count;
    int64_t oom_kills;
    int64_t bytes_per_second; /* its recent growth, less the reclaimable part's; may be negative */
    int64_t time_to_limit_ms; /* at that growth */
};

#define CGROUP_PART_COUNT 6

struct cgroup_parts {
    struct cgroup_part {
        const char *key, *label; /* "page_cache", "page cache" */
        int64_t bytes;
    } items[CGROUP_PART_COUNT];
};

/* The figures that add up to the charge. */
struct cgroup_parts cgroup_parts(const struct cgroup_charge *cgroup);
