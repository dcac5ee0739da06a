/* A running total, remembered at intervals so that its recent rate can be told. Starts zeroed. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define RATE_LOG_MARKS 64

struct rate_mark {
    int64_t at_ms, amount;
};

struct rate_log {
    struct rate_mark marks[RATE_LOG_MARKS];
    size_t count; /* of all that were ever kept */
};

/* Notes the amount so far. Returns how much of it came in the last `span_ms`, and over how long:
 * that is shorter only if the log is. Every call on one log gives the same span. */
struct rate_mark rate_log_add(struct rate_log *log, struct rate_mark now, int64_t span_ms);
