/* After an attach, a site whose blocks live long seems to leak until it has replaced its older
 * ones, whose frees go unseen. The heap's size tells that from a leak. */
#pragma once

#include "nmtbpf/analysis/leaks.h"
#include "nmtbpf/base/series.h"

/* Starts zeroed. */
struct turnover {
    struct series used, older;
    struct series_line used_line, older_line; /* of late */
};

/* `used_bytes` is the heap's size, and `tracked_bytes` the part that was allocated since the
 * attach. A measurement may be given again. */
void turnover_observe(struct turnover *turnover, int64_t at_ms, int64_t used_bytes,
                      int64_t tracked_bytes);
/* Drops the malloc sites that the heap does not grow by, and older blocks shrink by. */
void turnover_clear_suspects(const struct turnover *turnover, leak_suspect_list *suspects);
