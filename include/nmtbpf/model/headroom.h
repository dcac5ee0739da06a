/* The limits that the kernel puts on a process, and the calls that it has already refused. */
#pragma once

#include "nmtbpf/model/report.h"

#define HEADROOM_CGROUP "cgroup"
#define HEADROOM_CGROUP_HIGH "cgroup_high"
#define HEADROOM_MAPPINGS "mappings"
#define HEADROOM_ADDRESS_SPACE "address_space"
#define HEADROOM_DATA "data"

/* One limit. Any figure may be FIGURE_UNKNOWN. */
struct headroom {
    const char *kind;   /* one of the above, or a later release's */
    const char *cgroup; /* the path of the one that has the limit; or NULL */
    const char *unit;   /* "bytes" or "count" */
    int64_t limit;
    int64_t used; /* of a cgroup: what the kernel cannot take back */
    int64_t room;
    int64_t growth_per_minute, time_to_limit_ms;
};

/* In millionths of the limit; or FIGURE_UNKNOWN. */
int64_t headroom_used_ppm(const struct headroom *headroom);
/* For qsort: what will be reached within a day comes first, the soonest first; then the fullest. */
int headroom_compare(const void *left, const void *right);
/* Every process has a limit on mappings, so that one is of interest only when it is in sight. */
bool headroom_is_notable(const struct headroom *headroom);
bool headroom_is_near(const struct headroom *headroom);

/* Who has made the largest part of the kernel's mappings. Not saved. */
struct mapping_source {
    uint64_t site_id; /* 0 if only the category is known */
    const char *category;
    bool by_splitting;
    int64_t count;
};

struct failed_allocations {
    int64_t malloc_count, mapping_count; /* the first is unknown if malloc is not traced */
    /* Of the last one that the program itself made. */
    int64_t last_bytes;
    const char *last_where; /* the responsible frame and its nearest callers; or NULL */
    uint64_t last_site_id;  /* not saved */
};
