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

        AUTO_FREE char *text = headroom_text(&report->headroom[i]);

        fprintf(out, "%-7s %s\n", opening, text);
        opening = "";
    }
    if (failed)
        fprintf(out, "Failed: %s\n", failed);
}
