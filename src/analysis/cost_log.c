#include "nmtbpf/cost_log.h"

#include "nmtbpf/util.h"

/* Fewer than the log holds, so that it always reaches back over a whole span. */
#define MARKS_PER_SPAN 50

struct cost_mark cost_log_add(struct cost_log *log, struct cost_mark now, int64_t span_ms)
{
    size_t kept = MIN(log->count, COST_LOG_MARKS);
    struct cost_mark from = now;

    for (size_t back = 1; back <= kept && now.at_ms - from.at_ms < span_ms; back++)
        from = log->marks[(log->count - back) % COST_LOG_MARKS];
    if (!kept ||
        now.at_ms - log->marks[(log->count - 1) % COST_LOG_MARKS].at_ms >= span_ms / MARKS_PER_SPAN)
        log->marks[log->count++ % COST_LOG_MARKS] = now;
    return (struct cost_mark){now.at_ms - from.at_ms, now.cost_ns - from.cost_ns};
}
