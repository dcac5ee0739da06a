#include "nmtbpf/model/site_figures.h"

#include "nmtbpf/model/figure.h"

struct site_figures site_figures_of(const struct site *site)
{
    return (struct site_figures){.live_bytes = site->live_bytes,
                                 .live_count = site->live_count,
                                 .allocated_bytes = site->allocated_bytes,
                                 .allocated_count = site->allocated_count,
                                 .resident_bytes = site->resident_bytes,
                                 .at_peak_bytes = site->at_peak_bytes,
                                 .lost_bytes = site->lost_bytes,
                                 .lost_count = site->lost_count};
}

void site_figures_add(struct site_figures *sum, const struct site_figures *more)
{
    for (size_t i = 0; i < SITE_FIGURE_COUNT; i++)
        sum->all[i] = figure_add(sum->all[i], more->all[i]);
}

bool report_is_folded(const struct report *process)
{
    vec_for_each (site, &process->sites) {
        if (site->folded)
            return true;
    }
    return false;
}

const char *site_stackless_name(const struct site *site)
{
    return site->folded ? "small sites, folded" : "no stack";
}
