/* HotSpot's own categories of malloc blocks: the tags of its Native Memory Tracking. */
#pragma once

#include "../adapter.h"

/* Where NMT keeps its state in the process. */
struct nmt_symbols {
    uint64_t level, counters, counters_size;
};

struct hotspot_tags {
    const char *names[RUNTIME_MAX_TAGS];
    size_t count; /* 0 if the library is stripped */
    struct nmt_symbols nmt;
};

/* From the file alone: the JVM allocates before it has run far enough to be asked. */
void hotspot_read_tags(const struct runtime_module *module, struct string_pool *strings,
                       struct hotspot_tags *tags);
/* Adds NMT's counters, if it is on. */
void hotspot_add_counts(struct remote *remote, const struct hotspot_tags *tags,
                        struct owner_answer *answer);
