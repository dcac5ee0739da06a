#pragma once

#include "nmtbpf/account/account.h"

/* Lists the sites, without frames, in a report that has its categories. */
void sites_fill(const struct observation *observation, const struct categories *categories,
                struct report *report);
