/* Divides a process's memory among its categories, each byte once. */
#pragma once

#include "nmtbpf/mapping_table.h"
#include "nmtbpf/report.h"
#include "nmtbpf/table.h"

struct large_block {
    uint64_t address, size, site;
    uint16_t category;
};

struct large_block_list {
    VEC(struct large_block) blocks;
};

struct site_residency {
    int64_t resident;    /* of its mappings, or of its large blocks */
    int64_t large_bytes; /* the size of those blocks */
};

/* What one scan found in RAM. Zeroed, it is empty. */
struct residency {
    int64_t total;                     /* the sum of smaps' Rss */
    int64_t mapped[CATEGORY_ID_LIMIT]; /* in the category's mappings, less the blocks in them */
    int64_t blocks[CATEGORY_ID_LIMIT]; /* in its malloc blocks */
    double small_share;                /* of a small block's size */
    struct table sites;                /* from a site's key to struct site_residency */
    struct arena arena;
};

struct residency_input {
    const struct target *target;
    const struct vma_list *vmas; /* from smaps */
    const struct mapping_list *mappings;
    const struct large_block_list *large;
    const struct malloc_counters *counters; /* of each category */
    bool heap_in_unknown; /* the allocator has older mappings, which nothing has identified */
};

void residency_measure(const struct residency_input *input, struct residency *residency);
void residency_release(struct residency *residency);

/* The highest figures seen so far, for those that are only sampled. Starts zeroed. */
struct sampled_peaks {
    int64_t resident[CATEGORY_ID_LIMIT], committed[CATEGORY_ID_LIMIT];
    int64_t total_resident, total_committed;
};

struct usage_input {
    const char *const *names; /* of each category */
    size_t category_count;
    size_t rule_category_count;                     /* these are listed even when empty */
    const struct malloc_counters *total, *counters; /* NULL if malloc is not traced */
    const struct mapping_summary *mappings;
    const struct residency *residency; /* NULL if no scan has succeeded */
};

/* Fills the report's total and categories. */
void usage_fill(const struct usage_input *input, struct sampled_peaks *peaks,
                struct report *report);
