/* Growth that only replaces other blocks is no leak. After an attach, a site whose blocks live long
 * seems to leak until it has replaced its older ones, whose frees go unseen. The heap's size tells
 * that from a leak. */
#pragma once

#include "nmtbpf/analysis/leaks.h"
#include "nmtbpf/base/series.h"

struct turnover_rates {
    bool attached; /* otherwise there are no older blocks */
    /* Over the last seconds, and over as much of the run as a site is judged by. */
    struct turnover_span {
        struct series_line used, older;
    } spans[2];
};

/* Starts zeroed. */
struct turnover {
    struct series used[2], older[2];
    struct turnover_rates rates;
};

/* `used_bytes` is the heap's size, and `tracked_bytes` the part that was allocated since the
 * attach. A measurement may be given again. */
void turnover_observe(struct turnover *turnover, int64_t at_ms, int64_t used_bytes,
                      int64_t tracked_bytes);
/* Each suspect stands for a whole cause. Drops those of malloc that only make up for older blocks,
 * and for the `falling` bytes a second that other sites lose; marks those that may. */
void turnover_clear_suspects(const struct turnover_rates *rates, double falling,
                             leak_suspect_list *suspects);
