/* Follows the memory outside Rss from beat to beat. Zeroed, it has seen nothing. */
#pragma once

#include "nmtbpf/base/series.h"
#include "nmtbpf/model/outside_rss.h"

struct outside_growth {
    struct outside_trend {
        struct series recent, whole;
        int64_t peak, released_peak; /* the highest, and the highest that was mostly given back */
    } trends[OUTSIDE_KINDS];
};

void outside_growth_observe(struct outside_growth *growth, const struct report *report);
/* Gives the report's parts their rates, and adds a finding for each that grows steadily. */
void outside_growth_report(const struct outside_growth *growth, struct report *report);
