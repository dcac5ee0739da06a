#include "nmtbpf/analysis/rate_log.h"

#include "nmtbpf/base/util.h"

/* Fewer than the log holds, so that it always reaches back over a whole span. */
#define MARKS_PER_SPAN 50

struct rate_mark rate_log_add(struct rate_log *log, struct rate_mark now, int64_t span_ms)
{
    size_t kept = MIN(log->count, RATE_LOG_MARKS);
    struct rate_mark from = now;

    for (size_t back = 1; back <= kept && now.at_ms - from.at_ms < span_ms; back++)
        from = log->marks[(log->count - back) % RATE_LOG_MARKS];
    if (!kept ||
        now.at_ms - log->marks[(log->count - 1) % RATE_LOG_MARKS].at_ms >= span_ms / MARKS_PER_SPAN)
        log->marks[log->count++ % RATE_LOG_MARKS] = now;
    return (struct rate_mark){now.at_ms - from.at_ms, now.amount - from.amount};
}
