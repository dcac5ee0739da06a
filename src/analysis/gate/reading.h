/* A limit's figure in one process, and whether it can be trusted. */
#pragma once

#include "exclusions.h"

struct reading {
    const struct report *process;
    int64_t value, ignored;
    int64_t untried; /* the part of the value in folded rows, that suppressions might have hidden */
    bool estimated;
    const char *doubt; /* why the value may be wrong, or NULL */
};

struct reading read_figure(struct exclusions *exclusions, const struct limit *limit,
                           const struct report *process, struct arena *arena);
/* Of a process that is not complete. */
const char *doubt_of_losses(const struct report *process, struct arena *arena);
/* NULL unless blocks that may be lost as well would take up more than the `room` below the limit.
 */
const char *doubt_of_pointers(const struct limit *limit, const struct report *process, int64_t room,
                              struct arena *arena);
