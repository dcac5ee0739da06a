#include "nmtbpf/base/pacer.h"

#include "nmtbpf/base/util.h"

void pacer_charge(struct pacer *pacer, int64_t now_ns, int64_t cost_ns)
{
    int64_t earning_since = now_ns - cost_ns - pacer->max_savings_ns * pacer->one_part_in;

    pacer->paid_until_ns = MAX(pacer->paid_until_ns, earning_since) + cost_ns * pacer->one_part_in;
}

int64_t pacer_due_ns(const struct pacer *pacer, int64_t cost_ns)
{
    return pacer->paid_until_ns + MIN(cost_ns, pacer->max_savings_ns) * pacer->one_part_in;
}
