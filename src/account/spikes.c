/* The kernel's peak is exact, but has no time, and only tells of a spike that beats all before it.
 * Resetting it would change what the target itself sees. Reads of statm give the rest. */
#include "spikes.h"

/* Touching 100 MB takes longer than this. Children may be hundreds. */
#define PERIOD_MS 25
#define CHILD_PERIOD_MS 250
#define SHARED_PERIOD_MS 50 /* for each further process */

struct spike_watch spike_watch_create(const struct target *target, bool is_child)
{
    return (struct spike_watch){target,
                                .period_ns = (is_child ? CHILD_PERIOD_MS : PERIOD_MS) * 1000000LL};
}

void spike_watch_share(struct spike_watch *watch, size_t processes)
{
    watch->shared_period_ns = ((int64_t)processes - 1) * SHARED_PERIOD_MS * 1000000;
}

/* 0 once the process has gone. */
static int64_t read_resident_bytes(struct spike_watch *watch)
{
    AUTO_FREE char *text = target_read_proc(watch->target, "statm", NULL);
    const char *second = text ? strchr(text, ' ') : NULL;
    int64_t bytes = second ? strtoll(second, NULL, 10) * (int64_t)page_size() : 0;

    if (bytes > watch->highest.resident_bytes)
        watch->highest = (struct spike){now_ms(), bytes};
    return bytes;
}

int64_t spike_watch_tick(struct spike_watch *watch, int64_t now_ns)
{
    if (now_ns >= watch->due_ns)
        watch->due_ns = read_resident_bytes(watch)
                            ? now_ns + MAX(watch->period_ns, watch->shared_period_ns)
                            : INT64_MAX;
    return watch->due_ns;
}

void spike_watch_catch_up(struct spike_watch *watch)
{
    struct target_status status;

    if (target_read_status(watch->target, &status) ||
        status.peak_resident_bytes <= watch->kernel_peak_bytes)
        return;
    watch->kernel_peak_bytes = status.peak_resident_bytes;
    /* If no read met it, all that is known is between which refreshes it fell. */
    if (!stands_above(watch->highest.resident_bytes, watch->taken_bytes))
        watch->highest.at_ms = (watch->taken_ms + now_ms()) / 2;
    watch->highest.resident_bytes = MAX(watch->highest.resident_bytes, status.peak_resident_bytes);
}

struct spike spike_watch_take(struct spike_watch *watch)
{
    spike_watch_catch_up(watch);

    int64_t bytes = read_resident_bytes(watch);
    struct spike highest = watch->highest;
    /* A report's figure may be that of an old scan, which steady growth would stand above. */
    bool has_passed = watch->taken_ms && stands_above(highest.resident_bytes, bytes);

    watch->taken_ms = now_ms();
    watch->taken_bytes = bytes;
    watch->highest = (struct spike){watch->taken_ms, bytes};
    watch->due_ns = 0;
    return has_passed ? highest : (struct spike){0};
}
