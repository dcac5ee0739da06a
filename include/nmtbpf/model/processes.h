/* The processes of a run: a report's own, and those of its children at any depth. */
#pragma once

#include "nmtbpf/model/report.h"

struct process_list {
    const struct report **items;
    size_t count, capacity;
};

/* The report comes first. NULL gives an empty list. The caller frees it with vec_free. */
struct process_list report_processes(const struct report *report);
