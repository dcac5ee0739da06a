/* Growth that only replaces other blocks is no leak. After an attach, a site whose blocks live long
 * seems to leak until it has replaced its older ones, whose frees go unseen. The heap's size tells
 * that from a leak. */
#pragma once

#include "nmtbpf/analysis/holders.h"

/* Zeroed where there are no older blocks. */
struct turnover_rates {
    /* Over the last seconds, and over as much of the run as a site is judged by. */
    struct turnover_span {
        struct series_line used, older;
    } spans[2];
    /* From the first measurement to the last. Sizes are known only from walks. */
    int64_t measured_ms, older_lost_bytes;
    bool has_sizes;
    int64_t grown_bytes[SIZE_CLASSES];
    const struct holder_trends *holders; /* may be NULL; whoever copies these keeps it */
};

/* Starts zeroed. */
struct turnover {
    struct series used[2], older[2];
    struct class_census first;
    struct turnover_rates rates;
};

/* `used_bytes` is the heap's size, and `tracked_bytes` the part that was allocated since the
 * attach. `census` may be NULL. A measurement may be given again. */
void turnover_observe(struct turnover *turnover, int64_t at_ms, int64_t used_bytes,
                      int64_t tracked_bytes, const struct class_census *census);
/* For a heap that cannot be walked: the process's resident size stands in for it. */
void turnover_observe_resident(struct turnover *turnover, const struct report *report);

/* The malloc sites of one cause that keeps growing. */
struct rising_cause {
    int64_t bytes, bytes_per_second;
    int64_t renewed_per_second;            /* in bytes, as the age of its blocks suggests */
    struct site_holding holding;           /* the sum over its sites */
    int64_t smallest_bytes, largest_bytes; /* of its sites' mean blocks */
    bool *is_turnover;                     /* for the answer */
};

typedef VEC(struct rising_cause) rising_cause_list;

/* Marks those that may only make up for older blocks, or for the `falling` bytes a second that
 * other sites lose. Reorders the list. */
void turnover_judge(const struct turnover_rates *rates, double falling, rising_cause_list *causes);
