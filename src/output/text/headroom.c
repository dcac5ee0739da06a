/* The room below the kernel's limits, and the calls that found none. */
#include "headroom.h"

#include "../headroom_wording.h"

void print_headroom(FILE *out, const struct report *report)
{
    AUTO_FREE char *failed = failed_allocations_text(report);
    const char *opening = "Room:";

    for (size_t i = 0; i < report->headroom_count; i++) {
        if (!headroom_is_notable(&report->headroom[i]))
            continue;

        struct headroom limit = report->headroom[i];

        if (report->target.exited)
            limit.time_to_limit_ms = limit.growth_per_minute = FIGURE_UNKNOWN;

        AUTO_FREE char *text = headroom_text(&limit);

        fprintf(out, "%-7s %s\n", opening, text);
        opening = "";
    }
    if (failed)
        fprintf(out, "Failed: %s\n", failed);
}
