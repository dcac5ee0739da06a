/* Counts exactly until that costs more than the limit, and then gives way to bursts. */
#include "collector.h"

#include "nmtbpf/base/series.h"

#define POLL_NS (10 * NS_PER_MS)

static bool is_over_limit(const struct collector *collector, int64_t now_ns)
{
    if (collector->budget)
        return collector->member->must_sample;

    struct series_point cost = {now_ns / NS_PER_MS,
                                collector->port.cost(collector->port.context).ns};
    struct series_point second = series_advance(collector->self, cost, SECOND_MS);

    /* Time before the start counts as free. */
    return (double)second.amount >
           collector->limit * (double)(MAX(second.at_ms, SECOND_MS) * NS_PER_MS);
}

static int64_t step(struct collector *collector, int64_t now_ns)
{
    /* A budget polls for all its members. */
    if (!is_over_limit(collector, now_ns))
        return collector->budget ? INT64_MAX : now_ns + POLL_NS;
    free(collector->self);
    collector->ops = &burst_collector;
    burst_collector.start(collector, now_ns);
    return now_ns;
}

static void start(struct collector *collector, int64_t now_ns)
{
    collector->self = mem_alloc(1, sizeof(struct series));
    step(collector, now_ns);
    if (collector->ops == &auto_collector)
        exact_collector.start(collector, now_ns);
}

static void snapshot(const struct collector *collector, struct alloc_snapshot *out)
{
    exact_collector.snapshot(collector, out);
}

static void release(struct collector *collector)
{
    free(collector->self);
}

const struct collector_ops auto_collector = {
    "auto",       .counts_calls = true, .keeps_to_limit = true, .start = start,
    .step = step, .snapshot = snapshot, .release = release,
};
