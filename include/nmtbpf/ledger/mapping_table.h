/* Who owns each range of a process's address space. Probes say who made a mapping; /proc says what
 * is really there, so a missed event does not last beyond the next scan. For one thread. */
#pragma once

#include "nmtbpf/ledger/categories.h"
#include "nmtbpf/owner/claim.h"
#include "nmtbpf/target/target.h"

struct mapping {
    uint64_t start, end;
    uint64_t site;   /* 0 if there is none */
    int64_t made_ns; /* when the call that made it returned; 0 if no probe saw that */
    uint16_t category;
    uint16_t maker; /* the category that it was made under, whoever has claimed it since */
    uint8_t prot;
};

struct mapping_list {
    VEC(struct mapping) mappings; /* by address */
};

struct mapping_totals {
    int64_t reserved, committed, peak_reserved, peak_committed;
    int64_t peak_reserved_ns, peak_committed_ns; /* the last call before each was reached */
    bool used;                                   /* some call has mapped memory under it */
};

struct mapping_table;

/* `categories` outlast the table. */
struct mapping_table *mapping_table_create(struct categories *categories);
void mapping_table_destroy(struct mapping_table *table);

/* Takes an EVENT_MAP, EVENT_UNMAP, EVENT_PROTECT or EVENT_REMAP. */
void mapping_table_apply(struct mapping_table *table, const struct event *event);

/* Call before reading /proc. */
void mapping_table_begin_scan(struct mapping_table *table);
/* Makes the table agree with `vmas`, except where events have come since the scan began, and then
 * applies the claims. `vmas` is NULL for a scan that failed. */
void mapping_table_end_scan(struct mapping_table *table, const struct vma_list *vmas,
                            const struct claim_list *claims);

/* Fills an empty list. */
void mapping_table_list(struct mapping_table *table, struct mapping_list *list);

struct mapping_summary {
    struct mapping_totals all;
    struct mapping_totals outside_allocator;
    struct mapping_totals categories[CATEGORY_ID_LIMIT];
};

const struct mapping_summary *mapping_table_summary(const struct mapping_table *table);
