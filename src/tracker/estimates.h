/* What estimates.c keeps for a process, and estimate_report.c shows. */
#pragma once

#include "internal.h"

#include "nmtbpf/analysis/turnover.h"

struct estimates {
    _Atomic bool sampled;
    struct turnover turnover; /* under `reporting` */
    pthread_mutex_t lock;     /* of what follows */
    struct series minute_costs;
    struct heap_growth *growth;
    struct estimator *estimator; /* NULL until the process is sampled */
    struct estimator_verdict verdict;
    const struct size_rounding *rounding;
    int64_t since_ms, bursts;
    /* A long watch slows the target, so the heap's size in that time says little of its trend. */
    int64_t slowed_from_ms, slowed_until_ms;
};
