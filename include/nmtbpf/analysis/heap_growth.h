/* What grows in a process's heap, by size class, from measurements that need no probe. Not for
 * several threads at once. */
#pragma once

#include "nmtbpf/base/series.h"
#include "nmtbpf/model/heap_summary.h"

/* The better one first: a leak can fill free memory that was resident already. */
enum heap_gauge {
    GAUGE_USED,     /* whole blocks, by a walk */
    GAUGE_RESIDENT, /* the allocator's mappings, with what is swapped out */
    HEAP_GAUGES,
};

/* The used blocks of one walk. */
struct class_census {
    int64_t bytes[SIZE_CLASSES];
    /* Of the largest heap: the classes that it has blocks in, and what it adds to a request. */
    struct class_set served;
    uint32_t header;
};

/* Adds up the walked heaps of allocators. */
void class_census_take(const struct heap_set *set, struct class_census *census);

struct heap_measure {
    enum heap_gauge gauge;
    int64_t at_ms, bytes;
    int64_t counted_bytes, counted_blocks; /* by the probes, at the time */
    struct class_census census;            /* of GAUGE_USED */
};

/* Neighbouring classes that rise. Without enough walks, it is the resident size that does. */
struct growth_group {
    struct class_set classes;  /* empty if it goes by the resident size */
    struct class_set requests; /* the sizes that calls ask for to get such a block */
    int64_t smallest_bytes, largest_bytes, typical_bytes; /* of its blocks; 0 if unknown */
    struct series_rise rise;
    double bytes; /* since calls were last counted, or since it was settled */
};

#define MAX_GROWTH_GROUPS 8

struct growth_figures {
    double bytes, margin_bytes;  /* of the whole heap: with the blocks counted since the start */
    int64_t measured_bytes;      /* from the first measurement to the last */
    struct series_rise resident; /* as GAUGE_RESIDENT has it */
    bool only_trades;            /* other classes fall as fast as the groups rise */
    struct growth_group groups[MAX_GROWTH_GROUPS]; /* the fastest first */
    size_t group_count;
};

struct heap_growth;

struct heap_growth *heap_growth_create(void);
void heap_growth_destroy(struct heap_growth *growth);

/* `tracked_bytes` is what the blocks allocated since the start take of the heap, while every call
 * is counted; afterwards it is FIGURE_UNKNOWN. A measurement may be given again. */
void heap_growth_observe(struct heap_growth *growth, const struct heap_measure *measure,
                         int64_t tracked_bytes);
/* Calls are no longer counted, and this was the last that was known. */
void heap_growth_leave_exact(struct heap_growth *growth, int64_t at_ms, int64_t tracked_bytes);
/* The group's bytes have been credited for good, and count from 0 again. */
void heap_growth_settle(struct heap_growth *growth, const struct growth_group *group);

/* A rise is taken to have gone on from the last measurement until `at_ms`. */
void heap_growth_figures(const struct heap_growth *growth, int64_t at_ms,
                         struct growth_figures *figures);
/* For each class of requests: the most of the group's growth that they can be behind, from 0 to 1.
 */
void heap_growth_room(const struct heap_growth *growth, const struct growth_group *group,
                      double room[SIZE_CLASSES]);
/* What the blocks of `least` to `most` bytes took at the last walk. */
int64_t heap_growth_held_in_sizes(const struct heap_growth *growth, uint64_t least, uint64_t most);
/* What they have grown by, from the first walk to the last. */
int64_t heap_growth_of_sizes(const struct heap_growth *growth, uint64_t least, uint64_t most);
