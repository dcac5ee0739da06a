/* The figures of sites that are added up, and the rows that stand for many sites. */
#pragma once

#include "nmtbpf/model/report.h"

#define SITE_FIGURE_COUNT 8

struct site_figures {
    union {
        struct {
            int64_t live_bytes, live_count, allocated_bytes, allocated_count, resident_bytes;
            int64_t at_peak_bytes, lost_bytes, lost_count;
        };
        int64_t all[SITE_FIGURE_COUNT];
    };
};

/* What makes a site a row of several, whose sums it has. If it has frames, their stacks have the
 * same names, and lines that differ are left out. Without frames, it has the small sites of one
 * category, kind and state of stack. */
struct folded_sites {
    int64_t count;
    bool kept_by_runtime;     /* as site_is_runtime_owned said of each */
    struct site_figures most; /* without frames: of any sites in it that a diff takes for one */
};

struct site_figures site_figures_of(const struct site *site);
void site_figures_add(struct site_figures *sum, const struct site_figures *more);

/* Whether it is a row of sites whose stacks are gone. */
static inline bool site_is_remainder(const struct site *site)
{
    return site->folded && !site->frame_count;
}

bool report_is_folded(const struct report *process);
/* What to call a site that has no frames: "no stack" or "small sites, folded". */
const char *site_stackless_name(const struct site *site);
