/* Which of a config's limits apply to a program. */
#pragma once

#include "nmtbpf/analysis/config.h"
#include "nmtbpf/base/table.h"

struct limit_list {
    const struct limit **items;
    size_t count, capacity;
};

/* Zeroed but for the config, it is ready. */
struct limit_index {
    const struct config *config;
    struct table by_program;
};

/* In the order of the file. The list lasts as long as the index. */
const struct limit_list *limit_index_find(struct limit_index *index, const struct report *process);
void limit_index_release(struct limit_index *index);
