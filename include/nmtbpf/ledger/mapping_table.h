/* Who owns each range of a process's address space. Probes say who made a mapping; /proc says what
 * is really there, so a missed event does not last beyond the next scan. Not locked. */
#pragma once

#include "nmtbpf/abi/abi.h"
#include "nmtbpf/target/target.h"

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
    int64_t peak_reserved_ns, peak_committed_ns; /* the last call before each was reached */
    bool used;                                   /* some call has mapped memory under it */
};

/* What the loader or the kernel says a range is, as of one scan. */
struct region_label {
    uint64_t start, end;
    uint16_t category;
    bool overrides; /* also where a probe saw who made the mapping */
};

struct label_list {
    VEC(struct region_label) labels; /* of two that overlap, the later wins */
};

/* Which memory a claim may take. None takes what a config rule has. */
enum claim_reach {
    CLAIM_UNOWNED,   /* what is Unknown */
    CLAIM_ANONYMOUS, /* also what counts under the module that mapped it */
    CLAIM_ANY,
};

/* A standing claim also takes each new mapping in its range, as that is made. */
#define CLAIM_STANDING INT64_MAX

/* What an owner's own structures say a range is. */
struct claim {
    uint64_t start, end;
    int64_t as_of_ns; /* it says nothing of mappings made since */
    uint16_t category;
    enum claim_reach reach;
};

struct claim_list {
    VEC(struct claim) claims; /* applied in order */
    uint16_t first_module;    /* the category after the last rule's */
};

struct mapping_table;

struct mapping_table *mapping_table_create(void);
void mapping_table_destroy(struct mapping_table *table);

/* Takes an EVENT_MAP, EVENT_UNMAP, EVENT_PROTECT or EVENT_REMAP. */
void mapping_table_apply(struct mapping_table *table, const struct event *event);

/* Takes the list, and leaves it empty. Every scan applies it after its labels, until the next. */
void mapping_table_set_claims(struct mapping_table *table, struct claim_list *claims);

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
