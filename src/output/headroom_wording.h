/* What the summary and the live view say alike about the kernel's limits. */
#pragma once

#include "nmtbpf/model/headroom.h"

/* Both are for the caller to free. */

/* "20.0 MB left of 1000.0 MB in cgroup /pod, growing by 1.0 MB/s, at the limit in 20.0s" */
char *headroom_text(const struct headroom *headroom);
/* "2 malloc calls and 4 mapping calls got no memory; ..."; NULL if none has failed. */
char *failed_allocations_text(const struct report *report);
