/* How much resident and swapped memory has grown over the run. */
#pragma once

#include <stdint.h>

struct report_growth {
    int64_t bytes;           /* negative if it has shrunk */
    int64_t explained_bytes; /* by the findings that name a cause */
    int64_t bytes_per_second;
};
