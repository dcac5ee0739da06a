/* What a report says about memory beyond its categories. Any figure may be FIGURE_UNKNOWN. */
#pragma once

#include "nmtbpf/report.h"

#define CATEGORY_MALLOC_BEFORE_ATTACH "Malloc Before Attach"
#define CATEGORY_MALLOC_FREE "Malloc Free"
#define CATEGORY_MALLOC_OVERHEAD "Malloc Overhead"
#define CATEGORY_GO_HEAP "Go Heap"
#define CATEGORY_V8_HEAP "V8 Heap"

#define MAX_UNKNOWN_REGIONS 10

struct unknown_region {
    uint64_t start, end;
    int64_t resident_bytes;
    const char *protection; /* "rw-" */
    const char *name;       /* what /proc/PID/maps calls it, such as "[anon:pool]"; or NULL */
};

/* As of the last scan. */
struct page_summary {
    int64_t anonymous_bytes; /* the part of resident that no file or shared memory backs */
    int64_t huge_bytes;      /* the part of resident in transparent huge pages */
    int64_t swapped_bytes;   /* not in resident */
    int64_t hugetlb_bytes;   /* in RAM, but not in resident: the kernel leaves it out of Rss */
    const struct unknown_region *unknown_regions; /* the most resident first */
    size_t unknown_region_count;                  /* at most MAX_UNKNOWN_REGIONS */
};

/* What the target's memory cgroup, with all below it, is charged for. */
struct cgroup_charge {
    int64_t version; /* 1 or 2 */
    const char *path;
    int64_t charged_bytes;

    /* These six add up to the charge. */
    int64_t process_bytes;       /* the target's anonymous memory */
    int64_t other_process_bytes; /* that of the others */
    int64_t page_cache_bytes;    /* files, mapped or not */
    int64_t tmpfs_bytes;         /* tmpfs files and shared memory, mapped or not */
    int64_t kernel_bytes;        /* page tables, slab, kernel stacks, socket buffers */
    int64_t other_bytes;         /* in no statistic, as the kernel charges ahead; may be negative */

    int64_t swap_bytes; /* not in the charge */

    /* The limit with the least room, which may be an ancestor's. NULL and unknown without one. */
    const char *limit_path;
    int64_t limit_bytes;
    int64_t room_bytes; /* to that limit, once the page cache has been dropped */
    /* Of the charge less the page cache, over the last minute. Unknown for the first seconds. */
    int64_t growth_bytes_per_second;
    int64_t seconds_to_limit; /* unknown unless it is growing towards a limit */
};
