/* What a scan lists beside the categories' figures: files, threads, the memory outside Rss, and the
 * state of huge pages. For one thread. */
#pragma once

#include "nmtbpf/ledger/mapping_table.h"
#include "nmtbpf/model/report.h"

struct probes;

/* The process as a scan has found it. */
struct inventory_input {
    const struct target *target;
    const struct probes *probes;
    const struct categories *categories;
    const struct vma_list *vmas; /* from smaps */
    const struct mapping_list *mappings;
    int64_t at_ms; /* counted from the start */
};

struct inventory;

struct inventory *inventory_create(void);
void inventory_destroy(struct inventory *inventory);

/* Measures each part again, unless that was done too recently for what it cost; all, if `fresh`. */
void inventory_refresh(struct inventory *inventory, const struct inventory_input *input,
                       bool fresh);
/* Gives the last measures, which outlast the process. */
void inventory_report(const struct inventory *inventory, struct report *report);
