/* A running cost, remembered at intervals so that its recent rate can be told. Starts zeroed. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define COST_LOG_MARKS 64

struct cost_mark {
    int64_t at_ms, cost_ns;
};

struct cost_log {
    struct cost_mark marks[COST_LOG_MARKS];
    size_t count; /* of all that were ever kept */
};

/* Notes the cost so far. Returns how much of it came in the last `span_ms`, and over how long: that
 * is shorter only if the log is. Every call on one log gives the same span. */
struct cost_mark cost_log_add(struct cost_log *log, struct cost_mark now, int64_t span_ms);
