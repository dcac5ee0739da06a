/* Who owns each range of a process's address space. Probes say who made a mapping; /proc says what
 * is really there, so a missed event does not last beyond the next scan. Not locked. */
#pragma once

#include "nmtbpf/abi.h"
#include "nmtbpf/target.h"

struct mapping {
    uint64_t start, end;
    uint64_t site;   /* 0 if there is none */
    int64_t made_ns; /* when the call that made it returned; 0 if no probe saw that */
    uint16_t category;
    uint8_t prot;
};

struct mapping_list {
    VEC(struct mapping) mappings; /* by address */
};

struct mapping_totals {
    int64_t reserved, committed, peak_reserved, peak_committed;
};

/* What a runtime, a heap or the loader says a range is. */
struct region_label {
    uint64_t start, end;
    uint16_t category;
    bool overrides; /* also where a probe saw who made the mapping */
};

struct label_list {
    VEC(struct region_label) labels; /* of two that overlap, the later wins */
};

struct mapping_table;

struct mapping_table *mapping_table_create(void);
void mapping_table_destroy(struct mapping_table *table);

/* Takes an EVENT_MAP, EVENT_UNMAP, EVENT_PROTECT or EVENT_REMAP. */
void mapping_table_apply(struct mapping_table *table, const struct event *event);

/* Call before reading /proc, and hand the result to mapping_table_end_scan. */
size_t mapping_table_begin_scan(struct mapping_table *table);
/* Makes the table agree with `vmas`, except where events have come since the scan began. `vmas` is
 * NULL for a scan that failed. */
void mapping_table_end_scan(struct mapping_table *table, size_t scan, const struct vma_list *vmas,
                            const struct label_list *labels);

/* Applies one more label, for those that depend on what a scan has found. */
void mapping_table_label(struct mapping_table *table, const struct region_label *label);

/* Fills an empty list. */
void mapping_table_list(struct mapping_table *table, struct mapping_list *list);

struct mapping_summary {
    struct mapping_totals all;
    struct mapping_totals outside_allocator;
    struct mapping_totals categories[CATEGORY_ID_LIMIT];
};

const struct mapping_summary *mapping_table_summary(const struct mapping_table *table);
