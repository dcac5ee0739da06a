/* From a report to its moment. */
#pragma once

#include "nmtbpf/base/table.h"
#include "nmtbpf/record/recording.h"

/* What the next moment needs of the last one that was written. Zeroed, there was none. */
struct last_moment {
    int64_t duration_ms, peak_bytes, malloc_bytes;
    struct table endings; /* a set, of the processes that had ended */
};

bool report_has_new_ending(const struct report *report, const struct last_moment *last);

/* All but its place in the recording. It points into the reports and the arena. `next` gets what
 * is to replace `last` once it is written. */
struct moment moment_describe(const struct report *report, const struct report *view,
                              const struct last_moment *last, struct last_moment *next,
                              struct arena *arena);
