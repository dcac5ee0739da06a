/* Divides a process's memory among its categories, each byte once. */
#pragma once

#include "nmtbpf/base/table.h"
#include "nmtbpf/heap/heap.h"
#include "nmtbpf/ledger/mapping_table.h"
#include "nmtbpf/model/report.h"
#include "nmtbpf/model/row_parts.h"

/* In bytes. */
struct pages {
    int64_t resident, swapped;
    int64_t huge, pss, unshared, clean_file, lazy_free; /* traits: each a part of resident */
};

void pages_add(struct pages *to, struct pages pages);
struct pages pages_of_vma(const struct vma *vma);
/* Takes out as much as there is of each. Which pages have a trait is not known, so a share of each
 * goes along. Lazily freed pages are in nobody's use, so they go last. */
struct pages pages_take(struct pages *from, int64_t resident, int64_t swapped);
/* The same for pages that are known to be among `like`, whose traits they share. */
struct pages pages_take_like(struct pages *from, struct pages like, int64_t resident,
                             int64_t swapped);
/* For pages that have just been taken, and are those of `part`: looks which are lazily freed. */
void pages_find_lazy(const struct target *target, const struct mapping *part, struct pages *taken,
                     struct pages *left);
/* Gives the usage the traits' figures. `pages` is NULL if they are not known. */
void pages_describe(const struct pages *pages, struct usage *usage);

static inline int64_t clamp(int64_t value, int64_t most)
{
    return MAX(MIN(value, most), 0);
}

/* The margin of so many resident bytes; 0 if it is too small to make them an estimate. */
int64_t notable_margin(int64_t margin, int64_t resident);

/* Residency */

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
    int64_t absent;      /* of its small blocks, when they were listed */
};

struct category_residency {
    struct pages mapped;      /* in its mappings, less the blocks in them */
    struct pages blocks;      /* in its malloc blocks */
    int64_t host_bytes;       /* the size of the blocks, whoever's, that lie in its mappings */
    struct own_heap own_heap; /* without its category; of no kind if there is none */

    /* Of its small blocks. */
    double absent_scale; /* what their absent parts have grown by since the listing */
    double small_share;  /* how much of the rest is resident */
    int64_t margin;
};

/* What one scan found in RAM and in swap. Zeroed, it is empty. */
struct residency {
    struct pages total; /* the sums of smaps */
    int64_t anonymous, anonymous_pss;
    struct pages own;   /* of the private mappings that have no file */
    int64_t heap_bytes; /* resident or swapped in the allocator's mappings, blocks included */
    struct category_residency categories[CATEGORY_ID_LIMIT];
    int64_t small_margin;   /* the sum of theirs */
    int64_t unknown_margin; /* what small blocks were taken to have of Unknown */
    struct table sites;     /* from a site's key to struct site_residency */
    VEC(struct unknown_region) unknown_regions; /* the largest first */
    struct arena arena;
};

struct residency_input {
    const struct target *target;
    const struct vma_list *vmas; /* from smaps */
    const struct mapping_list *mappings;
    const struct large_block_list *large;
    const struct malloc_counters *counters; /* of each category */
    const struct heap_set *heaps;           /* the latest walk, or NULL */
    const struct allocator_list *allocators;
    bool from_start;
};

void residency_measure(const struct residency_input *input, struct residency *residency);
void residency_release(struct residency *residency);
/* The last step of residency_measure, and of usage_fill. */
void residency_add_own_heaps(const struct residency_input *input, struct residency *residency);
void report_add_own_heaps(struct report *report, const struct residency *residency,
                          struct categories *categories);

/* The allocator's remainder: its memory less the tracked blocks */

struct share {
    int64_t reserved, committed;
    struct pages pages;
    int64_t margin; /* of the resident bytes */
};

enum heap_row {
    HEAP_ROW_BEFORE_ATTACH,
    HEAP_ROW_FREE,
    HEAP_ROW_OVERHEAD,
    HEAP_ROW_UNTRACKED,
    HEAP_ROWS,
};

/* What walks have said about the remainder. Zeroed, they have said nothing. */
struct heap_census {
    bool taken;
    bool whole;                        /* all of every heap was walked, and is traced */
    int64_t unowned, unowned_resident; /* used blocks that were not tracked, without headers */
    int64_t free, free_resident;
    int64_t fixed_overhead;  /* the allocator's structures, and the headers of the unowned */
    double block_overhead;   /* the header and padding of a tracked block, on average */
    int64_t absent_overhead; /* padding that is not resident */
    int64_t margin;          /* of unowned_resident */
    bool has_ceiling;
    int64_t ceiling; /* unowned at the first whole walk; with every call traced it cannot grow */
    size_t traced_heaps; /* at that walk */
};

enum call_coverage {
    CALLS_SOME,
    CALLS_ALL_SINCE_ATTACH,
    CALLS_ALL,
};

/* What the walk found resident in the mallocs' own structures and in untracked blocks. */
int64_t heap_resident_untracked(const struct heap_set *set, const struct heap_sum *heaps);
/* Takes in a new walk. */
void heap_census_update(struct heap_census *census, const struct heap_set *set,
                        const struct allocator_list *allocators, enum call_coverage coverage);
/* The rows add up to the remainder, however old the census is. */
void heap_census_split(const struct heap_census *census, enum call_coverage coverage,
                       int64_t tracked_count, struct share remainder, struct share rows[HEAP_ROWS]);

/* Usage */

/* The highest figures seen so far, for those that are only sampled. Starts zeroed. */
struct sampled_peaks {
    int64_t resident[CATEGORY_ID_LIMIT], committed[CATEGORY_ID_LIMIT];
    int64_t total_resident, total_committed;
};

/* Live blocks that a runtime counts, and the probes have not seen. */
struct earlier_blocks {
    uint16_t category;
    int64_t bytes, count;
};

struct earlier_list {
    VEC(struct earlier_blocks) blocks;
};

struct usage_input {
    struct categories *categories;                  /* gains those of the allocator's remainder */
    const struct malloc_counters *total, *counters; /* NULL if malloc is not traced */
    const struct mapping_summary *mappings;
    const struct residency *residency; /* NULL if no scan has succeeded */
    const struct heap_census *census;
    enum call_coverage coverage;
    const struct earlier_list *earlier;
    bool inherits; /* blocks that are older than the probes come from its parent */
};

/* Fills the report's total, categories and unknown regions. */
void usage_fill(const struct usage_input *input, struct sampled_peaks *peaks,
                struct report *report);

/* Makes the report's sites agree with its categories: a site of mappings follows them to the
 * category that has claimed them, and no category's sites have more resident than it has. */
void sites_fit_categories(const struct mapping_list *mappings, const struct categories *categories,
                          struct report *report);
