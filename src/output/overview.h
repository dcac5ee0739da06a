/* A family as the live view and the page open with it. */
#pragma once

#include "nmtbpf/model/report.h"

static inline bool report_is_family(const struct report *report)
{
    return report->members.process_count > 0 || report->members.ended_count > 0;
}

/* family_as_process of the report's family, with the warnings of all its processes.
 * Its one child is `report`, which it points into. */
struct report *family_overview(const struct report *report);

/* Whether the process's memory has gone, while that of others in an attached set has not. */
bool process_has_left(const struct report *report, const struct report *process);
