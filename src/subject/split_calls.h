#pragma once

#include "nmtbpf/subject/modules.h"

/* Plans the probes on the calls that can cut a mapping in pieces. */
void split_calls_plan(struct module *module, const struct unwind_table *unwind);
