/* Keeps repeated work to a share of the time. Work earns its time at a fixed rate, and is due again
 * once the last of it has been paid for. The caller gives the clock, so tests can fake it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* With the first field set, and the rest zeroed, it is due. */
struct pacer {
    int64_t one_part_in;    /* of the time */
    int64_t max_savings_ns; /* of work, that idle time can pay for in advance */
    int64_t paid_until_ns;
};

/* Charges work that has just ended. */
void pacer_charge(struct pacer *pacer, int64_t now_ns, int64_t cost_ns);
/* When `cost_ns` of work will have been saved up for, or as much of it as can be. */
int64_t pacer_due_ns(const struct pacer *pacer, int64_t cost_ns);

static inline bool pacer_is_due(const struct pacer *pacer, int64_t now_ns)
{
    return now_ns >= pacer->paid_until_ns;
}
