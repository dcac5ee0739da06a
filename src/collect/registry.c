#include "collector.h"

static const struct collector_ops *const collectors[] = {
    &auto_collector,
    &exact_collector,
    &burst_collector,
    &none_collector,
};

const struct collector_ops *collector_named(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(collectors); i++) {
        if (strcasecmp(collectors[i]->name, name) == 0)
            return collectors[i];
    }
    return NULL;
}

const struct collector_ops *collector_by_default(bool needs_every_call)
{
    return needs_every_call ? &exact_collector : &auto_collector;
}

bool collector_counts_calls(const struct collector_ops *ops)
{
    return ops->counts_calls;
}

bool collector_keeps_to_limit(const struct collector_ops *ops)
{
    return ops->keeps_to_limit;
}
